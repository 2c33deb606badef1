//! Replaces the older part of the log with what is still needed of it.

use std::sync::atomic::Ordering;

use allotter_actors::recovery::Condenser;

use super::blob_store::{Extent, LOG, Row};
use super::format::{Decoder, Encoder};
use super::{Error, Store};
use crate::spec::Catalog;

/// redb rounds a large value's space up to a power of two, and this leaves a margin for the last
/// record.
const PART_BYTES: usize = 250_000;

/// The condensed records, as blobs.
pub fn parts(condenser: Condenser, catalog: &Catalog) -> impl Iterator<Item = Vec<u8>> {
    let mut records = condenser.finish();
    std::iter::from_fn(move || Encoder::blob(catalog, &mut records, PART_BYTES))
}

/// The bytes of the blobs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sizes {
    pub snapshot: usize,
    pub log: usize,
    /// What the last snapshot left in the log, which is more than the tail if a large batch reaches into that.
    pub left: usize,
}

impl Sizes {
    /// Waiting for as much log as there is snapshot keeps the work in proportion to what is written.
    pub fn call_for_snapshot(self, tail: usize) -> bool {
        self.log >= tail.max(self.left) + tail.max(self.snapshot)
    }
}

impl Store {
    /// The new snapshot is written beside the old, and takes over in one transaction.
    pub(super) fn snapshot(&self) -> Result<(), Error> {
        self.snapshot_leaving(self.tail_bytes)
    }

    /// The newest batches, up to `tail_bytes`, stay in the log.
    pub fn snapshot_leaving(&self, tail_bytes: usize) -> Result<(), Error> {
        let _alone = self.rearranging.lock();
        self.sweep()?;
        let written = self.write_snapshot(tail_bytes);
        written.and(self.sweep())
    }

    fn write_snapshot(&self, tail_bytes: usize) -> Result<(), Error> {
        let older = self.sizes.lock().log.saturating_sub(tail_bytes);
        let condensable = self.condensable.load(Ordering::Acquire);
        let extent = self.blob_store.extent()?;
        let catalog = self.catalog.lock().clone();
        let (mut decoder, mut condenser) = (Decoder::new(&catalog), Condenser::default());
        let mut take =
            |(_, blob): &Row| decoder.read(blob).map(|records| condenser.extend(records));
        self.blob_store.scan(extent.snapshot_keys(), |rows| rows.iter().try_for_each(&mut take))?;
        let (mut seen, mut taken, mut last) = (0, 0, extent.snapshot);
        self.blob_store.scan(extent.log_keys(), |rows| {
            for row @ ((_, batch), blob) in &rows {
                // A batch that reaches into the tail stays whole.
                seen += blob.len();
                if seen <= older && *batch <= condensable {
                    take(row)?;
                    (taken, last) = (seen, *batch);
                }
            }
            Ok::<_, Error>(())
        })?;
        self.sizes.lock().left = seen - taken;
        if last == extent.snapshot {
            return Ok(());
        }
        let mut written = 0;
        for (number, blob) in (0..).zip(parts(condenser, &catalog)) {
            written += blob.len();
            self.blob_store.put(&[((last, number), blob)])?;
        }
        self.blob_store.adopt_snapshot(last)?;
        let mut sizes = self.sizes.lock();
        (sizes.snapshot, sizes.log) = (written, sizes.log - taken);
        Ok(())
    }

    /// Removes what the snapshot in force replaces, and any that was left unfinished.
    fn sweep(&self) -> Result<(), Error> {
        let Extent { snapshot, .. } = self.blob_store.extent()?;
        self.blob_store.remove((0, 0)..=(snapshot.saturating_sub(1), u64::MAX))?;
        self.blob_store.remove((snapshot + 1, 0)..=(LOG, snapshot))
    }
}
