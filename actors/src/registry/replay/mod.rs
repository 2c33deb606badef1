//! Brings the registry to where stored records leave it, and replays them as events.

mod handover;
mod history;

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use self::handover::Handover;
use self::history::History;
use super::apps::Slot;
use super::shapes::GroupContext;
use super::{PartitionNumber, Registry};
use crate::model::{
    Allocation, App, AppId, AppTerms, AttemptCounts, Availability, Decision, DecisionKind, Event,
    Fault, LastRun, LimitName, ManagedTasks, Node, NodeRequest, PartitionConfig, QueueConfig,
    QueuePath, Reading, Seq, TaskId, Time,
};
use crate::policy::run_length::RunLengths;
use crate::queue::QueueHierarchy;
use crate::recovery::{Placement, Record, RecoveryError};

type Replayed = Result<(), RecoveryError>;

pub(crate) struct Replay<'a> {
    registry: &'a mut Registry,
    slots: FxHashMap<AppId, Slot>,
    /// One for each app that has not ended.
    histories: FxHashMap<AppId, History>,
    lengths: HashMap<(PartitionNumber, QueuePath), RunLengths>,
    former_queues: HashMap<(Arc<str>, QueuePath), Arc<QueueConfig>>,
    /// By partition, the last of each meter.
    readings: HashMap<Arc<str>, HashMap<Option<Arc<LimitName>>, Reading>>,
    /// Stand-ins for nodes that have left, whose own records are gone.
    removed_nodes: HashMap<Arc<str>, Arc<Node>>,
    last: Seq,
    latest: Time,
}

fn contradiction(what: impl std::fmt::Debug) -> RecoveryError {
    RecoveryError::Contradiction(format!("{what:?}"))
}

impl<'a> Replay<'a> {
    pub fn new(registry: &'a mut Registry) -> Self {
        let (slots, histories, lengths, former_queues, removed_nodes, last, latest) =
            Default::default();
        let readings = HashMap::new();
        Self {
            registry,
            slots,
            histories,
            lengths,
            former_queues,
            readings,
            removed_nodes,
            last,
            latest,
        }
    }

    pub fn take(&mut self, record: Record) -> Replayed {
        match record {
            Record::Node { node, availability } => {
                self.node(*node, availability).map_err(contradiction)?
            }
            Record::NodeRemoved(name) => {
                self.registry.remove_node_without_actor(&name).map_err(contradiction)?
            }
            Record::Queue { partition, config } => {
                self.former_queues.insert((partition, config.path.clone()), config);
            }
            Record::QueueRemoved { partition, queue } => {
                drop(self.former_queues.remove(&(partition, queue)))
            }
            Record::Meter { partition, reading } => {
                self.latest = self.latest.max(reading.at);
                self.readings.entry(partition).or_default().insert(reading.name.clone(), reading);
            }
            Record::App(app) => self.app(&app)?,
            Record::Tasks { app, at, group } => {
                let slot = self.live(app)?;
                let app = Arc::clone(&self.registry.apps[slot].app);
                let context = GroupContext { app: &app.request, leaf: &app.queue, position: None };
                let shape = self.registry.shapes.of(&group, context);

                self.history(app.id)?.add_tasks(group.count, at);
                self.registry.extend(slot, (&group, group.count), shape, at);
            }
            Record::Closed(app) => {
                self.history(app)?.life.close();
                self.registry.close(&self.name(app)?).map_err(contradiction)?;
            }
            Record::Cancelled(app) => {
                self.history(app)?.life.cancel();
                self.registry
                    .cancel(&self.name(app)?, ManagedTasks::AwaitReport)
                    .map_err(contradiction)?;
            }
            Record::Suspended { app, at, suspended } => {
                self.history(app)?.eligibility_changed_at = Some(at);
                self.registry.suspend_app(self.live(app)?, suspended, at);
            }
            Record::Dependency { app, at, position, state } => {
                self.history(app)?.eligibility_changed_at = Some(at);
                let slot = self.live(app)?;
                if position as usize >= self.registry.apps[slot].app.request.after.len() {
                    return Err(contradiction(("no such dependency", app, position)));
                }
                self.registry.set_dependency(slot, position, state, at);
            }
            Record::TaskCancelled { app, task } => self.task_cancelled(app, task)?,
            Record::TaskRequeued { app, task, at } => self.task_requeued(app, task, at)?,
            Record::Updated { app, terms } => self.updated(app, &terms)?,
            Record::Rerun { app, earlier, tasks } => {
                self.history(app)?.inherit(Arc::clone(&tasks));
                let app = Arc::clone(&self.registry.apps[self.live(app)?].app);
                self.emit(Event::AppRerun { app, earlier, tasks });
            }
            Record::Ended { app, at, outcome } => {
                let entry = &self.registry.apps[self.live(app)?];
                let (app, partition) = (Arc::clone(&entry.app), entry.partition);
                let history = self.histories.remove(&app.id).expect("the app is live");
                if let Some(length) = history.end(at, outcome)? {
                    let lengths = self.lengths.entry((partition, app.queue.clone())).or_default();
                    lengths.record(&app.request.owner.user, app.id, length, app.request.time_limit);
                }
                self.emit(Event::AppEnded { app: Arc::clone(&app), at, outcome });
                self.registry.app_ended(&app, outcome);
            }
            Record::Forgotten(app) => {
                let forgotten =
                    self.slots.remove(&app).and_then(|slot| self.registry.apps.forget(slot));
                let forgotten =
                    forgotten.ok_or_else(|| contradiction(("forgotten before its end", app)))?;
                self.emit(Event::AppForgotten(forgotten));
            }
            Record::Placed(placement) => self.placed(placement)?,
            Record::Stopping { seq, at, app, task, cause, eviction } => {
                self.stop_or_release(app, seq, at, |history| history.stop(task, cause, eviction))?;
            }
            Record::Promoted { seq, at, app, task } => {
                let kind = self.history(app)?.promote(task)?;
                self.decide(seq, at, kind);
            }
            Record::Released { seq, at, app, task, cause, exit_code, observed, incident } => {
                self.stop_or_release(app, seq, at, |history| {
                    history.release(task, at, cause, exit_code, observed, incident)
                })?;
            }
            Record::EarlierAttempts { app, task, at, attempts, ends } => {
                self.history(app)?.skip_attempts(task, attempts, ends, at);
                let AttemptCounts { evicted, failed, requeued, .. } = ends;
                self.emit(Event::EarlierAttempts { app, attempts, evicted, failed, requeued });
            }
            Record::Counters { decisions, apps } => {
                self.registry.apps.count_at_least(apps);
                self.skip_to(decisions);
            }
            Record::Clock(_) => {}
        }
        Ok(())
    }

    fn emit(&mut self, event: Event) {
        self.registry.staged.events.push(event);
    }

    fn skip_to(&mut self, seq: Seq) {
        if self.last < seq {
            self.last = seq;
            self.emit(Event::DecisionsSkipped(seq));
        }
    }

    fn decide(&mut self, seq: Seq, at: Time, kind: DecisionKind) {
        self.skip_to(Seq(seq.0.saturating_sub(1)));
        (self.last, self.latest) = (seq, self.latest.max(at));
        self.emit(Event::Decision(Decision { seq, at, kind }));
    }

    /// Replays a stop or a release, either of which may make a gang fail.
    fn stop_or_release(
        &mut self,
        app: AppId,
        seq: Seq,
        at: Time,
        replay: impl FnOnce(&mut History) -> Result<DecisionKind, RecoveryError>,
    ) -> Replayed {
        let history = self.history(app)?;
        let was_failing = history.life.is_failing();
        let kind = replay(history)?;
        self.decide(seq, at, kind);
        self.announce_failing(app, was_failing)
    }

    fn task_requeued(&mut self, id: AppId, task: TaskId, at: Time) -> Replayed {
        let app = Arc::clone(&self.registry.apps[self.live(id)?].app);
        let history = self.history(id)?;
        let was_failing = history.life.is_failing();
        // A gang's task waits already, if the failure that dropped it has been condensed away.
        if let Some(LastRun { disposition: was, incident, .. }) = history.requeue_ended(task, at) {
            self.emit(Event::TaskRequeued { app, task, at, was, incident });
        }
        self.announce_failing(id, was_failing)
    }

    /// Tells of a gang that has just failed, or that a requeue has saved.
    fn announce_failing(&mut self, id: AppId, was_failing: bool) -> Replayed {
        if self.history(id)?.life.is_failing() == was_failing {
            return Ok(());
        }
        let app = Arc::clone(&self.registry.apps[self.live(id)?].app);
        if was_failing {
            self.history(id)?.end_delays();
            self.emit(Event::AppNoLongerFailing(app));
        } else {
            self.emit(Event::AppFailing(app));
        }
        Ok(())
    }

    fn history(&mut self, app: AppId) -> Result<&mut History, RecoveryError> {
        self.histories.get_mut(&app).ok_or_else(|| contradiction(("not a live app", app)))
    }

    fn live(&self, app: AppId) -> Result<Slot, RecoveryError> {
        let slot = self.slots.get(&app).filter(|_| self.histories.contains_key(&app));
        slot.copied().ok_or_else(|| contradiction(("not a live app", app)))
    }

    fn name(&self, app: AppId) -> Result<Arc<str>, RecoveryError> {
        Ok(Arc::clone(self.registry.apps[self.live(app)?].app.name()))
    }

    /// One that the configuration leaves out is set up idle, as after a reload.
    fn partition(&mut self, name: &Arc<str>) -> PartitionNumber {
        let Registry { partitions, staged, .. } = self.registry;
        partitions.iter().position(|queues| queues.partition() == name).unwrap_or_else(|| {
            let config = PartitionConfig::new(name, Vec::new());
            let mut queues = QueueHierarchy::new(Arc::clone(name));
            queues.configure(&config);
            staged.queue_changes(partitions.len(), &mut queues);
            staged.new_partitions.push(config);
            partitions.push(queues);
            partitions.len() - 1
        })
    }

    fn node(&mut self, request: NodeRequest, availability: Arc<Availability>) -> Result<(), Fault> {
        let name = Arc::clone(&request.name);
        if self.registry.nodes.named(&name).is_some() {
            self.registry.resize_node(&name, request.capacity)?;
        } else {
            let partition = self.partition(&request.partition);
            self.registry.add_node(request, partition);
        }
        self.registry.set_availability(&name, availability)
    }

    fn app(&mut self, stored: &App) -> Replayed {
        let App { id, request, queue, submitted_at, .. } = stored;
        if self.registry.live_app(&request.name).is_some() || self.slots.contains_key(id) {
            return Err(contradiction(("accepted twice", &request.name)));
        }
        let partition = self.partition(&request.partition);
        let Registry { partitions, shapes, staged, .. } = self.registry;
        let queue_id = partitions[partition].restore(queue);
        staged.queue_changes(partition, &mut partitions[partition]);
        let shape = |(position, group)| {
            shapes.of(group, GroupContext { app: request, leaf: queue, position: Some(position) })
        };
        let shapes = request.groups.iter().enumerate().map(shape).collect();
        let app = App { request: request.clone(), queue: queue.clone(), queue_id, ..*stored };
        self.slots.insert(*id, self.registry.enter(app, partition, shapes));
        let lengths = self.lengths.entry((partition, queue.clone())).or_default();
        let predicted = lengths.predict(&request.owner.user, request.time_limit);
        self.histories.insert(*id, History::new(stored, predicted));
        self.latest = self.latest.max(*submitted_at);
        Ok(())
    }

    fn task_cancelled(&mut self, id: AppId, task: TaskId) -> Replayed {
        let app = Arc::clone(&self.registry.apps[self.live(id)?].app);
        let history = self.history(id)?;
        let was_failing = history.life.is_failing();
        let waited = history.cancel_task(task);
        self.emit(Event::TaskCancelled { app: Arc::clone(&app), task });
        if waited {
            self.emit(Event::TaskDropped { app, task });
        }
        self.announce_failing(id, was_failing)
    }

    fn updated(&mut self, id: AppId, terms: &AppTerms) -> Replayed {
        let slot = self.live(id)?;
        let entry = &self.registry.apps[slot];
        let (partition, app) = (entry.partition, Arc::clone(&entry.app));
        let queues = &mut self.registry.partitions[partition];
        let moves_to = (terms.queue != app.queue).then(|| queues.restore(&terms.queue));
        self.registry.set_terms(slot, terms, moves_to);
        let lengths = self.lengths.entry((partition, terms.queue.clone())).or_default();
        let predicted = lengths.predict(&app.request.owner.user, terms.time_limit);
        self.history(id)?.predicted = predicted;
        Ok(())
    }

    fn placed(
        &mut self,
        Placement { seq, at, app, task, node, devices, locality, loan, whole_node }: Placement,
    ) -> Replayed {
        let attempt = self.history(app)?.next_attempt(task);
        let slot = self.live(app)?;
        self.registry.apps[slot].has_started = true;
        let entry = &self.registry.apps[slot];
        let group =
            entry.group_of(task).ok_or_else(|| contradiction(("no such task", app, task)))?;
        let node = self.registry.nodes.named(&node).unwrap_or_else(|| {
            self.removed_nodes.entry(node).or_insert_with_key(|name| {
                let partition = Arc::clone(&entry.app.request.partition);
                Arc::new(Node::stand_in(Arc::clone(name), partition, group.shape.has_command))
            })
        });
        let shape = match whole_node {
            Some(capacity) => {
                group.shape.on_whole_node(&capacity, self.registry.shapes.device_kinds)
            }
            None => Arc::clone(&group.shape),
        };
        let node = Arc::clone(node);
        let allocation = Arc::new(Allocation {
            app: Arc::clone(&entry.app),
            task,
            attempt,
            node,
            shape,
            devices,
            locality,
            loan: loan.map(Box::new),
        });
        self.history(app)?.start(Arc::clone(&allocation), seq, at)?;
        self.decide(seq, at, DecisionKind::Placed(allocation));
        Ok(())
    }
}
