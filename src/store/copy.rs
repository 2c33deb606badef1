//! Fresh copies of the state file: a backup, or a replacement for a file that has environments in it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};

use allotter_actors::Storage;

use super::blob_store::{BlobStore, Extent};
use super::format::{Decoder, Encoder};
use super::snapshot::Sizes;
use super::{Error, STATE_FILE, Store, create_draft};

/// The environments that a backup writes in one transaction.
const ENVIRONMENTS_AT_ONCE: usize = 256;

/// redb rounds a large value's space up to a power of two, and this leaves a margin for its header.
const HISTORY_PART_BYTES: usize = (1 << 20) - 4096;
const HISTORY_PARTS_AT_ONCE: usize = 16;

impl Store {
    /// A copy of the state file as of now, with the environments that are still kept, in a file
    /// that has no name. Commits go on meanwhile.
    ///
    /// The file that `copy_history` gives goes into it. That is called first, and while no snapshot
    /// is made, so the copy has every batch that the history lacks.
    pub fn back_up(
        &self,
        copy_history: impl FnOnce() -> io::Result<Option<File>>,
    ) -> Result<File, Error> {
        let _unchanging = self.rearranging.lock();
        let history = copy_history()?;
        // Locked, so that none that this extent needs is released in between.
        let environments = self.environments.lock();
        let (extent, variables) = (self.blob_store.extent()?, environments.all());
        drop(environments);
        let mut file = tempfile::tempfile_in(&self.folder)?;
        let copy = BlobStore::create(file.try_clone()?)?;
        self.copy_records(extent, &copy, || self.check_space())?;
        for some in variables.chunks(ENVIRONMENTS_AT_ONCE) {
            self.check_space()?;
            copy.put_environments(some)?;
        }
        if let Some(history) = history {
            self.embed_history(&history, &copy)?;
        }
        copy.close()?;
        file.rewind()?;
        Ok(file)
    }

    fn embed_history(&self, history: &File, copy: &BlobStore) -> Result<(), Error> {
        let (mut bytes, at_once) = (Vec::new(), HISTORY_PART_BYTES * HISTORY_PARTS_AT_ONCE);
        while history.take(at_once as u64).read_to_end(&mut bytes)? > 0 {
            self.check_space()?;
            copy.append_history_parts(bytes.chunks(HISTORY_PART_BYTES))?;
            bytes.clear();
        }
        Ok(())
    }

    /// Whether the state file is a backup with a history in it, which the first commit removes.
    pub fn brings_history(&self) -> bool {
        self.brings_history
    }

    /// Writes out the history that the state file brings.
    pub fn extract_history(&self, to: &mut impl Write) -> Result<(), Error> {
        let backup = BlobStore::inspect(File::open(self.folder.join(STATE_FILE))?)?;
        for number in 0.. {
            let Some(part) = backup.history_part(number)? else { break };
            to.write_all(&part)?;
        }
        Ok(())
    }

    /// Leaves the environments in their own file alone. Only a new state file has no trace of them
    /// in its free pages. Safe to repeat, however far it got.
    pub(super) fn rewrite_without_environments(&self) -> Result<(), Error> {
        let _alone = self.rearranging.lock();
        self.environments.lock().save_and_sync()?;
        // It may be a link to another disk.
        let path = self.folder.join(STATE_FILE).canonicalize()?;
        let draft = path.with_added_extension("new");
        let write = || {
            let copy = create_draft(&draft)?;
            let sizes = self.copy_records(self.blob_store.extent()?, &copy, || Ok(()))?;
            copy.close()?;
            fs::rename(&draft, &path)?;
            Ok::<_, Error>(sizes)
        };
        let written = write();
        if written.is_err() {
            // It may be what fills the disk.
            let _ = fs::remove_file(&draft);
        }
        *self.sizes.lock() = written?;
        self.blob_store.reopen();
        Ok(File::open(path.parent().unwrap_or(&self.folder))?.sync_all()?)
    }

    /// Copies the records. Each blob is encoded anew, since those of the first format have
    /// environments in them.
    fn copy_records(
        &self,
        extent: Extent,
        copy: &BlobStore,
        may_go_on: impl Fn() -> io::Result<()>,
    ) -> Result<Sizes, Error> {
        let catalog = self.catalog.lock().clone();
        let (mut decoder, mut sizes) = (Decoder::new(&catalog), Sizes::default());
        for (keys, size) in
            [(extent.snapshot_keys(), &mut sizes.snapshot), (extent.log_keys(), &mut sizes.log)]
        {
            self.blob_store.scan(keys, |mut rows| {
                may_go_on()?;
                for (_, blob) in &mut rows {
                    let records = decoder.read(blob)?.into_iter();
                    if let Some(encoded) = Encoder::blob(&catalog, records, usize::MAX) {
                        *blob = encoded;
                    }
                    *size += blob.len();
                }
                copy.put(&rows)
            })?;
        }
        copy.adopt_snapshot(extent.snapshot)?;
        Ok(sizes)
    }

    /// Fails once the disk has only the space left that commits need.
    pub fn check_space(&self) -> io::Result<()> {
        if self.has_room() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }
}
