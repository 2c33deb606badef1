//! Drives the actors in steps, in time that the caller gives.
//!
//! A step hands the actors all staged input, runs one round in each partition that wants one, and
//! ends when no letter is left. A round starts only when all earlier input has reached the
//! Partition, so what arrives together is weighed together. Between steps the actors agree, which
//! makes each step's events an atomic batch.

mod cast;
mod scheduler;

use std::sync::Arc;

use crossbeam::channel;

use self::cast::Cast;
pub use self::scheduler::Scheduler;
use crate::audit::AuditError;
use crate::model::{Blocker, Command, Config, DecisionKind, Event, Receipt, Refusal, Time};
use crate::partition::Explain;
use crate::registry::Registry;
use crate::runtime::Shared;

/// The scheduler on the caller's thread. Its calls block, so it cannot be used in an async task.
#[derive(Debug)]
pub struct Engine {
    registry: Registry,
    cast: Cast,
    shared: Arc<Shared>,
    events: Vec<Event>,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let registry = Registry::new(&config);
        let shared = Arc::<Shared>::default();
        let cast = Cast::new(&config, &registry, &shared);
        Self { registry, cast, shared, events: Vec::new() }
    }

    /// Time never goes back: an earlier `now` is ignored.
    pub fn advance(&mut self, now: Time) {
        self.shared.now.store(now.max(self.shared.now.load()));
    }

    /// Takes or refuses the command at once. The actors hear of it in the next step.
    pub fn execute(&mut self, command: Command) -> Result<Receipt, Refusal> {
        self.registry.execute(command, self.shared.now.load())
    }

    /// Logs the refusal of an app that has no caller to be told.
    pub fn reject(&mut self, app: Arc<str>, reason: String) {
        self.shared
            .journal
            .decide(self.shared.now.load(), [DecisionKind::Rejected { app, reason }]);
    }

    /// Takes steps until nothing more can be placed at this instant.
    pub fn settle(&mut self) {
        self.step();
        while self.cast.wants_round() {
            self.step();
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// When the scheduler has something to do although no command has come.
    pub fn next_alarm(&self) -> Option<Time> {
        self.cast.wants_round().then(|| self.shared.now.load())
    }

    /// For each app, what blocks its next task, if one waits and is not about to be placed.
    pub fn blockers(&mut self, apps: &[Arc<str>]) -> Vec<Option<Blocker>> {
        let mut blockers = vec![None; apps.len()];
        let known =
            |(position, name): (usize, &Arc<str>)| Some((position, self.registry.live_app(name)?));
        let mut asked: Vec<_> = apps.iter().enumerate().filter_map(known).collect();
        asked.sort_by_key(|&(_, (partition, _))| partition);
        for asked in asked.chunk_by(|(_, (a, _)), (_, (b, _))| a == b) {
            let (_, (partition, _)) = asked[0];
            let (reply, answer) = channel::bounded(1);
            let ids = asked.iter().map(|(_, (_, app))| app.id).collect();
            self.cast.post(partition).to_partition(Explain(ids, reply));
            self.cast.wait();
            for (&(position, _), blocker) in asked.iter().zip(answer.try_iter().flatten()) {
                blockers[position] = blocker;
            }
        }
        blockers
    }

    /// Recomputes every total from the allocations. It takes time in proportion to the cluster.
    pub fn audit(&mut self) -> Result<(), AuditError> {
        self.cast.audit()
    }

    fn step(&mut self) {
        let mut staged = std::mem::take(&mut self.registry.staged);
        self.shared.journal.record(staged.events.drain(..));
        // A round that is already due runs while the other actors take in new tasks and ends.
        let overlap = self.cast.wants_round() && !staged.needs_calm;
        if overlap {
            self.cast.start_round();
        }
        let departed = self.cast.deliver(staged);
        if !overlap {
            self.cast.wait();
            self.cast.start_round();
        }
        self.cast.wait();

        for (partition, node) in departed {
            self.cast.post(partition).nodes.write().remove(&node);
            self.registry.node_gone(partition, node);
        }
        self.gather_events();
    }

    /// Also lets go of the apps that have ended, which stops their actors.
    fn gather_events(&mut self) {
        let mut events = self.shared.journal.take();
        let mut forgotten = Vec::new();
        for event in &events {
            if let Event::AppEnded { app, .. } = event {
                let (partition, oldest) = self.registry.app_ended(app);
                self.cast.post(partition).apps.write().remove(&app.id);
                forgotten.extend(oldest.map(Event::AppForgotten));
            }
        }
        events.append(&mut forgotten);
        if self.events.is_empty() {
            self.events = events;
        } else {
            self.events.append(&mut events);
        }
    }
}
