//! Keeps the sums of each day, so that a report need not read every run.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::Error;
use super::amounts::Units;
use super::database::DAY;
use super::hours::{ByResource, Holding, Hours, Totals, add_to};

const ADD_ON_CONFLICT: &str = "ON CONFLICT DO UPDATE SET hours = hours + excluded.hours, \
    lost = lost + excluded.lost, measured = measured + excluded.measured, used = used + excluded.used";

/// Runs that have just ended, by day and app.
#[derive(Debug)]
pub(super) struct DailyUsage(Totals<(i64, i64)>);

impl DailyUsage {
    pub fn new() -> Self {
        Self(Totals::new())
    }

    pub fn add(&mut self, run: &Holding) {
        for day in run.during.start / DAY..=run.during.end / DAY {
            self.0.add((day, run.app), run, &(day * DAY..(day + 1) * DAY));
        }
    }

    /// The apps must have been written.
    pub fn write(self, connection: &Connection) -> Result<(), Error> {
        let mut of_apps: Vec<_> = self.0.finish(&Units::load(connection)?)?.into_iter().collect();
        of_apps.sort_unstable_by_key(|&(key, _)| key);
        let mut account_of =
            connection.prepare_cached("SELECT partition, queue, user FROM apps WHERE id = ?")?;
        let mut upsert = connection.prepare_cached(&format!(
            "INSERT INTO daily_app_usage VALUES (?, ?, ?, ?, ?, ?, ?) {ADD_ON_CONFLICT}"
        ))?;
        let mut of_accounts = BTreeMap::<_, ByResource>::new();
        for ((day, app), all) in of_apps {
            let account: (Arc<str>, Arc<str>, Arc<str>) =
                account_of.query_row([app], |row| row.try_into())?;
            let of_account = of_accounts.entry((day, account)).or_default();
            for (resource, hours @ Hours { held, lost, measured, used }) in all {
                upsert.execute(params![day, app, resource, held, lost, measured, used])?;
                add_to(of_account, &resource, hours);
            }
        }
        let mut upsert = connection.prepare_cached(&format!(
            "INSERT INTO daily_usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) {ADD_ON_CONFLICT}"
        ))?;
        for ((day, (partition, queue, user)), all) in of_accounts {
            for (resource, Hours { held, lost, measured, used }) in all {
                upsert.execute(params![
                    day, partition, queue, user, resource, held, lost, measured, used
                ])?;
            }
        }
        Ok(())
    }
}
