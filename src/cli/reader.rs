//! Tells the server how much of an attached task's output `allotter run` has passed on. The server
//! keeps the rest, and holds the task back if need be.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::console::notice;
use crate::client::{self, Client};
use crate::wire::{LogPosition, Stream, TaskNumber};

/// The position is sent this often even with no progress, so that a restarted server knows that the
/// reader is still there.
const ACKNOWLEDGE_EVERY: Duration = Duration::from_secs(10);

/// Progress is acknowledged this many times in the server's window.
const ACKNOWLEDGEMENTS_IN_WINDOW: u64 = 4;

/// The bytes between acknowledgements until the server has said what its window is. No window is
/// smaller.
const FIRST_STEP_BYTES: u64 = 16 << 10;

#[derive(Debug)]
pub(super) struct Reader {
    client: Arc<Client>,
    app: String,
    task: TaskNumber,
    state: Mutex<State>,
    /// Shared by the readers of all the app's tasks.
    missed_bytes: Arc<AtomicU64>,
}

#[derive(Debug, Default)]
struct State {
    offsets: [u64; 2],
    acknowledged: [u64; 2],
    step_bytes: u64,
}

impl Reader {
    /// The reader of task 0, which also tells the server that the others are there.
    pub fn start(client: Arc<Client>, app: String) -> Arc<Self> {
        let reader = Self::new(client, app, TaskNumber(0), Arc::default());
        let weak = Arc::downgrade(&reader);
        std::thread::spawn(move || Self::keep_alive(&weak));
        reader
    }

    fn new(
        client: Arc<Client>,
        app: String,
        task: TaskNumber,
        missed_bytes: Arc<AtomicU64>,
    ) -> Arc<Self> {
        let state = Mutex::new(State { step_bytes: FIRST_STEP_BYTES, ..State::default() });
        Arc::new(Self { client, app, task, state, missed_bytes })
    }

    pub fn for_task(&self, task: TaskNumber) -> Arc<Self> {
        Self::new(self.client.clone(), self.app.clone(), task, self.missed_bytes.clone())
    }

    /// Output that was cut before it could be read.
    pub fn missed_bytes(&self) -> u64 {
        self.missed_bytes.load(Ordering::Relaxed)
    }

    pub fn advance(&self, stream: Stream, offset: u64) {
        let mut state = self.state.lock();
        state.offsets[stream as usize] = offset;
        let is_due = offset - state.acknowledged[stream as usize] >= state.step_bytes;
        drop(state);
        if is_due {
            // If this fails, so does the stream, which is then resumed.
            let _ = self.acknowledge();
        }
    }

    /// Where to go on after the stream broke off.
    pub fn resume(&self, stream: Stream) -> client::Result<u64> {
        let next = self.acknowledge()?[stream as usize];
        let mut state = self.state.lock();
        let missed = next - std::mem::replace(&mut state.offsets[stream as usize], next);
        if missed > 0 {
            notice(format_args!(
                "{missed} bytes of {} were cut before they were read",
                stream.as_str()
            ));
            self.missed_bytes.fetch_add(missed, Ordering::Relaxed);
        }
        Ok(next)
    }

    /// Returns the offsets of the next bytes that the server has.
    fn acknowledge(&self) -> client::Result<[u64; 2]> {
        let offsets = self.state.lock().offsets;
        let [stdout, stderr] = offsets;
        let position = LogPosition { task: self.task, stdout, stderr };
        let window = self.client.acknowledge_log(&self.app, &position)?;
        let mut state = self.state.lock();
        state.acknowledged = offsets;
        state.step_bytes = window.window_bytes / ACKNOWLEDGEMENTS_IN_WINDOW;
        Ok([window.stdout.max(stdout), window.stderr.max(stderr)])
    }

    fn keep_alive(reader: &Weak<Self>) {
        loop {
            std::thread::sleep(ACKNOWLEDGE_EVERY);
            let Some(reader) = reader.upgrade() else { return };
            let _ = reader.acknowledge();
        }
    }
}
