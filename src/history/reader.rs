//! One consistent reading of the history.

use std::path::Path;

use allotter_actors::model::Time;
use rusqlite::{Connection, OpenFlags};

use super::Error;
use super::database::{self, HISTORY_FILE};
use super::progress::Progress;

/// Sees the history as it was when this was opened, and holds up no write.
#[derive(Debug)]
pub struct Reader {
    connection: Connection,
    now: Time,
    begins_at: Time,
}

impl Reader {
    /// The history has been brought up to `now`.
    pub fn open(folder: &Path, now: Time) -> Result<Self, Error> {
        let connection =
            database::connect(&folder.join(HISTORY_FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        // A container may have no writable folder for temporary files.
        connection.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
        let progress = Progress::load(&connection)?;
        let begins_at = progress.map_or(now, |progress| database::time(progress.begins_at));
        Ok(Self { connection, now, begins_at })
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The time to which running tasks count.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Runs that ended before this may be missing.
    pub fn begins_at(&self) -> Time {
        self.begins_at
    }
}
