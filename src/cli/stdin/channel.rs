//! Our own stdin at one end, and the present run of the app's first task at the other.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use miette::{IntoDiagnostic, Result, WrapErr};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use signal_hook::consts::SIGWINCH;
use ureq::http::StatusCode;

use crate::cli::logs::RETRY_PAUSE;
use crate::client::{Client, Error};
use crate::wire::{INPUT_BYTES_MAX, InputOffer, InputPiece, InputTaken};

pub(super) struct Channel {
    client: Arc<Client>,
    app: String,
    placement: Arc<Mutex<Option<u64>>>,
    /// Gets a byte when the placement or the window's size has changed.
    changes: UnixStream,
}

pub(super) enum Delivery {
    Taken(InputTaken),
    /// The server, the agent or the task is not taking input just now.
    Stalled,
    RunIsOver,
}

impl Channel {
    pub fn open(client: Arc<Client>, app: String) -> io::Result<Self> {
        let (changes, mut notifier) = UnixStream::pair()?;
        changes.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(SIGWINCH, notifier.try_clone()?)?;
        let channel = Self { client, app, placement: Arc::default(), changes };
        let (client, app) = (channel.client.clone(), channel.app.clone());
        let placement = channel.placement.clone();
        std::thread::spawn(move || {
            loop {
                let offer = InputOffer { placement: *placement.lock(), piece: None };
                match client.write_input(&app, &offer) {
                    Ok(receipt) => *placement.lock() = receipt.placement,
                    // Whoever watches the app tells the user.
                    Err(_) => std::thread::sleep(RETRY_PAUSE),
                }
                if *placement.lock() != offer.placement {
                    let _ = notifier.write(&[0]);
                }
            }
        });
        Ok(channel)
    }

    /// `None` while the task does not run.
    pub fn placement(&self) -> Option<u64> {
        *self.placement.lock()
    }

    /// Returns when the placement or the window's size may have changed.
    pub fn await_change(&self) {
        let _ = poll(&mut [PollFd::new(&self.changes, PollFlags::IN)], None);
        self.clear_changes();
    }

    /// Waits for stdin, and reads what it has, up to one piece. That is empty at its end. `None` if a
    /// change came first, or if stdin is not `is_ours` just then.
    pub fn read(&self, is_ours: impl Fn() -> bool) -> Result<Option<Vec<u8>>> {
        let stdin = io::stdin();
        let mut watched =
            [PollFd::new(&self.changes, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        if poll(&mut watched, None).is_err() || !watched[0].revents().is_empty() {
            self.clear_changes();
            return Ok(None);
        }
        if !is_ours() {
            std::thread::sleep(RETRY_PAUSE);
            return Ok(None);
        }
        let mut bytes = vec![0; INPUT_BYTES_MAX];
        let mut length = match rustix::io::read(&stdin, &mut bytes) {
            Ok(length) => length,
            Err(Errno::INTR | Errno::AGAIN) => return Ok(None),
            // This process has been put in the background.
            Err(Errno::IO) if stdin.is_terminal() => {
                std::thread::sleep(RETRY_PAUSE);
                return Ok(None);
            }
            Err(error) => return Err(error).into_diagnostic().wrap_err("cannot read stdin"),
        };
        // A pipe gives little at a time, and each piece takes a round trip. A terminal would not
        // repeat an end that was met here.
        let at_once = Timespec::try_from(Duration::ZERO).ok();
        while (1..INPUT_BYTES_MAX).contains(&length)
            && !stdin.is_terminal()
            && poll(&mut watched[1..], at_once.as_ref()) == Ok(1)
            && let Ok(more @ 1..) = rustix::io::read(&stdin, &mut bytes[length..])
        {
            length += more;
        }
        bytes.truncate(length);
        Ok(Some(bytes))
    }

    pub fn send(&self, placement: u64, piece: InputPiece) -> Result<Delivery> {
        let offer = InputOffer { placement: Some(placement), piece: Some(piece) };
        let delivery = match self.client.write_input(&self.app, &offer) {
            Ok(receipt) => match receipt.taken {
                Some(taken) => return Ok(Delivery::Taken(taken)),
                None if receipt.placement == offer.placement => Delivery::Stalled,
                None => Delivery::RunIsOver,
            },
            Err(Error::Refused(problem)) => match StatusCode::from_u16(problem.status) {
                Ok(StatusCode::NOT_FOUND) => Delivery::RunIsOver,
                Ok(StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) => {
                    Delivery::Stalled
                }
                _ => return Err(Error::Refused(problem).into()),
            },
            Err(Error::NoAnswer { .. }) => Delivery::Stalled,
            Err(error) => return Err(error.into()),
        };
        std::thread::sleep(RETRY_PAUSE);
        Ok(delivery)
    }

    fn clear_changes(&self) {
        let _ = (&self.changes).read_to_end(&mut Vec::new());
    }
}
