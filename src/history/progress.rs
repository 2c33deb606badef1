//! How far the history has got, and how it numbers the scheduler's apps and runs.

use allotter_actors::model::{AppId, Seq};
use rusqlite::{Connection, OptionalExtension, params};

/// How many decisions and apps there have been. Two logs that differ here are not the same log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub decisions: u64,
    pub apps: u64,
}

/// The one row of the table `progress`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// Runs that ended before this may be missing.
    pub begins_at: i64,
    pub written_at: i64,
    /// The store's last batch that has been written. `None` where there is no store.
    pub batch: Option<u64>,
    pub counts: Counts,
    /// When the history last took up a log that does not continue the one before. What that log has
    /// from earlier is not recorded, since the history may have it already.
    pub resumed_at: i64,
    /// Such a log counts from its own start, so its numbers are moved beyond those in use.
    pub app_offset: i64,
    pub run_offset: i64,
}

impl Progress {
    pub fn app_id(&self, app: AppId) -> i64 {
        self.app_offset + app.0.cast_signed()
    }

    pub fn run_id(&self, placement: Seq) -> i64 {
        self.run_offset + placement.0.cast_signed()
    }

    /// `None` until the first write.
    pub fn load(connection: &Connection) -> rusqlite::Result<Option<Self>> {
        let read = |row: &rusqlite::Row| {
            let count = |column| row.get(column).map(i64::cast_unsigned);
            Ok(Self {
                begins_at: row.get("begins_at")?,
                written_at: row.get("written_at")?,
                batch: row.get::<_, Option<i64>>("batch")?.map(i64::cast_unsigned),
                counts: Counts { decisions: count("decisions")?, apps: count("apps")? },
                resumed_at: row.get("resumed_at")?,
                app_offset: row.get("app_offset")?,
                run_offset: row.get("run_offset")?,
            })
        };
        connection.query_one("SELECT * FROM progress", [], read).optional()
    }

    pub fn save(&self, connection: &Connection) -> rusqlite::Result<()> {
        let values = params![
            self.begins_at,
            self.written_at,
            self.batch.map(u64::cast_signed),
            self.counts.decisions.cast_signed(),
            self.counts.apps.cast_signed(),
            self.resumed_at,
            self.app_offset,
            self.run_offset,
        ];
        let statement = "REPLACE INTO progress VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?)";
        connection.execute(statement, values).map(drop)
    }
}
