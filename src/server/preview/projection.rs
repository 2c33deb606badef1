//! What happens in one copy of the scheduler.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    App, Cause, Decision, DecisionKind, Event, QueuePath, QueueUsage, ResourceId, Resources, Time,
};
use allotter_actors::policy::queue_order::Capacity;
use allotter_actors::{Engine, PartitionUsage};

use super::{Refused, STARTS_MAX};
use crate::spec::{Catalog, wording};
use crate::wire::preview::{Fate, Holding};

/// A partition's name and a path.
type QueueKey = (Arc<str>, QueuePath);

#[derive(Default)]
pub(super) struct Projection {
    /// The apps that anything happened to, by name.
    pub apps: HashMap<Arc<str>, (Arc<App>, Fate)>,
    starts: u64,
    pub accepted: HashMap<Arc<str>, Arc<App>>,
    /// Each queue's usage at the end, including the queues below it, and its partition's capacity.
    pub queues: BTreeMap<QueueKey, (QueueUsage, Resources)>,
}

impl Projection {
    /// The scheduler as it stands, with no time played.
    pub fn current(engine: &Engine) -> Self {
        Self::default().ending_in(engine)
    }

    pub fn run(engine: &mut Engine, ahead: Duration) -> Result<Self, Refused> {
        let (mut projection, start) = (Self::default(), engine.now());
        let run = engine.run_ahead(start + ahead, |event| {
            match event {
                Event::Decision(decision) => projection.note(decision, start),
                Event::AppAccepted(app) => {
                    projection.accepted.insert(app.name().clone(), app.clone());
                }
                _ => {}
            }
            if projection.starts > STARTS_MAX {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        if run.is_break() { Err(Refused::TooManyStarts) } else { Ok(projection.ending_in(engine)) }
    }

    fn note(&mut self, Decision { at, kind, .. }: &Decision, start: Time) {
        let after = at.since(start).as_secs_f64();
        match kind {
            DecisionKind::Placed(task) => {
                self.starts += 1;
                let fate = self.fate_mut(&task.app);
                fate.started += 1;
                fate.first_start.get_or_insert(after);
            }
            DecisionKind::Promoted(task) => self.fate_mut(&task.app).promoted += 1,
            DecisionKind::Stopping { allocation, eviction: Some(eviction), .. } => {
                let fate = self.fate_mut(&allocation.app);
                fate.evicted += 1;
                fate.first_eviction.get_or_insert(after);
                fate.eviction_reason.get_or_insert_with(|| wording::eviction(eviction));
            }
            DecisionKind::Stopping { allocation, cause: Cause::TimeLimit, .. } => {
                self.fate_mut(&allocation.app).timed_out += 1;
            }
            _ => {}
        }
    }

    fn fate_mut(&mut self, app: &Arc<App>) -> &mut Fate {
        let entry = self.apps.entry(app.name().clone());
        &mut entry.or_insert_with(|| (app.clone(), Fate::default())).1
    }

    fn ending_in(mut self, engine: &Engine) -> Self {
        for PartitionUsage { name, capacity, queues } in engine.queue_usage() {
            for (leaf, own) in queues {
                for queue in leaf.ancestors().chain([leaf.clone()]) {
                    let entry = self.queues.entry((name.clone(), queue));
                    entry.or_insert_with(|| (QueueUsage::default(), capacity)).0.add(&own);
                }
            }
        }
        self
    }

    pub fn fate_of(&self, app: &str) -> Fate {
        self.apps.get(app).map(|(_, fate)| fate.clone()).unwrap_or_default()
    }

    pub fn total(&self) -> Fate {
        self.apps.values().fold(Fate::default(), |total, (_, fate)| total.plus(fate))
    }

    pub fn holding(&self, queue: &QueueKey, catalog: &Catalog) -> Holding {
        let Some((usage, capacity)) = self.queues.get(queue) else { return Holding::default() };
        let share = Capacity::new(*capacity).dominant_share(&usage.used, &Resources::ZERO, 1.0);
        Holding {
            share: share.value(),
            requested: catalog.amounts(&usage.used.with(ResourceId::SLOTS, 0)),
            running: usage.running,
            waiting: usage.waiting,
        }
    }
}
