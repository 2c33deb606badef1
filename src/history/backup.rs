//! The history in a backup: a consistent copy of its file, which the store carries.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use allotter_actors::model::Time;
use rusqlite::OpenFlags;
use rusqlite::backup::{Backup, StepResult};

use super::Error;
use super::database::{self, HISTORY_FILE, SECOND, nanos};
use crate::store::Store;

/// The disk's free space is checked after this many pages.
const PAGES_AT_ONCE: i32 = 1024;

/// The endings of a database's files. The database comes last, so that a crash while they are moved
/// never leaves its log to another.
const ENDINGS: [&str; 3] = ["-wal", "-shm", ""];

/// A copy of the history beside the store, if there is one, in a file that has no name. Only one may be made at
/// a time. Writes go on meanwhile. A damaged history is left out, since the state needs its backup all the more.
pub fn copy(store: &Store) -> Result<Option<File>, Error> {
    match copy_whole(store) {
        Err(error @ Error::Damaged(_)) => {
            tracing::error!("this backup has no history: {error}");
            Ok(None)
        }
        copied => copied,
    }
}

fn copy_whole(store: &Store) -> Result<Option<File>, Error> {
    let folder = store.folder();
    let path = folder.join(HISTORY_FILE);
    if !database::exists(&path) {
        return Ok(None);
    }
    let draft = Draft::create(folder)?;
    let source = database::connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // Outside a transaction, each write would start the copy over.
    source.execute_batch("BEGIN")?;
    source.query_one("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    let mut target = database::connect(&draft.0, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    let backup = Backup::new(&source, &mut target)?;
    while backup.step(PAGES_AT_ONCE)? != StepResult::Done {
        store.check_space()?;
    }
    drop(backup);
    drop(target);
    Ok(Some(File::open(&draft.0)?))
}

/// If the state file is a backup, puts its history in the folder. One that is there already is moved
/// aside. Call it before the store's first commit.
pub fn restore(store: &Store) -> Result<(), Error> {
    let folder = store.folder();
    // A crash during a backup leaves one.
    drop(Draft::at(folder));
    if !store.brings_history() {
        return Ok(());
    }
    let draft = Draft::create(folder)?;
    let mut file = File::options().write(true).open(&draft.0)?;
    store.extract_history(&mut file)?;
    file.sync_all()?;
    // A start that was refused has put it there already.
    let has_log = database::exists(&folder.join(format!("{HISTORY_FILE}{}", ENDINGS[0])));
    if !has_log && have_same_bytes(&draft.0, &folder.join(HISTORY_FILE)).unwrap_or(false) {
        return Ok(());
    }
    let aside = format!("history-before-{}.sqlite", nanos(Time::wall_clock()) / SECOND);
    for ending in ENDINGS {
        let path = folder.join(format!("{HISTORY_FILE}{ending}"));
        if database::exists(&path) {
            fs::rename(path, folder.join(format!("{aside}{ending}")))?;
            tracing::warn!(
                "the backup has a history, so {HISTORY_FILE}{ending} is now {aside}{ending}"
            );
        }
    }
    fs::rename(&draft.0, folder.join(HISTORY_FILE))?;
    Ok(File::open(folder)?.sync_all()?)
}

fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let [mut one, mut other] =
        [BufReader::new(File::open(one)?), BufReader::new(File::open(other)?)];
    loop {
        let (ours, theirs) = (one.fill_buf()?, other.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

/// A file that is deleted when this is dropped. Its name is fixed, so that crashes cannot pile up copies.
struct Draft(PathBuf);

impl Draft {
    fn at(folder: &Path) -> Self {
        Self(folder.join(HISTORY_FILE).with_added_extension("new"))
    }

    fn create(folder: &Path) -> io::Result<Self> {
        let draft = Self::at(folder);
        database::create_private(&draft.0)?;
        Ok(draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It may not be there.
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Catalog;

    fn open(folder: &Path) -> std::sync::Arc<Store> {
        Store::open(folder, &Catalog::default()).unwrap().0.store()
    }

    #[test]
    fn a_damaged_history_is_left_out_of_a_backup() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(HISTORY_FILE), [7; 8192]).unwrap();
        assert!(copy(&open(folder.path())).unwrap().is_none());
    }

    #[test]
    fn starts_that_are_refused_after_a_restore_leave_one_history() {
        let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let history = old.path().join("any");
        fs::write(&history, [7; 20_000]).unwrap();
        let mut backup = open(old.path()).back_up(|| File::open(&history).map(Some)).unwrap();
        let mut state = File::create(new.path().join(crate::store::STATE_FILE)).unwrap();
        io::copy(&mut backup, &mut state).unwrap();
        for _ in 0..2 {
            restore(&open(new.path())).unwrap();
        }
        let names = fs::read_dir(new.path()).unwrap().map(|entry| entry.unwrap().file_name());
        let histories: Vec<_> =
            names.filter(|name| name.to_string_lossy().starts_with("history")).collect();
        assert_eq!(histories, [HISTORY_FILE]);
    }
}
