//! A real server, driven as a resource manager would: a few connections write while
//! another follows the decisions.

pub(super) mod commands;
pub(super) mod durable;
pub(super) mod history;
pub(super) mod plan;
pub(super) mod reads;
mod requests;
mod server;
pub(super) mod short_apps;
pub(super) mod slurm;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, Config, TaskId};
use crossbeam::channel::{self, Receiver, Sender};
use miette::{IntoDiagnostic, Result, ensure, miette};
use serde::Deserialize;
use ureq::http::Method;

use self::server::Server;
use super::target::{Caller, Placement, TIMEOUT, Target};
use crate::client::Client;
use crate::spec::Catalog;
use crate::wire::{Health, Holder, TaskNumber, Token};

/// The pause after a poll of the decisions that found no placement.
const POLL_PAUSE: Duration = Duration::from_micros(500);

/// Calls in flight. Those that reach the scheduler together share a step, as they do in process.
const WRITERS: usize = 8;

pub(super) struct OverHttp {
    server: Server,
    reader: Client,
    last_seen: u64,
    /// Apps of any other owner are submitted with the administrator's token.
    tokens: HashMap<String, Token>,
    commands: Sender<(Command, Option<Token>)>,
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
                let send = |(command, token): (Command, Option<Token>)| {
                    let user = token.map(|token| writer.for_token(token));
                    let client = user.as_ref().unwrap_or(&writer);
                    answer.send(requests::send(client, &catalog, command)).ok()
                };
                unsent.iter().try_for_each(send)
            });
        }
        let tokens = HashMap::new();
        Ok(Self { server, reader, last_seen: 0, tokens, commands, answers, unanswered: 0 })
    }

    fn take_answer(&mut self) -> Result<()> {
        self.unanswered -= 1;
        self.answers.recv_timeout(TIMEOUT).into_diagnostic()?
    }
}

impl Target for OverHttp {
    fn send(&mut self, command: Command) -> Result<()> {
        self.unanswered += 1;
        let token = match &command {
            Command::Submit(apps) => apps.first().and_then(|app| self.tokens.get(&app.owner.user)),
            _ => None,
        };
        self.commands.send((command, token.cloned())).into_diagnostic()
    }

    fn flush(&mut self) -> Result<()> {
        (0..self.unanswered).try_for_each(|_| self.take_answer())
    }

    fn receive(&mut self) -> Result<Vec<Placement>> {
        let started = Instant::now();
        loop {
            // After a refusal, the placements would never come.
            (0..self.answers.len()).try_for_each(|_| self.take_answer())?;
            let placed = self.poll()?;
            if !placed.is_empty() {
                return Ok(placed);
            }
            ensure!(started.elapsed() < TIMEOUT, "no placement came");
            std::thread::sleep(POLL_PAUSE);
        }
    }

    fn poll(&mut self) -> Result<Vec<Placement>> {
        let decisions = self.reader.decisions::<Decision>(self.last_seen)?.items;
        self.last_seen = decisions.last().map_or(self.last_seen, |last| last.seq);
        let placed = decisions.into_iter().filter(|decision| decision.kind == "placed");
        Ok(placed.filter_map(|each| Some((each.app, TaskId(each.task?.0)))).collect())
    }

    fn add_user(&mut self, user: &str) -> Result<()> {
        let holder = Holder { user: Some(user.into()), ..Holder::default() };
        let token = Token::parse(&self.reader.create_token(&holder)?.token);
        self.tokens.insert(user.into(), token.ok_or_else(|| miette!("the server gave no token"))?);
        Ok(())
    }

    fn caller(&self) -> Result<Caller> {
        let (client, catalog) = (self.server.client()?, Catalog::default());
        Ok(Box::new(move |command| requests::send(&client, &catalog, command)))
    }

    fn process(&self) -> u32 {
        self.server.id
    }

    fn audit(&mut self) -> Result<()> {
        self.reader.call::<Health>(Method::POST, "/v1/audit")?;
        Ok(())
    }
}
