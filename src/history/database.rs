//! The SQLite file, and how it stores times.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use allotter_actors::model::Time;
use rusqlite::{Connection, OpenFlags};

use super::Error;

pub const HISTORY_FILE: &str = "history.sqlite";

pub(super) const VERSION: i64 = 1;
const SCHEMA: &str = include_str!("schema.sql");

/// Tells the file from other programs' databases.
const APPLICATION_ID: i64 = i32::from_be_bytes(*b"Allo") as i64;

pub(super) const SECOND: i64 = 1_000_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;

/// The size to which the write-ahead log is cut back after a large transaction.
const LOG_BYTES_KEPT: i64 = 16 << 20;

pub fn nanos(at: Time) -> i64 {
    i64::try_from(at.since(Time::ZERO).as_nanos()).unwrap_or(i64::MAX)
}

pub fn time(nanos: i64) -> Time {
    Time::ZERO + Duration::from_nanos(nanos.max(0).unsigned_abs())
}

/// A link that leads nowhere, as to a disk that is not mounted, counts as there.
pub(super) fn exists(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Opens a file that exists. Its name is never taken for a URI.
pub(super) fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// SQLite gives its own files beside the database the same mode.
pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Creates the file if need be. A commit returns when it is on disk.
pub(super) fn open_for_writing(folder: &Path) -> Result<Connection, Error> {
    let path = folder.join(HISTORY_FILE);
    if !exists(&path) {
        create_private(&path)?;
        File::open(folder)?.sync_all()?;
    }
    let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let has_schema = has_schema(&connection)?;
    // Readers then never hold up the writer.
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "journal_size_limit", LOG_BYTES_KEPT)?;
    // A container may have no writable folder for temporary files.
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    if !has_schema {
        let transaction = connection.transaction()?;
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()?;
    }
    connection.execute_batch(super::eligibility::SCHEMA)?;
    connection.execute_batch(include_str!("node_use.sql"))?;
    Ok(connection)
}

/// False for an empty database, which is what a crash leaves before the first commit.
fn has_schema(connection: &Connection) -> Result<bool, Error> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    match connection.query_one(query, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(false),
        (APPLICATION_ID, VERSION, _) => Ok(true),
        (APPLICATION_ID, other, _) => Err(Error::UnknownVersion(other)),
        _ => Err(Error::Damaged("it is another program's database".into())),
    }
}
