//! A supervisor's side of a task's output, which waits on disk to be sent to the server.
//!
//! While the disk is full, or an attached reader is behind, nothing is read from the task's pipes,
//! so the task waits in its write as it would for any slow reader.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::folder::RunFolder;
use super::log::Retention;
use super::protocol::Assignment;
use super::{Log, Stream, handover};

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;

/// Output that the server has is freed on the node in steps of at least this.
const FREED_AT_ONCE_BYTES: u64 = 1 << 20;

pub(super) const DISK_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// A task's stdout and stderr.
#[derive(Clone)]
pub(super) struct Spools([Arc<Spool>; 2]);

struct Spool {
    log: Log,
    kept_max: u64,
    is_attached: bool,
    notify_writer: Arc<File>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The number of bytes that the task wrote, including any that could not be stored.
    length: u64,
    /// How much of that the server has.
    sent: u64,
    /// The blocks before this offset have been given back to the disk.
    freed: u64,
    has_ended: bool,
    has_met_full_disk: bool,
    skips_full_disk: bool,
}

impl Spools {
    pub fn new(folder: &RunFolder, task: &Assignment, notify_writer: File) -> Self {
        let notify_writer = Arc::new(notify_writer);
        Self(Stream::BOTH.map(|stream| {
            Arc::new(Spool {
                log: folder.log(stream),
                kept_max: task.log_bytes_max,
                is_attached: task.attached,
                notify_writer: notify_writer.clone(),
                state: Mutex::default(),
                changed: Condvar::new(),
            })
        }))
    }

    /// Returns when the pipe has been closed, and all that went into it has been written.
    pub fn copy(&self, stream: Stream, mut pipe: &PipeReader) {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            match pipe.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return,
                Ok(length) => self.0[stream as usize].write(&buffer[..length]),
            }
        }
    }

    /// Adds a line to stderr, if the disk takes it at once.
    pub fn remark(&self, text: &str) {
        let spool = &self.0[Stream::Stderr as usize];
        let _ = spool.append(&mut spool.state.lock(), format!("allotter: {text}\n").as_bytes());
    }

    /// The server has this much of each stream.
    pub fn acknowledge(&self, lengths: [u64; 2]) {
        for (spool, length) in self.0.iter().zip(lengths) {
            spool.change(|state| {
                state.sent = state.sent.max(length);
                if state.sent - state.freed >= FREED_AT_ONCE_BYTES {
                    spool.log.free_before(state.sent);
                    state.freed = state.sent;
                }
            });
        }
    }

    /// The task has gone, so what its pipes still hold need not wait for a reader.
    pub fn end_back_pressure(&self) {
        for spool in &self.0 {
            spool.change(|state| state.has_ended = true);
        }
    }

    /// Whether a write has waited for the disk since the last call.
    pub fn has_met_full_disk(&self) -> bool {
        let met = |spool: &Arc<Spool>| std::mem::take(&mut spool.state.lock().has_met_full_disk);
        self.0.each_ref().map(met).contains(&true)
    }

    pub fn stop_waiting_for_disk(&self) {
        for spool in &self.0 {
            spool.change(|state| state.skips_full_disk = true);
        }
    }

    /// Readers see a gap in the middle of a log by themselves, but not one at its end.
    pub fn note_lost_output(&self, folder: &RunFolder) {
        let lengths = self.0.each_ref().map(|spool| spool.state.lock().length);
        if self
            .0
            .iter()
            .zip(lengths)
            .any(|(spool, length)| length > 0 && spool.log.length() < length)
        {
            folder.note_output_lengths(lengths);
        }
    }
}

impl Spool {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn write(&self, mut bytes: &[u8]) {
        let mut state = self.state.lock();
        let window = Retention::window(self.kept_max);
        self.changed.wait_while(&mut state, |state| {
            self.is_attached
                && !state.has_ended
                && state.length.saturating_sub(state.sent) >= window
        });
        loop {
            let before = state.length;
            let Err(error) = self.append(&mut state, bytes) else { return };
            bytes = &bytes[(state.length - before) as usize..];
            if !is_disk_full(&error) || state.skips_full_disk {
                // The gap shows in the log as a cut. Closing the pipe would kill the task.
                state.length += bytes.len() as u64;
                return;
            }
            state.has_met_full_disk = true;
            // The disk may be full of this very spool.
            self.log.free_before(state.sent);
            self.changed.wait_for(&mut state, DISK_RETRY_PAUSE);
        }
    }

    /// After an error, the length counts those of the bytes that were written.
    fn append(&self, state: &mut State, bytes: &[u8]) -> io::Result<()> {
        let unread = self.is_attached.then_some(state.sent);
        let written =
            self.log.write(state.length, bytes, Retention { bytes_max: self.kept_max, unread });
        state.length = match written {
            Ok(length) => length,
            Err(_) => self.log.length().max(state.length),
        };
        handover::say_output(&self.notify_writer);
        written.map(drop)
    }
}
