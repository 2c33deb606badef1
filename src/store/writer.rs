//! Commits batches, for the one thread that does so.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use allotter_actors::Storage;
use allotter_actors::model::{Event, Time};
use allotter_actors::recovery::{Record, records_of};
use metrics::{describe_gauge, describe_histogram, gauge, histogram};

use super::blob_store::{LOG, Row};
use super::format::Encoder;
use super::mark::CommitMark;
use super::{Error, STATE_FILE, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const SNAPSHOT_RETRY_PAUSE: Duration = Duration::from_secs(60);

const COMMIT_TIME: &str = "allotter_store_commit_seconds";
const STALLED: &str = "allotter_store_stalled";

/// The records of a batch that is committed at `now`, with that time if one of them needs it.
pub fn timed_records_of(batch: &[Event], now: Time) -> Vec<Record> {
    use Record::{Cancelled, Closed, Node, NodeRemoved};
    let mut records = records_of(batch);
    if records
        .iter()
        .any(|it| matches!(it, Node { .. } | NodeRemoved(_) | Closed(_) | Cancelled(_)))
    {
        records.push(Record::Clock(now));
    }
    records
}

#[derive(Debug)]
pub struct Writer {
    store: Arc<Store>,
    last: u64,
    mark: Option<CommitMark>,
    /// Whether the state file may have environments or a history in it: it is of version 1, or a backup.
    needs_rewrite: bool,
    pub(super) snapshotter: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>, last: u64, needs_rewrite: bool) -> Self {
        describe_histogram!(COMMIT_TIME, "Writing one group of batches, with its sync.");
        describe_gauge!(STALLED, "1 while a commit waits for the disk to take it, or else 0.");
        gauge!(STALLED).set(0);
        Self { store, last, mark: None, needs_rewrite, snapshotter: None }
    }

    pub fn store(&self) -> Arc<Store> {
        Arc::clone(&self.store)
    }

    /// Returns when the batch is on disk. The scheduler has acted on it already, so it cannot be
    /// dropped: if the disk refuses it, the store is stalled until it is taken.
    pub fn commit(&mut self, batch: &[Event]) {
        self.commit_at(batch, Time::wall_clock());
    }

    pub fn commit_at(&mut self, batch: &[Event], now: Time) {
        self.append(timed_records_of(batch, now));
    }

    pub(super) fn append(&mut self, records: Vec<Record>) {
        if std::mem::take(&mut self.needs_rewrite) {
            self.until_done(|this| this.store.rewrite_without_environments());
        }
        self.store.environments.lock().take_over(&records);
        let is_end =
            |record: &&Record| matches!(record, Record::Ended { .. } | Record::Forgotten(_));
        let ends: Vec<_> = records.iter().filter(is_end).cloned().collect();
        let blob = Encoder::blob(&self.store.catalog.lock(), records.into_iter(), usize::MAX);
        let Some(blob) = blob else { return };
        let (started, bytes) = (Instant::now(), blob.len());
        let row = [((LOG, self.last + 1), blob)];
        self.until_done(|this| this.write(&row));
        histogram!(COMMIT_TIME).record(started.elapsed());
        self.last += 1;
        self.store.sizes.lock().log += bytes;
        self.erase_environments(&ends);
        self.snapshot_if_due();
    }

    /// The store is stalled for as long as `write` fails.
    fn until_done(&mut self, mut write: impl FnMut(&mut Self) -> Result<(), Error>) {
        while let Err(error) = write(self) {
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
    }

    fn erase_environments(&self, ends: &[Record]) {
        let mut environments = self.store.environments.lock();
        environments.release_ended(ends);
        // `Store::erase_expired_environments` tries again, and its caller reports a failure.
        let _ = environments.erase_released();
    }

    /// Safe to repeat, however far it got.
    fn write(&mut self, row: &[Row; 1]) -> Result<(), Error> {
        let mark = match &mut self.mark {
            Some(mark) => mark,
            none => none.insert(CommitMark::create(&self.store.folder, self.last)?),
        };
        self.store.environments.lock().save()?;
        self.store.blob_store.put(row)?;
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
