//! How far the readers of attached tasks have got. A task is held back for its reader, but not for
//! one that has gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allotter_actors::model::{AppId, TaskId};
use tokio::sync::watch;

use crate::wire::Stream;

/// A reader with no open connection counts as gone when it has not been heard for this long.
const ABSENCE_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Readers(BTreeMap<AppId, AppReaders>);

#[derive(Debug)]
struct AppReaders {
    /// How much of its stdout and stderr each task's reader has passed on.
    offsets: BTreeMap<TaskId, [u64; 2]>,
    connections: u32,
    heard_at: Instant,
    /// The scheduler has forgotten the app, and its logs go with its last connection.
    is_forgotten: bool,
    /// Signalled when task 0 has written, so that a terminal's echo waits for no timer.
    written: watch::Sender<()>,
}

impl AppReaders {
    fn is_there(&self) -> bool {
        self.connections > 0 || self.heard_at.elapsed() < ABSENCE_MAX
    }
}

impl Readers {
    /// The offset that the reader has reached, or `None` if it has gone. A reader that has yet to
    /// connect, as just after a start of the task or of the server, is at the beginning.
    pub fn offset(&mut self, app: AppId, task: TaskId, stream: Stream) -> Option<u64> {
        let readers = self.of(app);
        let offsets = readers.offsets.get(&task).copied().unwrap_or_default();
        readers.is_there().then_some(offsets[stream as usize])
    }

    pub fn is_being_read(&self, app: AppId) -> bool {
        self.0.get(&app).is_some_and(AppReaders::is_there)
    }

    pub fn acknowledge(&mut self, app: AppId, task: TaskId, stream: Stream, offset: u64) {
        let readers = self.of(app);
        readers.heard_at = Instant::now();
        let known = &mut readers.offsets.entry(task).or_default()[stream as usize];
        *known = offset.max(*known);
    }

    pub fn connect(&mut self, app: AppId) -> watch::Receiver<()> {
        let readers = self.of(app);
        readers.connections += 1;
        readers.written.subscribe()
    }

    pub fn wake(&mut self, app: AppId) {
        self.of(app).written.send_replace(());
    }

    /// Returns whether the app's logs are now to be deleted.
    pub fn disconnect(&mut self, app: AppId) -> bool {
        let readers = self.of(app);
        (readers.connections, readers.heard_at) = (readers.connections - 1, Instant::now());
        readers.is_forgotten && self.forget(app)
    }

    /// Returns whether the app's logs may be deleted already.
    pub fn forget(&mut self, app: AppId) -> bool {
        if let Some(readers) = self.0.get_mut(&app).filter(|readers| readers.connections > 0) {
            readers.is_forgotten = true;
            return false;
        }
        self.0.remove(&app);
        true
    }

    fn of(&mut self, app: AppId) -> &mut AppReaders {
        self.0.entry(app).or_insert_with(|| AppReaders {
            offsets: BTreeMap::new(),
            connections: 0,
            heard_at: Instant::now(),
            is_forgotten: false,
            written: watch::Sender::default(),
        })
    }
}
