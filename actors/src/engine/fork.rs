//! An exact copy of an engine, on which a change can be tried.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Engine;
use super::actors::{ActorSystem, PartitionSnapshot};
use crate::model::{
    Allocation, Command, Config, Decision, DecisionKind, Event, Outcome, QueuePath, QueueUsage,
    Resources, Seq, TaskEnd, Time,
};
use crate::registry::Registry;
use crate::runtime::Shared;

/// The state of an engine. It has no actors yet, and so can go to another thread.
pub struct Fork {
    registry: Registry,
    snapshots: Vec<PartitionSnapshot>,
    config: Arc<Config>,
    now: Time,
    last: Seq,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionUsage {
    pub name: Arc<str>,
    pub capacity: Resources,
    /// The queues that have apps, by path, each with the totals of its own apps.
    pub queues: Vec<(QueuePath, QueueUsage)>,
}

impl Fork {
    /// Lends `play` an engine that decides as the original would. It counts in no metric.
    pub fn run_on_copy<T>(self, play: impl FnOnce(&mut Engine) -> T) -> T {
        metrics::with_local_recorder(&metrics::NoopRecorder, || play(&mut self.start()))
    }

    fn start(self) -> Engine {
        let Self { registry, snapshots, config, now, last } = self;
        let shared = Arc::<Shared>::default();
        shared.now.store(now);
        shared.events_out.continue_from(last);
        let mut config = Arc::unwrap_or_clone(config);
        config.tuning.threads = 1;
        let mut actors = ActorSystem::new(config, Arc::clone(&shared));
        for (partition, snapshot) in snapshots.into_iter().enumerate() {
            actors.restore(registry.partition_name(partition), snapshot);
        }
        Engine::of_parts(registry, actors, shared)
    }
}

impl fmt::Debug for Fork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fork").field("now", &self.now).finish_non_exhaustive()
    }
}

impl Engine {
    /// Copies the state between steps. Apps, shapes and allocations never change, so they are shared.
    pub fn fork(&self) -> Fork {
        Fork {
            registry: self.registry.clone(),
            snapshots: self.actors.duplicate(),
            config: Arc::clone(&self.actors.config),
            now: self.now(),
            last: self.shared.events_out.last(),
        }
    }

    /// Lets time pass with no arrival, and no end but that each task that is told to stop does so at
    /// once. `see` gets every event after its step, and may end the run there.
    pub fn run_ahead(
        &mut self,
        until: Time,
        mut see: impl FnMut(&Event) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let partitions = 0..self.actors.round_requests().count();
        let mut leaving: Vec<_> = partitions
            .flat_map(|partition| self.actors.ask(partition, |state, _| state.leaving()))
            .map(|task| end_of(&task))
            .collect();
        loop {
            self.step();
            for event in self.take_events() {
                if let Event::Decision(Decision { kind, .. }) = &event
                    && let DecisionKind::Stopping { allocation, .. } = kind
                {
                    leaving.push(end_of(allocation));
                }
                see(&event)?;
            }
            if self.has_work() {
                continue;
            }
            leaving.retain(|end| self.registry.live_app(&end.app).is_some());
            if !leaving.is_empty() {
                let ends = Command::Report(std::mem::take(&mut leaving));
                self.execute(ends).expect("the apps are live, and have these tasks");
            } else if let Some(alarm) = self.next_alarm().filter(|&alarm| alarm <= until) {
                self.advance(alarm);
            } else {
                self.advance(until);
                return ControlFlow::Continue(());
            }
        }
    }

    pub fn queue_usage(&self) -> Vec<PartitionUsage> {
        let of = |partition| {
            let named = |(id, usage)| (self.registry.queue_path(partition, id).clone(), usage);
            let queue_usage = self.actors.queue_usage(partition).into_iter();
            let mut queues: Vec<_> =
                queue_usage.filter(|(_, own)| own.apps > 0).map(named).collect();
            queues.sort_unstable_by(|a: &(QueuePath, QueueUsage), b| a.0.cmp(&b.0));
            PartitionUsage {
                name: Arc::clone(self.registry.partition_name(partition)),
                capacity: self.actors.ask(partition, |state, _| state.capacity()),
                queues,
            }
        };
        (0..self.actors.round_requests().count()).map(of).collect()
    }
}

fn end_of(task: &Allocation) -> TaskEnd {
    TaskEnd {
        app: Arc::clone(task.app.name()),
        task: task.task,
        placement: None,
        outcome: Outcome::Failed,
        exit_code: None,
        observed: None,
    }
}
