//! What really happened, as the events that the scheduler gave then.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{
    AcceptedGroup, Allocation, App, AppId, AttemptCounts, Cause, Condition, DEVICES_PER_NODE_MAX,
    Decision, DecisionKind, Demand, DependencyState, Devices, Disposition, Event, Node, NodeId,
    NodeRequest, NodeResources, QueueId, QueuePath, ResourceId, ResourceSet, Resources, Seq, Shape,
    ShapeId, TaskGroup, TaskId, TaskOutcome, UNLIMITED, Usage, WHOLE_DEVICE,
};

use super::{Resolved, rows};
use crate::simulate::plan::Fact;
use crate::wire::workload::{DependencyRow, RunRow, SuspensionRow};

/// The cases are in the order in which they happen within an instant. The numbers are positions in
/// the workload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    NodeChanged(usize),
    Submitted(usize),
    TasksAdded { app: usize, group: usize },
    Dependency { app: usize, position: u32 },
    Suspension { app: usize, change: usize },
    Closed(usize),
    Run { id: u64, stage: Stage, app: usize, run: usize },
    Cancelled(usize),
    Ended(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Placed,
    Promoted,
    Stopping,
    Released,
}

/// All that happened before `until`, in order.
pub fn before(until: u64, resolved: &Resolved) -> Vec<Fact> {
    let mut writer =
        EventWriter { devices: devices_at(until, resolved), until, ..EventWriter::new(resolved) };
    let mut entries = entries(resolved);
    entries.retain(|&(at, _)| at < until);
    entries.sort_unstable();
    entries.into_iter().filter_map(|(at, entry)| writer.write(at, entry)).collect()
}

fn entries(resolved: &Resolved) -> Vec<(u64, Entry)> {
    let changes = resolved.workload.nodes.iter().enumerate();
    let mut all: Vec<_> = changes.map(|(node, row)| (row.at, Entry::NodeChanged(node))).collect();
    let mut add = |at: Option<u64>, entry| all.extend(at.map(|at| (at, entry)));
    for (app, row) in resolved.workload.apps.iter().enumerate() {
        add(Some(row.submitted_at), Entry::Submitted(app));
        for (group, row) in row.task_groups.iter().enumerate() {
            add(row.added_at, Entry::TasksAdded { app, group });
        }
        for position in 0..row.after.len() as u32 {
            add(Some(row.submitted_at), Entry::Dependency { app, position });
        }
        for (change, row) in row.suspensions.iter().enumerate() {
            add(Some(row.at), Entry::Suspension { app, change });
        }
        add(row.closed_at, Entry::Closed(app));
        for (run, row) in row.runs.iter().enumerate() {
            let at = |stage| Entry::Run { id: row.id, stage, app, run };
            add(Some(row.started_at), at(Stage::Placed));
            add(row.promoted_at, at(Stage::Promoted));
            add(row.stopping_at, at(Stage::Stopping));
            add(row.ended_at, at(Stage::Released));
        }
        add(rows::cancelled_at(row), Entry::Cancelled(app));
        add(row.ended_at, Entry::Ended(app));
    }
    all
}

/// The history does not say which devices a run had, so those of the runs that go on at `at` are
/// packed anew, the largest first.
fn devices_at(at: u64, resolved: &Resolved) -> HashMap<u64, Devices> {
    let kinds = resolved.device_kinds;
    let mut runs = Vec::new();
    for (row, resolved_app) in resolved.workload.apps.iter().zip(&resolved.apps) {
        let goes_on =
            |run: &&RunRow| run.started_at < at && run.ended_at.is_none_or(|end| end >= at);
        for run in row.runs.iter().filter(goes_on) {
            let Some(group) = resolved_app.group_of(run.task) else { continue };
            let devices =
                kinds.iter().map(|kind| (kind, resolved_app.groups[group].1.resources[kind]));
            runs.push((run, Demand::new(devices.collect(), kinds)));
        }
    }
    runs.sort_by_key(|(_, demand)| {
        Reverse(demand.amounts().map(|(_, amount)| amount).sum::<i64>())
    });
    let ample = kinds.iter().map(|kind| (kind, DEVICES_PER_NODE_MAX as i64 * WHOLE_DEVICE));
    let ample = Resources::from_iter(ample).with(ResourceId::SLOTS, UNLIMITED);
    let mut nodes = HashMap::new();
    let pack = |(run, demand): &(&RunRow, Demand)| {
        let node =
            nodes.entry(run.node.clone()).or_insert_with(|| NodeResources::new(ample, kinds));
        let devices = node.fit(demand).unwrap_or_default();
        node.take(demand, &devices);
        (run.id, devices)
    };
    runs.iter().filter(|(_, demand)| !demand.devices().is_empty()).map(pack).collect()
}

struct EventWriter<'a> {
    resolved: &'a Resolved<'a>,
    /// When the facts end.
    until: u64,
    devices: HashMap<u64, Devices>,
    nodes: HashMap<Arc<str>, Arc<Node>>,
    capacities: HashMap<Arc<str>, Resources>,
    apps: HashMap<usize, LiveApp>,
    /// By the run's id, with the decision that placed it.
    running: HashMap<u64, (Arc<Allocation>, Seq)>,
    decisions: u64,
    shapes: u64,
}

struct LiveApp {
    /// The id of each task's last run, in a gang.
    last_runs: HashMap<u32, u64>,
    app: Arc<App>,
    /// One for each of its groups.
    shapes: Vec<Arc<Shape>>,
    attempts: HashMap<u32, u32>,
    /// How the attempts of each task ended that did not finish.
    ends: HashMap<u32, AttemptCounts>,
}

impl<'a> EventWriter<'a> {
    fn new(resolved: &'a Resolved) -> Self {
        let (devices, nodes, apps, running, decisions, shapes) = Default::default();
        Self {
            resolved,
            until: 0,
            devices,
            nodes,
            capacities: HashMap::new(),
            apps,
            running,
            decisions,
            shapes,
        }
    }

    /// `None` where the history is not whole, as when old runs have been deleted.
    fn write(&mut self, at: u64, entry: Entry) -> Option<Fact> {
        let (at, resolved) = (rows::time(at), self.resolved);
        let event = match entry {
            Entry::NodeChanged(change) => self.change_node(change)?,
            Entry::Submitted(app) => {
                let arrival = Some(resolved.apps[app].arrival.clone());
                return Some(Fact { at, event: self.accept(app), arrival });
            }
            Entry::TasksAdded { app, group } => {
                let (first, TaskGroup { count, launch, constraints, .. }) =
                    resolved.apps[app].groups[group].clone();
                let shape = self.apps.get(&app)?.shapes[group].clone();
                let group =
                    AcceptedGroup { tasks: first..first + count, shape, launch, constraints };
                Event::TasksAdded { app: self.apps.get(&app)?.app.clone(), at, group }
            }
            Entry::Dependency { app, position } => {
                let state = self.dependency(resolved.workload.apps[app].after[position as usize]);
                Event::Dependency { app: self.apps.get(&app)?.app.clone(), at, position, state }
            }
            Entry::Suspension { app, change } => {
                let SuspensionRow { suspended, .. } =
                    resolved.workload.apps[app].suspensions[change];
                Event::AppSuspended { app: self.apps.get(&app)?.app.clone(), at, suspended }
            }
            Entry::Closed(app) => Event::AppClosed(self.apps.get(&app)?.app.clone()),
            Entry::Run { stage, app, run, .. } => {
                let kind = self.decide(stage, app, &resolved.workload.apps[app].runs[run])?;
                self.decisions += 1;
                Event::Decision(Decision { seq: Seq(self.decisions), at, kind })
            }
            Entry::Cancelled(app) => Event::AppCancelled(self.apps.get(&app)?.app.clone()),
            Entry::Ended(app) => {
                let outcome = rows::outcome(&resolved.workload.apps[app])?;
                Event::AppEnded { app: self.apps.remove(&app)?.app, at, outcome }
            }
        };
        Some(Fact { at, event, arrival: None })
    }

    /// Where it stands when the facts end. One that is broken by then has cancelled its app.
    fn dependency(&self, DependencyRow { app, on }: DependencyRow) -> DependencyState {
        let other = &self.resolved.workload.apps[app];
        let has_started = other.runs.first().is_some_and(|run| run.started_at < self.until);
        let outcome = rows::outcome(other).filter(|_| other.ended_at < Some(self.until));
        Condition::from(on).state(AppId(app as u64), has_started, outcome)
    }

    fn change_node(&mut self, change: usize) -> Option<Event> {
        let Some((request, availability)) = &self.resolved.nodes[change] else {
            return self
                .nodes
                .remove(&self.resolved.workload.nodes[change].name)
                .map(Event::NodeRemoved);
        };
        let NodeRequest { name, partition, capacity, labels, runs_commands, overcommit } =
            request.clone();
        let node = Node { id: NodeId(0), runs_commands, overcommit, name, partition, labels };
        let node = Arc::new(node);
        self.nodes.insert(node.name.clone(), node.clone());
        self.capacities.insert(node.name.clone(), capacity);
        Some(Event::NodeChanged {
            node,
            capacity: Box::new(capacity),
            availability: availability.clone(),
        })
    }

    fn accept(&mut self, position: usize) -> Event {
        let (row, resolved_app) =
            (&self.resolved.workload.apps[position], &self.resolved.apps[position]);
        let app = Arc::new(App {
            id: AppId(position as u64),
            number: AppId(position as u64).number(),
            request: resolved_app.request.clone(),
            queue: QueuePath::new(&row.queue),
            queue_id: QueueId::ROOT,
            submitted_at: rows::time(row.submitted_at),
        });
        let next_shape = |(_, group): &(u32, TaskGroup)| {
            self.shapes += 1;
            Arc::new(shape(ShapeId(self.shapes), group, self.resolved.device_kinds))
        };
        let shapes = resolved_app.groups.iter().map(next_shape).collect();
        let last_runs =
            row.runs.iter().filter(|_| row.gang).map(|run| (run.task, run.id)).collect();
        let (attempts, ends) = Default::default();
        self.apps.insert(position, LiveApp { last_runs, app: app.clone(), shapes, attempts, ends });
        Event::AppAccepted(app)
    }

    fn decide(&mut self, stage: Stage, app: usize, run: &RunRow) -> Option<DecisionKind> {
        // A run that is still stopping has no cause yet.
        let cause = rows::cause(run).unwrap_or_else(|| {
            let is_cancelled = self.resolved.workload.apps[app].cancelled_at.is_some();
            if is_cancelled { Cause::Cancelled } else { Cause::Evicted }
        });
        Some(match stage {
            Stage::Placed => DecisionKind::Placed(self.place(app, run)?),
            Stage::Promoted => {
                let (allocation, _) = self.running.get_mut(&run.id)?;
                *allocation = Arc::new(Allocation { loan: None, ..Allocation::clone(allocation) });
                DecisionKind::Promoted(allocation.clone())
            }
            Stage::Stopping => {
                let (allocation, placement) = self.running.get(&run.id)?.clone();
                DecisionKind::Stopping { allocation, placement, cause, eviction: None }
            }
            Stage::Released => {
                let (allocation, placement) = self.running.remove(&run.id)?;
                let incident = rows::incident(run);
                let disposition = match cause {
                    Cause::Finished => Disposition::Ended(TaskOutcome::Finished),
                    Cause::Cancelled => Disposition::Ended(TaskOutcome::Cancelled),
                    Cause::Requeued => Disposition::Requeued,
                    Cause::Failed | Cause::TimeLimit | Cause::Evicted | Cause::NodeLost => {
                        let ends = self.apps.get_mut(&app)?.ends.entry(run.task).or_default();
                        *ends = ends.plus(AttemptCounts::of(cause, incident));
                        if allocation.app.request.retry.is_used_up(*ends) {
                            Disposition::Ended(TaskOutcome::Failed)
                        } else {
                            Disposition::Requeued
                        }
                    }
                };
                // A requeue of its gang may have undone the end.
                let last = self.apps.get(&app)?.last_runs.get(&run.task);
                let runs_again = last.is_some_and(|&last| last != run.id);
                let disposition = if runs_again { Disposition::Requeued } else { disposition };
                let (exit_code, observed, eviction) = Default::default();
                DecisionKind::Released {
                    allocation,
                    placement,
                    cause,
                    disposition,
                    exit_code,
                    observed,
                    incident,
                    eviction,
                }
            }
        })
    }

    fn place(&mut self, app: usize, run: &RunRow) -> Option<Arc<Allocation>> {
        let (live, resolved_app) = (self.apps.get_mut(&app)?, &self.resolved.apps[app]);
        let mut shape = live.shapes[resolved_app.group_of(run.task)?].clone();
        let mut devices = self.devices.remove(&run.id).unwrap_or_default();
        if let Some(capacity) =
            self.capacities.get(&*run.node).filter(|_| resolved_app.request.exclusive)
        {
            let kinds = self.resolved.device_kinds;
            shape = shape.on_whole_node(capacity, kinds);
            devices = NodeResources::new(*capacity, kinds)
                .choose_devices(&shape.demand)
                .unwrap_or_default();
        }
        let node = self.nodes.get(&*run.node).cloned().unwrap_or_else(|| {
            let (name, partition) =
                (run.node.as_str().into(), resolved_app.request.partition.clone());
            let (runs_commands, overcommit, labels) = Default::default();
            Arc::new(Node { id: NodeId(0), runs_commands, overcommit, name, partition, labels })
        });
        let allocation = Arc::new(Allocation {
            app: live.app.clone(),
            task: TaskId(run.task),
            attempt: *live.attempts.entry(run.task).and_modify(|count| *count += 1).or_insert(1),
            loan: run.opportunistic.then(|| Box::new(Usage::of(shape.demand.resources()))),
            shape,
            node,
            devices,
            locality: None,
        });
        self.running.insert(run.id, (allocation.clone(), Seq(self.decisions + 1)));
        Some(allocation)
    }
}

/// As much of a shape as a reader of events looks at.
fn shape(id: ShapeId, group: &TaskGroup, device_kinds: ResourceSet) -> Shape {
    Shape {
        has_command: group.launch.is_some(),
        preemptible: group.preemptible,
        opportunistic: group.opportunistic,
        id,
        demand: Demand::new(group.resources, device_kinds),
        program: None,
        require: None,
        affinity_terms: None,
        preferring: None,
        with_soft_rules: Box::default(),
        replica_set: None,
        compact: None,
        fallbacks: None,
        asked: None,
        external_limit: None,
    }
}
