//! A real server, driven as a resource manager would: a few connections write while
//! another follows the decisions.

pub(super) mod commands;
pub(super) mod durable;
pub(super) mod plan;
mod requests;
mod server;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, Config, TaskId};
use crossbeam::channel::{self, Receiver, Sender};
use miette::{IntoDiagnostic, Result, ensure};
use serde::Deserialize;
use ureq::http::Method;

use self::server::Server;
use super::target::{Placement, TIMEOUT, Target};
use crate::client::Client;
use crate::spec::Catalog;
use crate::wire::{Health, TaskNumber};

/// The pause after a poll of the decisions that found no placement.
const POLL_PAUSE: Duration = Duration::from_micros(500);

/// Calls in flight. Those that reach the scheduler together share a step, as they do in process.
const WRITERS: usize = 8;

pub(super) struct OverHttp {
    server: Server,
    reader: Client,
    last_seen: u64,
    commands: Sender<Command>,
    answers: Receiver<Result<()>>,
    unanswered: usize,
}

#[derive(Deserialize)]
struct Decision {
    seq: u64,
    kind: Cow<'static, str>,
    app: Arc<str>,
    task: Option<TaskNumber>,
}

impl OverHttp {
    pub fn start(program: &Path, config: &Config) -> Result<Self> {
        let server = Server::start(program, config)?;
        let reader = server.client()?;
        let (commands, unsent) = channel::unbounded();
        let (answer, answers) = channel::unbounded();
        for _ in 0..WRITERS {
            let (writer, unsent, answer) = (server.client()?, unsent.clone(), answer.clone());
            std::thread::spawn(move || {
                let catalog = Catalog::default();
                let send = |command| answer.send(requests::send(&writer, &catalog, command)).ok();
                unsent.iter().try_for_each(send)
            });
        }
        Ok(Self { server, reader, last_seen: 0, commands, answers, unanswered: 0 })
    }

    fn take_answer(&mut self) -> Result<()> {
        self.unanswered -= 1;
        self.answers.recv_timeout(TIMEOUT).into_diagnostic()?
    }

    fn read_placements(&mut self) -> Result<Vec<Placement>> {
        let decisions = self.reader.decisions::<Decision>(self.last_seen)?.items;
        self.last_seen = decisions.last().map_or(self.last_seen, |last| last.seq);
        let placed = decisions.into_iter().filter(|decision| decision.kind == "placed");
        Ok(placed.filter_map(|each| Some((each.app, TaskId(each.task?.0)))).collect())
    }
}

impl Target for OverHttp {
    fn send(&mut self, command: Command) -> Result<()> {
        self.unanswered += 1;
        self.commands.send(command).into_diagnostic()
    }

    fn flush(&mut self) -> Result<()> {
        (0..self.unanswered).try_for_each(|_| self.take_answer())
    }

    fn receive(&mut self) -> Result<Vec<Placement>> {
        let started = Instant::now();
        loop {
            // After a refusal, the placements would never come.
            (0..self.answers.len()).try_for_each(|_| self.take_answer())?;
            let placed = self.read_placements()?;
            if !placed.is_empty() {
                return Ok(placed);
            }
            ensure!(started.elapsed() < TIMEOUT, "no placement came");
            std::thread::sleep(POLL_PAUSE);
        }
    }

    fn process(&self) -> u32 {
        self.server.id
    }

    fn audit(&mut self) -> Result<()> {
        self.reader.call::<Health>(Method::POST, "/v1/audit")?;
        Ok(())
    }
}
