//! The number of the last commit, kept beside the database.
//!
//! redb cannot tell a last commit that was damaged later from one that a crash cut short, and goes
//! back to the one before. The mark tells them apart. It is written after the commit's sync and has
//! none of its own, so it may be behind after a power cut, but is never ahead.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::NamedTempFile;

use super::Error;

pub const MARK_FILE: &str = "state.mark";

#[derive(Debug)]
pub(super) struct CommitMark(File);

impl CommitMark {
    pub fn read(folder: &Path) -> Result<Option<u64>, Error> {
        let bytes = match fs::read(folder.join(MARK_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let batch = bytes.first_chunk().copied().map(u64::from_le_bytes);
        batch.filter(|&batch| encode(batch) == bytes).map(Some).ok_or(Error::DamagedMark)
    }

    pub fn create(folder: &Path, batch: u64) -> io::Result<Self> {
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(&encode(batch))?;
        draft.as_file().sync_all()?;
        Ok(Self(draft.persist(folder.join(MARK_FILE))?))
    }

    pub fn set(&self, batch: u64) -> io::Result<()> {
        self.0.write_all_at(&encode(batch), 0)
    }
}

fn encode(batch: u64) -> Vec<u8> {
    [batch, !batch].map(u64::to_le_bytes).concat()
}
