//! Brings the history up to date with the store's log, or with a feed.
//!
//! The log is the source of truth. It keeps each batch whole until the history has synced it, and
//! the batches before say what was running, so a crash or a failed write only delays the history.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Time;
use rusqlite::Connection;

use super::Error;
use super::database::{self, HISTORY_FILE, nanos};
use super::feed::Feed;
use super::progress::Progress;
use super::recorder::Recorder;
use super::samples::Samples;
use super::writer::Writer;
use crate::spec::{Catalog, dates};
use crate::store::{Extent, Store};

/// A transaction is made once this many records wait, which bounds memory. A batch is never split.
const RECORDS_AT_ONCE: usize = 32_768;

/// Gives a catalog that names every resource in what has been fed.
type CatalogSource = Box<dyn Fn() -> Catalog + Send>;

enum Source {
    Store(Arc<Store>),
    Feed(Arc<Feed>, CatalogSource),
}

pub struct Follower {
    folder: PathBuf,
    source: Source,
    samples: Arc<Samples>,
    /// Where a new history begins, unless the store has all that came before.
    started_at: Time,
    /// `None` until the file has been opened and has something of the source.
    writer: Option<Writer>,
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl Follower {
    /// Call it before the store's first commit. No file is opened before the first catch-up.
    pub fn of_store(store: Arc<Store>, samples: Arc<Samples>, now: Time) -> Self {
        store.keep_batches_after(0);
        let (folder, source) = (store.folder().into(), Source::Store(store));
        Self { folder, source, samples, started_at: now, writer: None }
    }

    pub fn of_feed(
        folder: &Path,
        feed: Arc<Feed>,
        catalog: impl Fn() -> Catalog + Send + 'static,
        now: Time,
    ) -> Self {
        let source = Source::Feed(feed, Box::new(catalog));
        Self {
            folder: folder.into(),
            source,
            samples: Arc::default(),
            started_at: now,
            writer: None,
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes all that was committed before the call, and what running tasks have been measured to
    /// use. It may be called again after a failure.
    pub fn catch_up(&mut self, now: Time) -> Result<(), Error> {
        self.follow(now, true)
    }

    /// As [`Follower::catch_up`]. Without `all_samples`, it costs only what has changed.
    pub(super) fn follow(&mut self, now: Time, all_samples: bool) -> Result<(), Error> {
        let (now, samples) = (nanos(now), &*self.samples);
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                none.insert(self.source.start(&self.folder, samples, nanos(self.started_at))?)
            }
        };
        let write_if_full = |writer: &mut Writer, catalog: &Catalog| {
            if writer.recorder.unwritten() < RECORDS_AT_ONCE {
                return Ok(());
            }
            self.source.write(writer, catalog, samples, None)
        };
        let (catalog, is_due) = match &self.source {
            Source::Store(store) => {
                let batches = writer.progress.batch.unwrap_or(0) + 1..=store.extent()?.last;
                let catalog = store.catalog();
                store.read_batches(batches.clone(), &catalog, |batch, records| {
                    write_if_full(writer, &catalog)?;
                    writer.recorder.take(records, &catalog);
                    writer.progress.batch = Some(batch);
                    Ok::<_, Error>(())
                })?;
                (catalog, !batches.is_empty())
            }
            Source::Feed(feed, catalog) => {
                let (batches, catalog) = (feed.len()?, catalog());
                for _ in 0..batches {
                    write_if_full(writer, &catalog)?;
                    writer.recorder.take(feed.pop()?, &catalog);
                }
                // After a crash, the runs end at the last write.
                (catalog, writer.recorder.has_running())
            }
        };
        if all_samples {
            writer.recorder.take_last_samples(samples);
            writer.recorder.take_samples(samples);
        }
        if is_due || writer.recorder.unwritten() > 0 {
            self.source.write(writer, &catalog, samples, Some(now))?;
        }
        Ok(())
    }

    /// Deletes one day of what is older than `retention`. Call it after a catch-up that has succeeded.
    pub(super) fn expire(&mut self, now: Time, retention: Duration) -> Result<(), Error> {
        let keep_from = nanos(now) - nanos(Time::ZERO + retention);
        self.writer.as_mut().map_or(Ok(()), |writer| writer.delete_oldest_day(keep_from))
    }
}

impl Source {
    fn start(&self, folder: &Path, samples: &Samples, started_at: i64) -> Result<Writer, Error> {
        self.check_space()?;
        let connection = database::open_for_writing(folder)?;
        let old = Progress::load(&connection)?;
        let (mut writer, catalog) = match self {
            Self::Store(store) => {
                connection
                    .execute("INSERT OR IGNORE INTO server_starts VALUES (?)", [started_at])?;
                let catalog = store.catalog();
                if let Some(old) = old
                    && let Some(recorder) = recorder_at(&old, store, &catalog)?
                {
                    let writer = Writer::continuing(connection, recorder, old)?;
                    store.keep_batches_after(old.batch.unwrap_or(0));
                    return Ok(writer);
                }
                (take_all(connection, old, store, &catalog, started_at)?, catalog)
            }
            Self::Feed(_, catalog) => (Writer::starting(connection, old, started_at)?, catalog()),
        };
        self.write(&mut writer, &catalog, samples, None)?;
        Ok(writer)
    }

    fn write(
        &self,
        writer: &mut Writer,
        catalog: &Catalog,
        samples: &Samples,
        complete_at: Option<i64>,
    ) -> Result<(), Error> {
        self.check_space()?;
        writer.write(catalog, samples, complete_at)?;
        if let (Self::Store(store), Some(batch)) = (self, writer.progress.batch) {
            store.keep_batches_after(batch);
        }
        Ok(())
    }

    /// The last of a disk is left to the store.
    fn check_space(&self) -> Result<(), Error> {
        match self {
            Self::Store(store) => Ok(store.check_space()?),
            Self::Feed(..) => Ok(()),
        }
    }
}

/// A recorder that has taken the batches that the history has, if this is the log that they came from
/// and it still has the rest.
fn recorder_at(
    progress: &Progress,
    store: &Store,
    catalog: &Catalog,
) -> Result<Option<Recorder>, Error> {
    let extent = store.extent_at_start();
    let Some(last) = progress.batch.filter(|batch| (extent.snapshot..=extent.last).contains(batch))
    else {
        return Ok(None);
    };
    let mut recorder = Recorder::new(progress.resumed_at);
    store.read_up_to(Extent { last, ..extent }, catalog, |records| {
        recorder.take(records, catalog);
        recorder.clear_changes();
    })?;
    Ok((recorder.counts == progress.counts).then_some(recorder))
}

/// A writer that has yet to write all that the store had at its start.
fn take_all(
    connection: Connection,
    old: Option<Progress>,
    store: &Store,
    catalog: &Catalog,
    started_at: i64,
) -> Result<Writer, Error> {
    let (mut writer, extent) =
        (Writer::starting(connection, old, started_at)?, store.extent_at_start());
    store.read_up_to(extent, catalog, |records| writer.recorder.take(records, catalog))?;
    writer.progress.batch = Some(extent.last);
    let Some(old) = old else {
        if extent.snapshot > 0 {
            tracing::warn!(
                "starting a new {HISTORY_FILE}, which lacks the apps that have been forgotten"
            );
        } else if let Some(first) = writer.recorder.first {
            writer.progress.begins_at = first.min(started_at);
        }
        return Ok(writer);
    };
    tracing::warn!(
        "the stored state does not continue {HISTORY_FILE}, whose runs therefore end at {}",
        dates::show(database::time(old.written_at))
    );
    writer.recorder.drop_ended_before_resumption();
    // The snapshot may lack apps that the history never had.
    if old.batch.unwrap_or(0) < extent.snapshot {
        writer.progress.begins_at = started_at;
    }
    Ok(writer)
}
