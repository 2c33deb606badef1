//! The hours of one resource that queues or users have held, step by step through a range of time.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::Time;

use super::amounts::Units;
use super::database::{DAY, SECOND, nanos, time};
use super::hours::{Holding, Hours, Totals};
use super::usage::{ENDED, RUNNING, hours_at};
use super::{Error, Reader, Subject};
use crate::wire::By;

/// In seconds. A range that none of them cuts into [`STEPS_MAX`] goes by days, from the daily sums.
const STEPS: [i64; 7] = [1, 5, 15, 60, 300, 1800, 3600];
const STEPS_MAX: i64 = 60;

/// The line of an app is remembered to save look-ups, for so many apps at a time.
const APPS_REMEMBERED_MAX: usize = 100_000;

const HOUR: f64 = 3600.0 * SECOND as f64;

/// Whose hours are charged: a partition, a queue and a user.
type Account = (Arc<str>, Arc<str>, Arc<str>);

#[derive(Debug)]
pub struct Timeline {
    /// The start of each step, and then the present.
    pub edges: Vec<Time>,
    /// One for each subject that has held any of the resource, in no order.
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Line {
    pub subject: Subject,
    pub total: Hours,
    /// The hours held in each step.
    pub steps: Vec<f64>,
}

/// Gives each subject a line.
struct Lines<F> {
    by: By,
    wanted: F,
    steps: usize,
    positions: HashMap<Subject, usize>,
    all: Vec<Line>,
}

impl<F: Fn(&str, &str, &str) -> bool> Lines<F> {
    fn position_of(&mut self, (partition, queue, user): Account) -> Option<usize> {
        if !(self.wanted)(&partition, &queue, &user) {
            return None;
        }
        let subject = if self.by == By::User {
            Subject { app: None, user: Some(user), partition: None, queue: None }
        } else {
            Subject { app: None, user: None, partition: Some(partition), queue: Some(queue) }
        };
        Some(*self.positions.entry(subject).or_insert_with_key(|subject| {
            let (subject, steps) = (subject.clone(), vec![0.0; self.steps]);
            self.all.push(Line { subject, total: Hours::default(), steps });
            self.all.len() - 1
        }))
    }
}

impl Reader {
    /// By user, or else by queue, from `from` or the history's beginning until now. `from` must be a midnight if
    /// it is over two days ago. `wanted` takes a partition, a queue and a user.
    pub fn timeline(
        &self,
        by: By,
        resource: &str,
        from: Time,
        wanted: impl Fn(&str, &str, &str) -> bool,
    ) -> Result<Timeline, Error> {
        let (connection, now) = (self.connection(), nanos(self.now()));
        let start = nanos(from.max(self.begins_at())).min(now);
        let (step, edges) = edges(start, now);
        let step_at = |at: i64| (at / step - start / step) as usize;
        let steps = edges.len() - 1;
        let mut lines = Lines { by, wanted, steps, positions: HashMap::new(), all: Vec::new() };

        let units = Units::load(connection)?;
        let hour = units.get(resource).1 * HOUR;
        let (mut of_apps, mut totals) = (HashMap::new(), Totals::new());
        let mut account_of =
            connection.prepare("SELECT partition, queue, user FROM apps WHERE id = ?")?;
        let ended = ENDED.iter().filter(|_| step < DAY).map(|&search| (search, vec![start, now]));
        for (search, parameters) in ended.chain([(RUNNING, Vec::new())]) {
            let mut select =
                connection.prepare(&format!("SELECT {} FROM runs {search}", Holding::COLUMNS))?;
            for run in select.query_map(rusqlite::params_from_iter(parameters), Holding::read)? {
                let run = run?;
                let position = match of_apps.get(&run.app) {
                    Some(&known) => known,
                    None => {
                        if of_apps.len() >= APPS_REMEMBERED_MAX {
                            of_apps.clear();
                        }
                        let account = account_of.query_row([run.app], |row| row.try_into())?;
                        *of_apps.entry(run.app).or_insert(lines.position_of(account))
                    }
                };
                let Some(position) = position else { continue };
                totals.add(position, &run, &(start..now));
                let mut amount = 0;
                run.amounts.each(|name, held| amount += if name == resource { held } else { 0 })?;
                let first = step_at(run.during.start.clamp(start, now));
                for at in (first..steps).take_while(|&at| edges[at] < run.during.end) {
                    let held = run.during.end.min(edges[at + 1]) - run.during.start.max(edges[at]);
                    lines.all[position].steps[at] += held.max(0) as f64 * amount as f64 / hour;
                }
            }
        }
        for (position, all) in totals.finish(&units)? {
            if let Some(&(_, hours)) = all.iter().find(|(name, _)| **name == *resource) {
                lines.all[position].total = hours;
            }
        }

        if step == DAY {
            let mut select = connection.prepare(
                "SELECT day, partition, queue, user, hours, lost, measured, used FROM daily_usage
                WHERE day >= ? AND day <= ? AND resource = ?",
            )?;
            let mut rows = select.query((start / DAY, now / DAY, resource))?;
            while let Some(row) = rows.next()? {
                let account = (row.get(1)?, row.get(2)?, row.get(3)?);
                let Some(position) = lines.position_of(account) else { continue };
                let (line, hours) = (&mut lines.all[position], hours_at(row, 4)?);
                line.total.add(hours);
                line.steps[step_at(row.get::<_, i64>(0)? * DAY).min(steps - 1)] += hours.held;
            }
        }
        lines.all.retain(|line| line.total.held > 0.0);
        Ok(Timeline { edges: edges.into_iter().map(time).collect(), lines: lines.all })
    }
}

/// The length of a step, and the range cut at its multiples. There is at least one step.
fn edges(start: i64, end: i64) -> (i64, Vec<i64>) {
    let mut steps = STEPS.into_iter().map(|seconds| seconds * SECOND);
    let step = steps.find(|step| end - start <= step * STEPS_MAX).unwrap_or(DAY);
    let inner = (start / step + 1..).map(|count| count * step).take_while(|&edge| edge < end);
    (step, [start].into_iter().chain(inner).chain([end]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_at_round_times() {
        let in_seconds = [7, 10, 15].map(|at| at * SECOND);
        assert_eq!(edges(7 * SECOND, 100 * SECOND).1[..3], in_seconds);
        assert_eq!(edges(DAY / 2, 4 * DAY), (DAY, vec![DAY / 2, DAY, 2 * DAY, 3 * DAY, 4 * DAY]));
        assert_eq!(edges(DAY, DAY).1, [DAY, DAY]);
    }
}
