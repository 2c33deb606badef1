//! Deletes what is older than the history is to keep.

use rusqlite::Connection;

use super::database::DAY;

/// Deletes what ended in the oldest day, if all of that is before `keep_from`, and returns the day's
/// end. Taking one day at a time bounds the transaction, and what a wrong clock can cost.
pub(super) fn delete_oldest_day(
    connection: &Connection,
    keep_from: i64,
) -> rusqlite::Result<Option<i64>> {
    let oldest: Option<i64> = connection.query_one(
        "SELECT min(at) FROM (SELECT min(ended_at) AS at FROM apps
            UNION ALL SELECT min(day) * ?1 FROM daily_usage)",
        [DAY],
        |row| row.get(0),
    )?;
    let Some(end) = oldest.map(|at| (at / DAY + 1) * DAY).filter(|&end| end <= keep_from) else {
        return Ok(None);
    };
    for table in super::eligibility::TABLES {
        let apps = "SELECT id FROM apps WHERE ended_at < ?";
        connection.execute(&format!("DELETE FROM {table} WHERE app IN ({apps})"), [end])?;
    }
    for statement in [
        "DELETE FROM runs WHERE started_at < ?1 AND ended_at < ?1",
        "DELETE FROM task_groups WHERE app IN (SELECT id FROM apps WHERE ended_at < ?1)",
        "DELETE FROM exclusive_apps WHERE app IN (SELECT id FROM apps WHERE ended_at < ?1)",
"DELETE FROM apps WHERE ended_at < ?1",
        "DELETE FROM server_starts WHERE at < ?1",
        // A node that was there at that time keeps its last change.
        "DELETE FROM node_changes WHERE at < ?1
            AND (removed OR id NOT IN (SELECT max(id) FROM node_changes WHERE at < ?1 GROUP BY name))",
    ] {
        connection.execute(statement, [end])?;
    }
    connection.execute(
        "DELETE FROM maintenance_windows WHERE node_change NOT IN (SELECT id FROM node_changes)",
        [],
    )?;
    for table in ["daily_usage", "daily_app_usage"] {
        connection.execute(&format!("DELETE FROM {table} WHERE day < ?"), [end / DAY])?;
    }
    Ok(Some(end))
}
