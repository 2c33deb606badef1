//! Lets a history go on under a log that does not continue its own: after each start on Kubernetes,
//! or when the state file has been replaced.

use rusqlite::Connection;

use super::Error;
use super::daily::DailyUsage;
use super::hours::Holding;
use super::progress::{Counts, Progress};

/// Ends every run, app and node at the last time of which the history knows. What is still there
/// is recorded anew from then on, so no time is counted twice. The caller has begun a transaction.
pub(super) fn end_all(connection: &Connection, old: &Progress) -> Result<Progress, Error> {
    let at = old.written_at;
    let mut daily = DailyUsage::new();
    let mut end_runs = connection.prepare(&format!(
        "UPDATE runs SET ended_at = ?, cause = 'unknown' WHERE ended_at IS NULL RETURNING {}",
        Holding::COLUMNS
    ))?;
    for run in end_runs.query_map([at], Holding::read)? {
        daily.add(&run?);
    }
    daily.write(connection)?;
    connection.execute(
        "UPDATE apps SET ended_at = ?, outcome = 'unknown' WHERE ended_at IS NULL",
        [at],
    )?;
    connection.execute(
        "INSERT INTO node_changes (at, name, removed) SELECT max(at, ?), name, 1 FROM node_changes
        WHERE id IN (SELECT max(id) FROM node_changes GROUP BY name) AND NOT removed",
        [at],
    )?;
    let (app_offset, run_offset) = connection.query_one(
        "SELECT (SELECT coalesce(max(id) + 1, 0) FROM apps), (SELECT coalesce(max(id), 0) FROM runs)",
        [],
        |row| row.try_into(),
    )?;
    let counts = Counts::default();
    Ok(Progress { batch: None, counts, resumed_at: at, app_offset, run_offset, ..*old })
}
