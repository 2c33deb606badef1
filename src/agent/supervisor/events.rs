//! What a supervisor waits for during a run: signals, the agent's commands and the task's output.
//!
//! Whatever may wait for the disk has a thread of its own, so that a stalled disk does not keep the
//! lease from being enforced. Each starts at the first need, which a silent task never has.

use std::fs::File;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::signals::Signals;
use crate::agent::Stream;
use crate::agent::folder::SupervisorCommand;
use crate::agent::spool::Spools;

/// The pause after the kernel has refused a thread, as when the task has used up a limit on them.
const THREAD_RETRY_PAUSE: Duration = Duration::from_millis(10);

const COMMAND_BYTES_AT_ONCE: usize = 1024;

pub(super) enum Event {
    /// The supervisor is asked to exit.
    Signal,
    SupervisorCommand(SupervisorCommand),
}

pub(super) struct Events<'a> {
    signals: &'a Signals,
    control_pipe: File,
    /// The start of a command whose end has not been read.
    partial_line: Vec<u8>,
    pending: Vec<Event>,
    spools: &'a Spools,
    unread: Vec<Unread>,
    /// Disconnects when all of the task's output has been written.
    copied: mpsc::Receiver<()>,
    /// Takes the lengths of output that the server has to the thread that frees it on disk.
    acknowledged: Option<mpsc::Sender<[u64; 2]>>,
    threads: Vec<JoinHandle<()>>,
}

/// One of the task's output pipes, which no thread copies yet.
#[derive(Clone)]
struct Unread {
    stream: Stream,
    pipe: Arc<PipeReader>,
    /// Held until all that went into the pipe has been written.
    _copying: mpsc::Sender<()>,
}

impl<'a> Events<'a> {
    pub fn new(
        signals: &'a Signals,
        control_pipe: File,
        output: [PipeReader; 2],
        spools: &'a Spools,
    ) -> Self {
        let (copying, copied) = mpsc::channel();
        let unread =
            |(stream, pipe)| Unread { stream, pipe: Arc::new(pipe), _copying: copying.clone() };
        Self {
            signals,
            control_pipe,
            partial_line: Vec::new(),
            pending: Vec::new(),
            spools,
            unread: Stream::BOTH.into_iter().zip(output).map(unread).collect(),
            copied,
            acknowledged: None,
            threads: Vec::new(),
        }
    }

    /// The events that have come, or else the next within `wait_max`. Returns early with none when
    /// a child has exited or stopped, and may do so at other times.
    pub fn take(&mut self, wait_max: Duration) -> Vec<Event> {
        self.gather(if self.pending.is_empty() { wait_max } else { Duration::ZERO });
        std::mem::take(&mut self.pending)
    }

    /// Whether all of the task's output is written within this time.
    pub fn is_copied_within(&mut self, wait_max: Duration) -> bool {
        self.gather(Duration::ZERO);
        self.copied.recv_timeout(wait_max) == Err(mpsc::RecvTimeoutError::Disconnected)
    }

    /// Waits for the threads to exit, which they do once the output is copied.
    pub fn finish(self) {
        drop(self.acknowledged);
        for thread in self.threads {
            let _ = thread.join();
        }
    }

    fn gather(&mut self, wait_max: Duration) {
        let output = self.unread.iter().map(|unread| unread.pipe.as_fd());
        let all = [self.signals.as_fd(), self.control_pipe.as_fd()].into_iter().chain(output);
        let mut watched: Vec<_> =
            all.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        // After an error nothing is marked as ready. A wait too long to express has no limit.
        let _ = poll(&mut watched, Timespec::try_from(wait_max).ok().as_ref());
        let ready: Vec<_> = watched.iter().map(PollFd::revents).collect();

        if !ready[0].is_empty() && self.signals.take_request_to_exit() {
            self.pending.push(Event::Signal);
        }
        if !ready[1].is_empty() {
            self.read_commands();
        }
        for (unread, flags) in std::mem::take(&mut self.unread).into_iter().zip(&ready[2..]) {
            // With other flags alone, the pipe was closed with nothing in it.
            if flags.is_empty() || flags.contains(PollFlags::IN) && !self.start_copying(&unread) {
                self.unread.push(unread);
            }
        }
    }

    fn read_commands(&mut self) {
        let (mut text, mut buffer) =
            (std::mem::take(&mut self.partial_line), [0; COMMAND_BYTES_AT_ONCE]);
        // All that waits is taken, or an old lease could pause a task that has a newer one.
        while let Ok(length @ 1..) = self.control_pipe.read(&mut buffer) {
            text.extend(&buffer[..length]);
        }
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !line.ends_with(b"\n") {
                self.partial_line = line.into();
                break;
            }
            match serde_json::from_slice(line) {
                Ok(SupervisorCommand::Sent(lengths)) => self.acknowledge(lengths),
                Ok(command) => self.pending.push(Event::SupervisorCommand(command)),
                // An agent of a later version may know more orders.
                Err(_) => {}
            }
        }
    }

    fn start_copying(&mut self, unread: &Unread) -> bool {
        let (unread, spools) = (unread.clone(), self.spools.clone());
        let is_started = self.start_thread(move || {
            spools.copy(unread.stream, &unread.pipe);
            drop(unread);
        });
        if !is_started {
            thread::sleep(THREAD_RETRY_PAUSE);
        }
        is_started
    }

    fn acknowledge(&mut self, lengths: [u64; 2]) {
        if self.acknowledged.is_none() {
            let ((sender, receiver), spools) = (mpsc::channel(), self.spools.clone());
            let is_started = self.start_thread(move || {
                for lengths in receiver {
                    spools.acknowledge(lengths);
                }
            });
            self.acknowledged = is_started.then_some(sender);
        }
        match &self.acknowledged {
            Some(sender) => drop(sender.send(lengths)),
            None => self.spools.acknowledge(lengths),
        }
    }

    fn start_thread(&mut self, work: impl FnOnce() + Send + 'static) -> bool {
        thread::Builder::new().spawn(work).map(|thread| self.threads.push(thread)).is_ok()
    }
}
