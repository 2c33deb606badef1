//! The hours that were held in a range of time. Whole days come from the daily sums. The hours on
//! either side of them, and the tasks that still run, come from the runs.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use allotter_actors::model::Time;
use rusqlite::{Connection, Params, Row};

use super::amounts::Units;
use super::database::{DAY, nanos};
use super::hours::{ByResource, Holding, Hours, Totals, add_to};
use super::{Error, Reader};
use crate::wire::By;

/// Bounds the memory of a report.
const ROWS_MAX: usize = 500_000;

/// Whose hours a row has. What the report is not by is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub app: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub partition: Option<Arc<str>>,
    pub queue: Option<Arc<str>>,
}

impl Subject {
    /// The columns that [`Subject::read`] takes, of `apps` or of `daily_usage`.
    fn columns(by: By) -> &'static str {
        match by {
            By::Queue => "NULL, NULL, partition, queue",
            By::User => "NULL, user, NULL, NULL",
            By::App => "name, user, partition, queue",
        }
    }

    fn read(row: &Row) -> rusqlite::Result<Self> {
        let (app, user, partition, queue) = row.try_into()?;
        Ok(Self { app, user, partition, queue })
    }
}

pub type Report = BTreeMap<Subject, ByResource>;

/// The hours of each app, by its id.
type OfApps = HashMap<i64, ByResource>;

impl Reader {
    pub fn usage(&self, by: By, range: Range<Time>) -> Result<Report, Error> {
        let (connection, now) = (self.connection(), nanos(self.now()));
        let (start, end) = (nanos(range.start), nanos(range.end));
        // Nothing has ended after now, so today's sums are exact for a range that reaches there.
        let (days, edges) = whole_days(start..if end < now { end } else { NO_END });
        let mut runs = Totals::new();
        add_runs(connection, RUNNING, [], &(start..end.min(now)), &mut runs)?;
        for edge in edges.iter().filter(|edge| !edge.is_empty()) {
            for search in ENDED {
                add_runs(connection, search, [edge.start, edge.end], edge, &mut runs)?;
            }
        }
        let units = Units::load(connection)?;
        let (mut of_apps, mut report) = (runs.finish(&units)?, Report::new());
        match by {
            By::App => add_days_of_apps(connection, days, &units, &mut of_apps)?,
            By::Queue | By::User => add_days(connection, days, by, &mut report)?,
        }
        let mut of_apps: Vec<_> = of_apps.into_iter().collect();
        of_apps.sort_unstable_by_key(|&(app, _)| app);
        let columns = Subject::columns(by);
        let mut subject_of =
            connection.prepare(&format!("SELECT {columns} FROM apps WHERE id = ?"))?;
        for (app, all) in of_apps {
            let sums = report.entry(subject_of.query_row([app], Subject::read)?).or_default();
            for (resource, hours) in all {
                add_to(sums, &resource, hours);
            }
        }
        Ok(report)
    }
}

/// The last midnight that a time can hold.
const NO_END: i64 = i64::MAX / DAY * DAY;

/// The days that are wholly in the range, and the times before and after them.
fn whole_days(Range { start, end }: Range<i64>) -> (Range<i64>, [Range<i64>; 2]) {
    let days = start / DAY + i64::from(start % DAY > 0)..end / DAY;
    if days.is_empty() {
        return (days, [start..end, end..end]);
    }
    let edges = [start..days.start * DAY, days.end * DAY..end];
    (days, edges)
}

pub(super) const RUNNING: &str = "INDEXED BY runs_running WHERE ended_at IS NULL";

/// Together, the runs that have ended and were running at some time between two.
pub(super) const ENDED: [&str; 2] = [
    "INDEXED BY runs_by_start WHERE started_at >= ?1 - 86400000000000 AND started_at < ?2
        AND ended_at > ?1 AND ended_at - started_at <= 86400000000000",
    "INDEXED BY runs_over_a_day WHERE ended_at - started_at > 86400000000000
        AND ended_at > ?1 AND started_at < ?2",
];

fn add_runs(
    connection: &Connection,
    search: &str,
    parameters: impl Params,
    within: &Range<i64>,
    totals: &mut Totals<i64>,
) -> rusqlite::Result<()> {
    let mut select =
        connection.prepare(&format!("SELECT {} FROM runs {search}", Holding::COLUMNS))?;
    for run in select.query_map(parameters, Holding::read)? {
        let run = run?;
        totals.add(run.app, &run, within);
    }
    Ok(())
}

fn add_days(
    connection: &Connection,
    days: Range<i64>,
    by: By,
    report: &mut Report,
) -> Result<(), Error> {
    let group = if by == By::User { "user" } else { "partition, queue" };
    let mut select = connection.prepare(&format!(
        "SELECT {}, resource, sum(hours), sum(lost), sum(measured), sum(used) FROM daily_usage
        WHERE day >= ? AND day < ? GROUP BY {group}, resource",
        Subject::columns(by)
    ))?;
    let mut rows = select.query([days.start, days.end])?;
    while let Some(row) = rows.next()? {
        add_to(report.entry(Subject::read(row)?).or_default(), &row.get(4)?, hours_at(row, 5)?);
    }
    Ok(())
}

fn add_days_of_apps(
    connection: &Connection,
    days: Range<i64>,
    units: &Units,
    of_apps: &mut OfApps,
) -> Result<(), Error> {
    let mut select = connection.prepare(
        "SELECT app, resource, hours, lost, measured, used FROM daily_app_usage
        WHERE day >= ? AND day < ?",
    )?;
    let mut rows = select.query([days.start, days.end])?;
    while let Some(row) = rows.next()? {
        let (resource, _) = units.get(&row.get::<_, String>(1)?);
        add_to(of_apps.entry(row.get(0)?).or_default(), &resource, hours_at(row, 2)?);
        if of_apps.len() > ROWS_MAX {
            return Err(Error::TooManyRows(ROWS_MAX));
        }
    }
    Ok(())
}

pub(super) fn hours_at(row: &Row, first: usize) -> rusqlite::Result<Hours> {
    let [held, lost, measured, used] = [0, 1, 2, 3].map(|offset| row.get(first + offset));
    Ok(Hours { held: held?, lost: lost?, measured: measured?, used: used? })
}
