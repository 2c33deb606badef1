//! Why the history cannot be read or written.

use std::io;

use miette::Diagnostic;
use rusqlite::ErrorCode;

use super::database::{HISTORY_FILE, VERSION};
use crate::store;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    #[error(
        "{HISTORY_FILE} has schema version {0}, and this server reads only version {VERSION}; run the version of Allotter that wrote it"
    )]
    UnknownVersion(i64),
    #[error(
        "{HISTORY_FILE} is damaged, or is not Allotter's ({0}); stop the server, and put an earlier copy in its place or move it aside to start a new history"
    )]
    Damaged(String),
    #[error("the history is behind, since it cannot be written: {0}")]
    Behind(String),
    #[error("so much has waited for the history that it has stopped until the next restart")]
    Overflow,
    #[error("the report would have more than {0} rows")]
    TooManyRows(usize),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("{HISTORY_FILE}: {0}")]
    Io(io::Error),
    #[error("{HISTORY_FILE}: {0}")]
    Database(rusqlite::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Database(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
