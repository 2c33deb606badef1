//! Fetches the input of the runs that have any, and hands it to their supervisors.
//!
//! The supervisor listens on a socket in the run's folder. It sends a line of JSON with what the task
//! has taken, at first and after each order that it is sent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Agent;
use super::protocol::{InputOrder, InputRequest};
use super::retries::{RETRY_PAUSE_MAX, Retries};

pub(super) const INPUT_SOCKET: &str = "input";

/// The first wait for a new supervisor to listen.
const CONNECT_PAUSE_MIN: Duration = Duration::from_millis(2);

/// Either end of a run's socket.
pub(super) struct InputSocket(BufReader<UnixStream>);

impl InputSocket {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// Fails if the other end has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Agent {
    /// Starts a thread for each run that takes input and has none yet.
    pub(super) fn relay_new_inputs(self: &Arc<Self>) {
        for (&placement, run) in &mut self.runs.table.lock().runs {
            if run.needs_input_relay {
                let agent = self.clone();
                let started = thread::Builder::new().spawn(move || agent.relay_input(placement));
                run.needs_input_relay = started.is_err();
            }
        }
    }

    fn relay_input(&self, placement: u64) {
        // A placement's number means nothing under a later identity.
        let (agent, mut pause) = (self.identity.lock().agent.clone(), CONNECT_PAUSE_MIN);
        while self.is_running(placement) && self.relay_orders(&agent, placement).is_err() {
            thread::sleep(pause);
            pause = RETRY_PAUSE_MAX.min(pause * 2);
        }
    }

    fn is_running(&self, placement: u64) -> bool {
        self.runs.table.lock().runs.get(&placement).is_some_and(|run| run.ending.is_none())
    }

    /// Fails if the supervisor does not listen.
    fn relay_orders(&self, agent: &str, placement: u64) -> io::Result<()> {
        // The folder's own path may be longer than a socket's address can be.
        let folder = File::open(self.runs.home.run(placement).0)?;
        let address = format!("/proc/self/fd/{}/{INPUT_SOCKET}", folder.as_raw_fd());
        let mut supervisor = InputSocket::new(UnixStream::connect(address)?);
        let (mut taken, mut retries) = (supervisor.receive()?, Retries::default());
        while self.is_running(placement) {
            let request = InputRequest { agent: agent.into(), placement, taken };
            match self.link.input(self.name(), request) {
                Ok(InputOrder::Over) => break,
                Ok(order) => {
                    retries.succeed();
                    supervisor.send(&order)?;
                    taken = supervisor.receive()?;
                }
                Err(link_error) => retries.pause_after("cannot fetch a task's input", &link_error),
            }
        }
        Ok(())
    }
}
