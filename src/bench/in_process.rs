//! The scheduler in this process, behind the handle that the server uses.

use std::pin::Pin;
use std::sync::Arc;

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Config, Decision, DecisionKind, Event, Receipt, Refusal};
use crossbeam::channel::{self, Receiver};
use miette::{IntoDiagnostic, WrapErr, miette};

use super::target::{Caller, Placement, TIMEOUT, Target};

type Answer = Pin<Box<dyn Future<Output = Result<Receipt, Refusal>>>>;

pub(super) struct InProcess {
    scheduler: Scheduler,
    placements: Receiver<Vec<Placement>>,
    unanswered: Vec<Answer>,
}

impl InProcess {
    pub fn start(config: Config) -> Self {
        let (client, placements) = channel::unbounded();
        let scheduler = Scheduler::start(config, move |events| {
            let placed: Vec<_> = events.iter().filter_map(placement).collect();
            if !placed.is_empty() {
                // The client goes first when the benchmark fails.
                let _ = client.send(placed);
            }
        });
        Self { scheduler, placements, unanswered: Vec::new() }
    }
}

fn placement(event: &Event) -> Option<Placement> {
    match event {
        Event::Decision(Decision { kind: DecisionKind::Placed(placed), .. }) => {
            Some((Arc::clone(placed.app.name()), placed.task))
        }
        _ => None,
    }
}

fn wait_for(answer: impl Future<Output = Result<Receipt, Refusal>>) -> miette::Result<()> {
    pollster::block_on(answer).map(drop).map_err(|refusal| miette!("refused: {refusal:?}"))
}

impl Target for InProcess {
    fn send(&mut self, command: Command) -> miette::Result<()> {
        self.unanswered.push(Box::pin(self.scheduler.execute(command)));
        Ok(())
    }

    fn flush(&mut self) -> miette::Result<()> {
        self.unanswered.drain(..).try_for_each(wait_for)
    }

    fn receive(&mut self) -> miette::Result<Vec<Placement>> {
        self.placements.recv_timeout(TIMEOUT).into_diagnostic().wrap_err("no placement came")
    }

    fn poll(&mut self) -> miette::Result<Vec<Placement>> {
        Ok(self.placements.try_iter().flatten().collect())
    }

    fn caller(&self) -> miette::Result<Caller> {
        let scheduler = self.scheduler.clone();
        Ok(Box::new(move |command| wait_for(scheduler.execute(command))))
    }

    fn process(&self) -> u32 {
        std::process::id()
    }

    fn audit(&mut self) -> miette::Result<()> {
        pollster::block_on(self.scheduler.audit()).into_diagnostic()
    }
}
