//! The scheduler in this process, behind the handle that the server uses.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Config, Decision, DecisionKind, Event, Receipt, Refusal};
use crossbeam::channel::{self, Receiver};
use miette::{IntoDiagnostic, WrapErr, miette};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::target::{PATIENCE, Placement, Target, Usage};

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

impl Target for InProcess {
    fn send(&mut self, command: Command) -> miette::Result<()> {
        self.unanswered.push(Box::pin(self.scheduler.execute(command)));
        Ok(())
    }

    fn flush(&mut self) -> miette::Result<()> {
        for answer in self.unanswered.drain(..) {
            pollster::block_on(answer).map_err(|refusal| miette!("refused: {refusal:?}"))?;
        }
        Ok(())
    }

    fn receive(&mut self) -> miette::Result<Vec<Placement>> {
        self.placements.recv_timeout(PATIENCE).into_diagnostic().wrap_err("no placement came")
    }

    fn usage(&mut self) -> miette::Result<Usage> {
        let usage = getrusage(UsageWho::RUSAGE_SELF).into_diagnostic()?;
        let cpu = (usage.user_time() + usage.system_time()).num_microseconds();
        let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
        let peak_rss_bytes = usage.max_rss().unsigned_abs() * unit;
        Ok(Usage { cpu: Duration::from_micros(cpu.unsigned_abs()), peak_rss_bytes })
    }

    fn audit(&mut self) -> miette::Result<()> {
        pollster::block_on(self.scheduler.audit()).into_diagnostic()
    }
}
