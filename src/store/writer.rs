//! Commits batches, for the one thread that does so.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use allotter_actors::Storage;
use allotter_actors::model::Event;
use allotter_actors::recovery::{Record, records_of};
use metrics::{describe_gauge, describe_histogram, gauge, histogram};

use super::format::Encoder;
use super::mark::Mark;
use super::shelf::{LOG, Row};
use super::{Error, STATE_FILE, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const SNAPSHOT_RETRY_PAUSE: Duration = Duration::from_secs(60);

const COMMIT_TIME: &str = "allotter_store_commit_seconds";
const STALLED: &str = "allotter_store_stalled";

#[derive(Debug)]
pub struct Writer {
    store: Arc<Store>,
    last: u64,
    mark: Option<Mark>,
    pub(super) snapshotter: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>, last: u64) -> Self {
        describe_histogram!(COMMIT_TIME, "Writing one group of batches, with its sync.");
        describe_gauge!(STALLED, "1 while a commit waits for the disk to take it, or else 0.");
        gauge!(STALLED).set(0);
        Self { store, last, mark: None, snapshotter: None }
    }

    pub fn store(&self) -> Arc<Store> {
        Arc::clone(&self.store)
    }

    /// Returns when the batch is on disk. The scheduler has acted on it already, so it cannot be
    /// dropped: if the disk refuses it, the store is stalled until it is taken.
    pub fn commit(&mut self, batch: &[Event]) {
        self.append(records_of(batch));
    }

    pub(super) fn append(&mut self, records: Vec<Record>) {
        let blob = Encoder::blob(&self.store.catalog.lock(), records.into_iter(), usize::MAX);
        let Some(blob) = blob else { return };
        let (started, bytes) = (Instant::now(), blob.len());
        let row = [((LOG, self.last + 1), blob)];
        while let Err(error) = self.write(&row) {
            if !self.set_stalled(true) {
                tracing::error!(
                    "cannot write {STATE_FILE}, so nothing changes until that works again: {error}"
                );
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        if self.set_stalled(false) {
            tracing::info!("{STATE_FILE} can be written again");
        }
        histogram!(COMMIT_TIME).record(started.elapsed());
        self.last += 1;
        self.store.sizes.lock().log += bytes;
        self.snapshot_if_due();
    }

    /// Safe to repeat, however far it got.
    fn write(&mut self, row: &[Row; 1]) -> Result<(), Error> {
        let mark = match &mut self.mark {
            Some(mark) => mark,
            none => none.insert(Mark::create(&self.store.folder, self.last)?),
        };
        self.store.shelf.put(row)?;
        Ok(mark.set(self.last + 1)?)
    }

    /// Returns whether it was.
    fn set_stalled(&self, stalled: bool) -> bool {
        let was = *self.store.stalled.borrow();
        if was != stalled {
            gauge!(STALLED).set(u8::from(stalled));
            self.store.stalled.send_replace(stalled);
        }
        was
    }

    fn snapshot_if_due(&mut self) {
        let due = self.store.sizes.lock().call_for_snapshot(self.store.tail_bytes);
        if due
            && self.snapshotter.as_ref().is_none_or(JoinHandle::is_finished)
            && self.store.has_room()
        {
            let store = self.store();
            let work = move || {
                if let Err(error) = store.snapshot() {
                    tracing::warn!("cannot write a snapshot, and will try again: {error}");
                    std::thread::sleep(SNAPSHOT_RETRY_PAUSE);
                }
            };
            self.snapshotter = std::thread::Builder::new().name("snapshot".into()).spawn(work).ok();
        }
    }
}
