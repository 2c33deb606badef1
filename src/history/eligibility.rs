//! The rows that say when an app's tasks were eligible, which a replay needs.

use allotter_actors::model::{Condition, RetryPolicy, Time};
use rusqlite::{Connection, params};

use super::database::nanos;
use super::progress::Progress;
use super::recorder::AppChange;

pub(super) const SCHEMA: &str = include_str!("eligibility.sql");

pub(super) const TABLES: [&str; 4] = ["app_policies", "dependencies", "start_times", "suspensions"];

pub(super) fn write(
    connection: &Connection,
    progress: &Progress,
    id: i64,
    change: &AppChange,
) -> rusqlite::Result<()> {
    for (at, suspended) in &change.suspensions {
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO suspensions VALUES (?, ?, ?)")?;
        insert.execute(params![id, at, suspended])?;
    }
    let Some((app, _)) = &change.accepted else { return Ok(()) };
    if let Some(start) = app.request.start_after {
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO start_times VALUES (?, ?)")?;
        insert.execute(params![id, nanos(start)])?;
    }
    let (max_running, retry) = (app.request.max_running, app.request.retry);
    if max_running.is_some() || retry != RetryPolicy::default() {
        let RetryPolicy { retries, delay, rerun, crash_limit } = retry;
        let mut insert = connection
            .prepare_cached("INSERT OR REPLACE INTO app_policies VALUES (?, ?, ?, ?, ?, ?)")?;
        let delay = nanos(Time::ZERO + delay);
        insert.execute(params![id, max_running, retries, delay, rerun, crash_limit])?;
    }
    for &(position, awaited) in &change.awaited {
        let Some(dependency) = app.request.after.get(position as usize) else { continue };
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO dependencies VALUES (?, ?, ?, ?)")?;
        let on = condition(dependency.on);
        insert.execute(params![id, position, progress.app_id(awaited), on])?;
    }
    Ok(())
}

fn condition(condition: Condition) -> &'static str {
    match condition {
        Condition::Success => "success",
        Condition::Failure => "failure",
        Condition::End => "end",
        Condition::Start => "start",
    }
}
