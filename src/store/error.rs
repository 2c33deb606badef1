//! Why the store cannot be read or written.

use std::io;
use std::sync::Arc;

use miette::Diagnostic;

use super::blob_store::STATE_FILE;
use super::environments::ENVIRONMENTS_FILE;
use super::format::VERSION;
use super::mark::MARK_FILE;

const RESTORE: &str = "restore a backup, or move the directory aside to start empty";

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    #[error(
        "{STATE_FILE} has format version {0}, and this server reads only versions 1 to {VERSION}"
    )]
    #[diagnostic(help("run the version of Allotter that wrote it"))]
    UnknownVersion(u64),
    /// A record that cannot be decoded though its checksum was right, so damage is not the cause.
    #[error("{STATE_FILE} has a record that this server does not know")]
    #[diagnostic(help("run the version of Allotter that wrote it, or a later one"))]
    UnknownRecord(#[from] postcard::Error),
    #[error("{STATE_FILE} is damaged, or is not Allotter's: {0}")]
    #[diagnostic(help("{RESTORE}"))]
    Damaged(String),
    #[error("{STATE_FILE} is missing, though {MARK_FILE} shows that there was one")]
    #[diagnostic(help("{RESTORE}"))]
    Missing,
    #[error(
        "{STATE_FILE} is damaged or an older copy: it has {found} of the {committed} commits that were made"
    )]
    #[diagnostic(help(
        "to go on with what it has, as when restoring a backup, delete {MARK_FILE}"
    ))]
    Behind { found: u64, committed: u64 },
    #[error(
        "the file `{ENVIRONMENTS_FILE}` is missing or damaged: it lacks the environment of {count} of the apps that have not ended, such as `{first}`"
    )]
    #[diagnostic(help(
        "put the file back or restore a backup; to go on and have those apps cancelled, delete {MARK_FILE}"
    ))]
    EnvironmentsLost { count: usize, first: Arc<str> },
    #[error("{MARK_FILE} is damaged")]
    #[diagnostic(help("delete it to go on without the check that the last commit is there"))]
    DamagedMark,
    #[error(
        "{holder} has the resource `{resource}`, which the configuration leaves out or gives another kind"
    )]
    #[diagnostic(help(
        "declare it as it was, and drop it once no node has it and its apps have ended"
    ))]
    ResourceInUse { resource: Arc<str>, holder: String },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(redb::Error),
}

impl From<redb::Error> for Error {
    fn from(error: redb::Error) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            redb::Error::Corrupted(fault) => Self::Damaged(fault),
            redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::Io(error)
            }
            redb::Error::Io(_)
            | redb::Error::UpgradeRequired(_)
            | redb::Error::TableDoesNotExist(_)
            | redb::Error::TableTypeMismatch(_) => Self::Damaged(error.to_string()),
            other => Self::Database(other),
        }
    }
}
