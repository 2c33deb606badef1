//! The server's history on disk: a snapshot, and a log of the batches committed since.

mod error;
mod format;
mod mark;
mod overlay;
mod shelf;
mod snapshot;
mod writer;

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allotter_actors::Storage;
use allotter_actors::recovery::Record;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::error::Error;
pub use self::format::{Decoder, Encoder};
use self::mark::Mark;
pub use self::shelf::STATE_FILE;
use self::shelf::Shelf;
use self::snapshot::Sizes;
pub use self::snapshot::parts;
pub use self::writer::Writer;
use crate::spec::Catalog;

/// The newest batches stay out of a snapshot, so that their decisions can be read after a restart.
const TAIL_BYTES: usize = 8 << 20;

/// With less free than this, or than this part of a small disk, new work is refused. What is left
/// records the placements and ends of the work that is there.
const RESERVE_BYTES: u64 = 64 << 20;
const RESERVE_PART: u64 = 8;

#[derive(Debug)]
pub struct Store {
    folder: PathBuf,
    shelf: Shelf,
    /// Names every resource that the scheduler knows.
    catalog: Mutex<Catalog>,
    sizes: Mutex<Sizes>,
    tail_bytes: usize,
    /// Held by whoever removes rows, and by whoever needs them to stay.
    rearranging: Mutex<()>,
    stalled: watch::Sender<bool>,
}

/// The stored records, blob by blob.
pub type History = Vec<Vec<Record>>;

impl Store {
    /// Reads and checks all that is stored, or starts a store in a folder that has none. No file
    /// that is there changes before the first commit. The caller keeps other servers out.
    pub fn open(folder: &Path, catalog: &Catalog) -> Result<(Writer, History), Error> {
        Self::open_with_tail(folder, catalog, TAIL_BYTES)
    }

    fn open_with_tail(
        folder: &Path,
        catalog: &Catalog,
        tail_bytes: usize,
    ) -> Result<(Writer, History), Error> {
        let (path, committed) = (folder.join(STATE_FILE), Mark::read(folder));
        // A link that leads nowhere, as to a disk that is not mounted, is no reason to start empty.
        if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            if !matches!(committed, Ok(None)) {
                return Err(Error::Missing);
            }
            create(&path, folder)?;
        }
        // Opened for writing only to learn now whether it can be.
        let found = Shelf::inspect(File::options().read(true).write(true).open(&path)?)?;
        let extent = found.extent()?;
        if let Some(committed) = committed?.filter(|&committed| committed > extent.last) {
            return Err(Error::Behind { found: extent.last, committed });
        }
        let (mut decoder, mut history, mut sizes) =
            (Decoder::new(catalog), Vec::new(), Sizes::default());
        for (keys, size) in
            [(extent.snapshot_keys(), &mut sizes.snapshot), (extent.log_keys(), &mut sizes.log)]
        {
            found.scan(keys, |rows| {
                for (_, blob) in rows {
                    *size += blob.len();
                    history.push(decoder.read(&blob)?);
                }
                Ok(())
            })?;
        }
        decoder.finish()?;
        let store = Self {
            folder: folder.into(),
            shelf: Shelf::at(path),
            catalog: Mutex::new(catalog.clone()),
            sizes: Mutex::new(sizes),
            tail_bytes,
            rearranging: Mutex::new(()),
            stalled: watch::Sender::new(false),
        };
        Ok((Writer::new(Arc::new(store), extent.last), history))
    }

    /// Call it before the scheduler hears of a new resource.
    pub fn learn(&self, catalog: &Catalog) {
        self.catalog.lock().clone_from(catalog);
    }

    /// A copy of the state file as of now, in a file that has no name. Commits go on meanwhile.
    pub fn back_up(&self) -> Result<File, Error> {
        let _unchanging = self.rearranging.lock();
        let (extent, mut file) = (self.shelf.extent()?, tempfile::tempfile_in(&self.folder)?);
        let copy = Shelf::create(file.try_clone()?)?;
        for keys in [extent.snapshot_keys(), extent.log_keys()] {
            self.shelf.scan(keys, |rows| {
                if !self.has_room() {
                    return Err(io::Error::from(io::ErrorKind::StorageFull).into());
                }
                copy.put(&rows)
            })?;
        }
        copy.adopt_snapshot(extent.snapshot)?;
        copy.close()?;
        file.rewind()?;
        Ok(file)
    }

    /// For the end of the process: a later commit never returns, and so is never acknowledged.
    pub fn close(&self) -> Result<(), Error> {
        self.shelf.close()
    }
}

impl Storage for Store {
    fn has_room(&self) -> bool {
        let disk_is_full = statvfs(&self.folder).is_ok_and(|disk| {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
            bytes(disk.blocks_available()) < RESERVE_BYTES.min(bytes(disk.blocks()) / RESERVE_PART)
        });
        // redb grows a file by doubling it.
        let next_size = self.folder.join(STATE_FILE).metadata().map_or(0, |file| 2 * file.len());
        !disk_is_full
            && getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| next_size <= limit)
    }

    fn stalled(&self) -> watch::Receiver<bool> {
        self.stalled.subscribe()
    }
}

/// It appears whole, so an empty or partial state file is always damage.
fn create(path: &Path, folder: &Path) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).mode(0o600);
    Shelf::create(options.open(&draft)?)?.close()?;
    std::fs::rename(draft, path)?;
    // The folder may be as new as the file.
    for folder in folder.ancestors().take(2).filter_map(|folder| File::open(folder).ok()) {
        folder.sync_all()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
