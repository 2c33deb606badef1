//! The server's state on disk: a snapshot, a log of the batches committed since, and the
//! environments of the commands in them.

mod blob_store;
mod copy;
mod environments;
mod error;
mod format;
mod mark;
mod overlay;
mod reading;
mod snapshot;
mod writer;

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allotter_actors::Storage;
use allotter_actors::model::Time;
use allotter_actors::recovery::Record;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::blob_store::BlobStore;
pub use self::blob_store::{Extent, STATE_FILE};
use self::environments::{ENVIRONMENTS_FILE, Environments, apps_without_variables};
pub use self::error::Error;
pub use self::format::{Decoder, Encoder, json};
use self::mark::CommitMark;
use self::snapshot::Sizes;
pub use self::snapshot::parts;
pub use self::writer::{Writer, timed_records_of};
use crate::spec::Catalog;

/// The newest batches stay out of a snapshot, so that their decisions can be read after a restart.
pub(crate) const TAIL_BYTES: usize = 8 << 20;

/// With less free than this, or than this part of a small disk, new work is refused. What is left
/// records the placements and ends of the work that is there.
const RESERVE_BYTES: u64 = 64 << 20;
const RESERVE_PART: u64 = 8;

#[derive(Debug)]
pub struct Store {
    folder: PathBuf,
    blob_store: BlobStore,
    /// Names every resource that the scheduler knows.
    catalog: Mutex<Catalog>,
    environments: Mutex<Environments>,
    apps_without_environment: Vec<Arc<str>>,
    extent_at_start: Extent,
    /// Whether the state file was a backup with a history in it when it was opened.
    brings_history: bool,
    /// No snapshot takes in a later batch. Only the history's thread raises it.
    condensable: AtomicU64,
    sizes: Mutex<Sizes>,
    tail_bytes: usize,
    /// Held by whoever removes rows, and by whoever needs them to stay.
    rearranging: Mutex<()>,
    stalled: watch::Sender<bool>,
}

/// The stored records, blob by blob.
pub type Records = Vec<Vec<Record>>;

impl Store {
    /// Reads and checks all that is stored, or starts a store in a folder that has none. No file
    /// that is there changes before the first commit. The caller keeps other servers out.
    pub fn open(folder: &Path, catalog: &Catalog) -> Result<(Writer, Records), Error> {
        Self::open_with_tail(folder, catalog, TAIL_BYTES)
    }

    fn open_with_tail(
        folder: &Path,
        catalog: &Catalog,
        tail_bytes: usize,
    ) -> Result<(Writer, Records), Error> {
        let (path, committed) = (folder.join(STATE_FILE), CommitMark::read(folder));
        // A link that leads nowhere, as to a disk that is not mounted, is no reason to start empty.
        if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            if !matches!(committed, Ok(None)) {
                return Err(Error::Missing);
            }
            create(&path, folder)?;
        }
        // Opened for writing only to learn now whether it can be.
        let found = BlobStore::inspect(File::options().read(true).write(true).open(&path)?)?;
        let extent = found.extent()?;
        let committed = committed?;
        if let Some(committed) = committed.filter(|&committed| committed > extent.last) {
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
                Ok::<_, Error>(())
            })?;
        }
        decoder.finish()?;
        let brought = found.environments()?;
        let brings_history = found.history_part(0)?.is_some();
        let needs_rewrite = found.version()? == 1 || !brought.is_empty() || brings_history;
        let environments = Environments::open(folder, brought, &history, Time::wall_clock())?;
        let apps_without_environment = apps_without_variables(&history);
        // Without a mark, the operator has chosen to go on with what there is.
        if let (Some(_), Some(first)) = (committed, apps_without_environment.first()) {
            let (count, first) = (apps_without_environment.len(), first.clone());
            return Err(Error::EnvironmentsLost { count, first });
        }
        let store = Self {
            folder: folder.into(),
            blob_store: BlobStore::at(path),
            catalog: Mutex::new(catalog.clone()),
            environments: Mutex::new(environments),
            apps_without_environment,
            extent_at_start: extent,
            brings_history,
            condensable: AtomicU64::new(u64::MAX),
            sizes: Mutex::new(sizes),
            tail_bytes,
            rearranging: Mutex::new(()),
            stalled: watch::Sender::new(false),
        };
        Ok((Writer::new(Arc::new(store), extent.last, needs_rewrite), history))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Call it before the scheduler hears of a new resource.
    pub fn learn(&self, catalog: &Catalog) {
        self.catalog.lock().clone_from(catalog);
    }

    /// The apps that can start no task, since their environments are lost. The caller cancels them.
    pub fn apps_without_environment(&self) -> &[Arc<str>] {
        &self.apps_without_environment
    }

    /// Erases the environments of apps that ended long enough before `now`, and any whose erasure
    /// has failed before.
    pub fn erase_expired_environments(&self, now: Time) -> io::Result<()> {
        let mut environments = self.environments.lock();
        environments.release_expired(now);
        environments.erase_released()
    }

    /// Closes the store as the process ends. A later commit never returns, and so is never
    /// acknowledged.
    pub fn close(&self) -> Result<(), Error> {
        self.blob_store.close()
    }
}

impl Storage for Store {
    fn has_room(&self) -> bool {
        let disk_is_full = statvfs(&self.folder).is_ok_and(|disk| {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
            bytes(disk.blocks_available()) < RESERVE_BYTES.min(bytes(disk.blocks()) / RESERVE_PART)
        });
        // redb grows a file by doubling it.
        let size = |name| self.folder.join(name).metadata().map_or(0, |file| file.len());
        let next_size = 2 * size(STATE_FILE).max(size(ENVIRONMENTS_FILE));
        !disk_is_full
            && getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| next_size <= limit)
    }

    fn stalled(&self) -> watch::Receiver<bool> {
        self.stalled.subscribe()
    }
}

/// Creates the state file atomically, so an empty or partial one is always damage.
fn create(path: &Path, folder: &Path) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    create_draft(&draft)?.close()?;
    std::fs::rename(draft, path)?;
    // The folder may be as new as the file.
    for folder in folder.ancestors().take(2).filter_map(|folder| File::open(folder).ok()) {
        folder.sync_all()?;
    }
    Ok(())
}

fn create_draft(path: &Path) -> Result<BlobStore, Error> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).mode(0o600);
    BlobStore::create(options.open(path)?)
}

#[cfg(test)]
mod tests;
