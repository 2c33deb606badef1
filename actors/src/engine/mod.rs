//! Drives the actors in steps, in time that the caller gives.
//!
//! A step hands the actors all staged input, runs one round in each partition that wants one, and
//! ends when no message is left. A round starts only when all earlier input has reached the
//! Partition, so what arrives together is weighed together. Between steps the actors agree, which
//! makes each step's events an atomic batch.

mod actors;
mod committer;
mod fork;
mod inbox;
mod intake;
mod meters_query;
mod queries;
mod recover;
mod scheduler;
mod storage;
#[cfg(test)]
mod tests;
mod updates;
mod withheld;

use std::sync::Arc;

use self::actors::ActorSystem;
pub use self::fork::{Fork, PartitionUsage};
pub use self::meters_query::MetersQuery;
pub use self::queries::{BlockersQuery, ExplainQuery, Query};
pub use self::scheduler::Scheduler;
pub use self::storage::Storage;
use crate::audit::AuditError;
use crate::model::{
    Blocker, Command, Config, DecisionKind, Event, Explanation, NodeId, NominatedTask, Reading,
    Receipt, Refusal, Standing, TaskId, Time, Work,
};
use crate::registry::{PartitionNumber, Registry, Staged};
use crate::runtime::Shared;

/// A step is expected to be small if its input has at most this many entries, and the last step had
/// at most this many events. A wrong guess costs one step the help of the Nodes' threads.
const SMALL_STEP_MAX: usize = 128;

/// Each configured partition's name, with its answer.
pub type ByPartition<T> = Vec<(Arc<str>, Vec<T>)>;

/// The scheduler on the caller's thread. Its calls block, so it cannot be used in an async task.
#[derive(Debug)]
pub struct Engine {
    registry: Registry,
    actors: ActorSystem,
    shared: Arc<Shared>,
    events: Vec<Event>,
    last_step_events: usize,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let shared = Arc::<Shared>::default();
        let (registry, actors) =
            (Registry::new(config.clone()), ActorSystem::new(config, Arc::clone(&shared)));
        let mut engine = Self::of_parts(registry, actors, shared);
        engine.settle();
        engine
    }

    fn of_parts(registry: Registry, actors: ActorSystem, shared: Arc<Shared>) -> Self {
        Self { registry, actors, shared, events: Vec::new(), last_step_events: 0 }
    }

    /// Time never goes back: an earlier `now` is ignored.
    pub fn advance(&mut self, now: Time) {
        self.shared.now.store(now.max(self.shared.now.load()));
    }

    pub fn now(&self) -> Time {
        self.shared.now.load()
    }

    /// Takes or refuses the command at once. The actors hear of it by the next step, before its round.
    pub fn execute(&mut self, command: Command) -> Result<Receipt, Refusal> {
        match command {
            Command::ForApps(apps, command) => {
                self.registry.check_names(&apps)?;
                self.execute(*command)
            }
            Command::Update(update) => {
                self.update(*update).map(|()| Receipt::default()).map_err(|fault| fault.at(0))
            }
            Command::Requeue(requeue) => {
                self.requeue(&requeue).map(|()| Receipt::default()).map_err(|fault| fault.at(0))
            }
            command => {
                if matches!(command, Command::CancelTask { .. }) {
                    self.deliver_input();
                }
                self.registry.execute(command, self.shared.now.load())
            }
        }
    }

    /// Logs the refusal of an app that has no caller to be told.
    pub fn reject(&mut self, app: Arc<str>, reason: String) {
        self.shared
            .events_out
            .decide(self.shared.now.load(), [DecisionKind::Rejected { app, reason }]);
    }

    /// Takes steps until nothing more can be placed at this instant.
    pub fn settle(&mut self) {
        self.step();
        while self.has_work() {
            self.step();
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// When the scheduler has something to do although no command has come.
    pub fn next_alarm(&self) -> Option<Time> {
        let alarms = self.actors.round_requests().map(|request| request.alarm.next());
        let alarm = alarms.chain(self.actors.next_queue_alarm()).min();
        if self.has_work() {
            Some(self.shared.now.load())
        } else {
            alarm.filter(|&at| at < Time::NEVER)
        }
    }

    /// Whether no task will be placed or stopped unless a command comes. Alarms may still be set,
    /// for holds that are in nobody's way.
    pub fn is_idle(&self) -> bool {
        !self.has_work()
            && self.actors.next_queue_alarm().is_none()
            && self.actors.round_requests().all(|request| request.alarm.pressing == Time::NEVER)
    }

    /// For each app, what blocks its next task, if one waits and is not about to be placed.
    pub fn blockers(&mut self, apps: &[Arc<str>]) -> Vec<Option<Blocker>> {
        BlockersQuery::of_apps(apps.iter().cloned()).finish(self, usize::MAX)
    }

    /// As [`Engine::blockers`], for single tasks that wait.
    pub fn task_blockers(&mut self, tasks: &[(Arc<str>, TaskId)]) -> Vec<Option<Blocker>> {
        BlockersQuery::of_tasks(tasks.iter().cloned()).finish(self, usize::MAX)
    }

    /// The tasks that wait only for their victims to leave.
    pub fn nominated_tasks(&mut self) -> Vec<NominatedTask> {
        let partitions = 0..self.actors.round_requests().count();
        partitions
            .flat_map(|partition| self.actors.ask(partition, |state, _| state.nominated_tasks()))
            .collect()
    }

    /// By partition: every queue, each user of a `fair` leaf, and each user and group that has a budget and
    /// has used any of it or has an app.
    pub fn standings(&mut self) -> ByPartition<Standing> {
        MetersQuery::standings().finish(self, usize::MAX)
    }

    /// By partition, every meter as of now. With these, another scheduler can carry on.
    pub fn readings(&mut self) -> ByPartition<Reading> {
        MetersQuery::readings().finish(self, usize::MAX)
    }

    /// A full account of why the app's next request waits, if one does.
    pub fn explain(&mut self, app: &str) -> Option<Explanation> {
        ExplainQuery::new(app.into()).finish(self, usize::MAX)
    }

    /// The steps that all partitions have taken so far.
    pub fn work(&mut self) -> Work {
        let partitions = 0..self.actors.round_requests().count();
        let each = partitions.map(|partition| self.actors.ask(partition, |state, _| state.work()));
        let dependencies_settled = self.registry.dependencies_settled;
        each.fold(Work { dependencies_settled, ..Work::default() }, Work::plus)
    }

    /// Recomputes every total from the allocations. It takes time in proportion to the cluster.
    pub fn audit(&mut self) -> Result<(), AuditError> {
        self.actors.audit()
    }

    /// Whether a step at this instant could do more.
    pub fn has_work(&self) -> bool {
        let staged = &self.registry.staged;
        self.actors.wants_round()
            || !staged.partition_changes.is_empty()
            || !staged.instructions.is_empty()
            || self.is_retry_due()
    }

    fn is_retry_due(&self) -> bool {
        self.actors.next_queue_alarm().is_some_and(|alarm| alarm <= self.now())
    }

    /// Whether the next step will run its round beside the input that has been taken, not after it.
    ///
    /// A round that is already due runs while the other actors take in new tasks and ends. An alarm
    /// waits for the input, so that a task that ends at its time limit has finished.
    pub fn next_round_overlaps(&self) -> bool {
        let (now, staged) = (self.now(), &self.registry.staged);
        // With no input there is nothing to gain, and an exclusive round can do more.
        let has_input = !staged.instructions.is_empty() || !staged.new_apps.is_empty();
        has_input
            && !staged.needs_exclusive
            && !self.is_retry_due()
            && self.actors.wants_round()
            && self
                .actors
                .round_requests()
                .all(|request| !request.exclusive && now < request.alarm.next())
    }

    /// The events of one step are an atomic batch.
    pub fn step(&mut self) {
        self.run_step(usize::MAX, self.next_round_overlaps());
    }

    /// As [`Engine::step`], but on every thread however little there is to do. It decides the same.
    pub fn step_on_all_threads(&mut self) {
        self.last_step_events = usize::MAX;
        self.step();
    }

    /// Rounds are cut short at `round_size_max`, if the configured size is larger.
    fn run_step(&mut self, round_size_max: usize, overlap: bool) {
        let round_size = self.registry.round_size().min(round_size_max);
        let staged = self.take_staged();
        if overlap {
            self.actors.start_round(round_size, false);
        }
        self.last_step_events = 0;
        self.actors.ring_queue_alarms();
        let departed = self.actors.deliver(staged);
        if !overlap {
            self.actors.wait();
            self.pass_ends_to_dependents();
            self.actors.start_round(round_size, true);
        }
        self.finish_step(departed);
    }

    /// The first half of a step, with no round. It brings the actors up to date with the commands so far,
    /// for one that depends on their state. Its events go into the same batch as those of the step.
    fn deliver_input(&mut self) {
        while self.registry.staged.has_input() {
            let staged = self.take_staged();
            let departed = self.actors.deliver(staged);
            self.finish_step(departed);
            self.registry.staged.needs_exclusive = true;
        }
    }

    fn take_staged(&mut self) -> Staged {
        let mut staged = std::mem::take(&mut self.registry.staged);
        let is_small = self.last_step_events <= SMALL_STEP_MAX && staged.is_within(SMALL_STEP_MAX);
        self.shared.is_small_step.store(is_small);
        self.shared.events_out.record(staged.events.drain(..));
        staged
    }

    fn finish_step(&mut self, departed: Vec<(PartitionNumber, NodeId)>) {
        self.actors.wait();
        for (partition, node) in departed {
            self.actors.router(partition).address_node(node, None);
            self.registry.node_gone(partition, node);
        }
        self.gather_events();
    }

    /// Comes before the round, so that a dependent app has its turn for what its dependency has freed.
    fn pass_ends_to_dependents(&mut self) {
        while self.registry.has_dependents() {
            self.gather_events();
            if self.registry.staged.instructions.is_empty() {
                return;
            }
            let mut staged = std::mem::take(&mut self.registry.staged);
            self.shared.events_out.record(staged.events.drain(..));
            self.actors.deliver(staged);
            self.actors.wait();
        }
    }

    /// Takes the step's events, and drops the addresses of apps that have ended, which stops their actors.
    fn gather_events(&mut self) {
        let mut events = self.shared.events_out.take();
        self.last_step_events += events.len();
        for event in &events {
            if let Event::AppEnded { app, outcome, .. } = event {
                let partition = self.registry.app_ended(app, *outcome);
                self.actors.router(partition).apps.write().remove(&app.id);
            } else if let Event::AppStarted(app) = event {
                self.registry.app_started(app);
            }
        }
        if self.registry.has_dependents() {
            self.registry.settle_dependencies(&mut events, self.shared.now.load());
        }
        events.extend(std::iter::from_fn(|| self.registry.forget_one()).map(Event::AppForgotten));
        if self.events.is_empty() {
            self.events = events;
        } else {
            self.events.append(&mut events);
        }
    }
}
