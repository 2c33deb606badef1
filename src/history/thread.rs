//! The thread that writes the history, and the handle by which readers wait for it.

use std::io;
use std::mem::replace;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use allotter_actors::model::Time;
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use metrics::{describe_gauge, gauge};

use super::database::{self, HISTORY_FILE};
use super::{Error, Follower, Reader};

/// The pause between two writes. What happens in it shares a transaction, and a run that starts and
/// ends in it is written once.
const WRITE_PAUSE: Duration = Duration::from_secs(2);

/// How often the use of running tasks is written, and a day of what has expired is deleted.
const UPKEEP_PAUSE: Duration = Duration::from_secs(60);

/// How long a server that is stopping waits for the last write.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

const STALLED: &str = "allotter_history_stalled";

#[derive(Debug)]
pub struct History {
    folder: PathBuf,
    requests: Sender<Request>,
}

enum Request {
    /// Answered with the time up to which the history is complete, or with why it is not.
    CatchUp(Sender<Result<Time, String>>),
    /// The sender is dropped once the file is closed.
    Close(Sender<()>),
}

impl History {
    pub fn start(follower: Follower, retention: Duration) -> io::Result<Self> {
        describe_gauge!(STALLED, "1 while the history of runs cannot be written, or else 0.");
        gauge!(STALLED).set(0);
        let (folder, (requests, unread)) = (follower.folder().into(), channel::unbounded());
        let thread = std::thread::Builder::new().name("history".into());
        thread.spawn(move || write_until_closed(follower, retention, &unread))?;
        Ok(Self { folder, requests })
    }

    /// Blocks. The reader has all that was committed before the call.
    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T, Error>) -> Result<T, Error> {
        let (reply, answer) = channel::bounded(1);
        // If the thread has gone, so has the reply's sender.
        let _ = self.requests.send(Request::CatchUp(reply));
        let answer = answer.recv().unwrap_or_else(|_| Err("its thread has stopped".into()));
        read(&Reader::open(&self.folder, answer.map_err(Error::Behind)?)?)
    }

    /// Blocks for a last write. Where there is a store, what that misses is written after the next start.
    pub fn close(&self) {
        let (closing, closed) = channel::bounded(0);
        let _ = self.requests.send(Request::Close(closing));
        let _ = closed.recv_timeout(CLOSE_WAIT);
    }
}

fn write_until_closed(mut follower: Follower, retention: Duration, requests: &Receiver<Request>) {
    let (mut upkeep_at, mut was_stalled) = (None::<Instant>, false);
    // A new file is there at once. Taking up an old one would compete with the server's start.
    let is_new = !database::exists(&follower.folder().join(HISTORY_FILE));
    let mut pause = if is_new { Duration::ZERO } else { WRITE_PAUSE };
    loop {
        let waiting: Vec<_> = match requests.recv_timeout(replace(&mut pause, WRITE_PAUSE)) {
            Ok(first) => [first].into_iter().chain(requests.try_iter()).collect(),
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let now = Time::wall_clock();
        let is_upkeep = upkeep_at.is_none_or(|last| last.elapsed() >= UPKEEP_PAUSE);
        let outcome = follower.follow(now, is_upkeep || !waiting.is_empty());
        let outcome = outcome.map(|()| now).map_err(|error| error.to_string());
        match (&outcome, replace(&mut was_stalled, outcome.is_err())) {
            (Err(error), false) => {
                tracing::error!("cannot write the history, and will keep trying: {error}")
            }
            (Ok(_), true) => tracing::info!("the history can be written again"),
            _ => {}
        }
        gauge!(STALLED).set(u8::from(was_stalled));
        for request in waiting {
            match request {
                // This fails only if the reader has gone.
                Request::CatchUp(reply) => drop(reply.send(outcome.clone())),
                Request::Close(_closing) => return drop(follower),
            }
        }
        if is_upkeep && outcome.is_ok() {
            upkeep_at = Some(Instant::now());
            if let Err(error) = follower.expire(now, retention) {
                tracing::warn!(
                    "cannot delete old runs from the history, and will try again: {error}"
                );
            }
        }
    }
}
