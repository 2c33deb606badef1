//! The tasks on each node that runs commands, so that a heartbeat looks at its own node alone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, App, AppId, Cause, Config, Decision, DecisionKind, Event, Overcommit, Seq, Time,
};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::{mpsc, watch};

use super::pending_signals::{Delivery, PendingSignals};
use super::rendezvous::RendezvousTable;
use super::{Credentials, LogStore};
use crate::agent::protocol::{Heartbeat, Rendezvous, Roster, SignalOrder};

#[derive(Debug)]
pub struct Assignments {
    state: Mutex<State>,
    logs: Arc<LogStore>,
    pub(super) credentials: Credentials,
}

#[derive(Debug, Default)]
struct State {
    nodes: HashMap<Arc<str>, NodeAssignments>,
    /// The members of each gang that has a command and has not ended.
    rosters: FxHashMap<AppId, Arc<Roster>>,
    rendezvous: RendezvousTable,
    /// Each partition's overcommit settings.
    terms: HashMap<Arc<str>, Overcommit>,
}

#[derive(Debug, Default)]
struct NodeAssignments {
    /// The node's tasks, by placement. They are copied only if they change while a call reads them.
    tasks: Arc<BTreeMap<u64, Placed>>,
    signals: PendingSignals,
    /// Signalled when there may be something new to tell the node's agent.
    changed: watch::Sender<()>,
}

#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub allocation: Arc<Allocation>,
    pub since: Time,
    pub is_stopping: bool,
    pub stop_cause: Option<Cause>,
}

impl Assignments {
    pub fn new(logs: Arc<LogStore>, credentials: Credentials, config: &Config) -> Arc<Self> {
        let state = Mutex::new(State { terms: terms_of(config), ..State::default() });
        Arc::new(Self { state, logs, credentials })
    }

    /// Takes in a batch after `show` has put it in the view, and whole, so that members of a gang
    /// that are placed together know of each other.
    pub fn commit(&self, batch: Vec<Event>, show: impl FnOnce(Vec<Event>)) {
        let (mut selected, mut forgotten) = (Vec::new(), Vec::new());
        let mut with_new_warnings = FxHashSet::default();
        for event in &batch {
            match event {
                Event::AppForgotten(app) => forgotten.push(app.id),
                Event::AppRerun { app, earlier, .. } => self.logs.pass_on(*earlier, app.id),
                Event::AppUpdated(app) if app.request.warn.is_some() => {
                    with_new_warnings.insert(app.id);
                }
                event if matters(event) => selected.push(event.clone()),
                _ => {}
            }
        }
        for event in &selected {
            self.update_credentials(event);
        }
        show(batch);
        forgotten.into_iter().for_each(|app| self.logs.forget(app));
        let mut state = self.state.lock();
        let gangs: FxHashSet<_> = selected.into_iter().filter_map(|one| state.apply(one)).collect();
        state.wake_members(&gangs);
        state.wake_nodes_of(&with_new_warnings);
    }

    /// Takes in a node's addresses, and where the members of gangs on it were told to meet.
    pub(super) fn hear(&self, node: &Arc<str>, beat: &Heartbeat) {
        let state = &mut *self.state.lock();
        let Some(NodeAssignments { tasks, .. }) = state.nodes.get(node) else { return };
        if !state.rendezvous.hear(node, beat.addresses) {
            return;
        }
        for (placement, told) in &beat.rendezvous {
            let Some(member) = tasks.get(placement).filter(|one| !one.is_stopping) else {
                continue;
            };
            let gang = member.allocation.app.id;
            let first = state.rosters.get(&gang).and_then(|roster| roster.nodes.get(&0));
            if first.is_none_or(|node| *node == told.node) {
                state.rendezvous.adopt(gang, told);
            }
        }
        state.wake_members(&tasks.values().map(|task| task.allocation.app.id).collect());
    }

    /// `None` while the gang's members cannot start yet.
    pub(super) fn rendezvous(&self, gang: AppId) -> Option<Rendezvous> {
        let State { nodes, rosters, rendezvous, .. } = &mut *self.state.lock();
        let members = rosters.get(&gang)?.nodes.values();
        rendezvous.choose(gang, members.filter(|node| nodes.contains_key(*node)))
    }

    /// Before the view has the event, so that no task is seen to have ended while its token holds.
    fn update_credentials(&self, event: &Event) {
        let Event::Decision(Decision { seq, kind, .. }) = event else { return };
        match kind {
            DecisionKind::Placed(placed) if placed.shape.has_command => {
                self.credentials.begin(seq.0, &placed.app);
            }
            DecisionKind::Released { placement, .. } => self.credentials.end(placement.0),
            _ => {}
        }
    }

    pub(super) fn nodes(&self) -> Vec<Arc<str>> {
        self.state.lock().nodes.keys().cloned().collect()
    }

    pub(super) fn has_node(&self, node: &str) -> bool {
        self.state.lock().nodes.contains_key(node)
    }

    pub(super) fn changes(&self, node: &str) -> Option<watch::Receiver<()>> {
        self.state
            .lock()
            .nodes
            .get(node)
            .map(|node_assignments| node_assignments.changed.subscribe())
    }

    pub(super) fn tasks(&self, node: &str) -> Arc<BTreeMap<u64, Placed>> {
        self.state
            .lock()
            .nodes
            .get(node)
            .map(|node_assignments| node_assignments.tasks.clone())
            .unwrap_or_default()
    }

    pub(super) fn any_task(&self, node: &str, test: impl Fn(&Placed) -> bool) -> bool {
        let has_one =
            |node_assignments: &NodeAssignments| node_assignments.tasks.values().any(&test);
        self.state.lock().nodes.get(node).is_some_and(has_one)
    }

    /// Does nothing unless the node has the order's placement.
    pub(super) fn add_signal(
        &self,
        node: &str,
        order: SignalOrder,
        confirmed: mpsc::UnboundedSender<()>,
    ) {
        if let Some(node_assignments) = self.state.lock().nodes.get_mut(node)
            && node_assignments.tasks.contains_key(&order.placement)
        {
            node_assignments.signals.add(order, confirmed);
            node_assignments.changed.send_replace(());
        }
    }

    pub(super) fn unconfirmed_signals(
        &self,
        node: &str,
        delivery: impl Fn(&SignalOrder) -> Delivery,
    ) -> Vec<SignalOrder> {
        let mut state = self.state.lock();
        state.nodes.get_mut(node).map(|one| one.signals.confirm(delivery)).unwrap_or_default()
    }

    pub(super) fn terms(&self, partition: &str) -> Option<Overcommit> {
        self.state.lock().terms.get(partition).copied()
    }

    pub(super) fn roster(&self, app: AppId) -> Option<Arc<Roster>> {
        self.state.lock().rosters.get(&app).cloned()
    }
}

fn terms_of(config: &Config) -> HashMap<Arc<str>, Overcommit> {
    config.partitions.iter().map(|each| (each.name.clone(), each.overcommit)).collect()
}

/// Few events do, in a cluster that a resource manager drives.
fn matters(event: &Event) -> bool {
    match event {
        Event::Decision(Decision { kind, .. }) => allocation_of(kind)
            .is_some_and(|placed| placed.shape.has_command || placed.app.request.gang),
        Event::AppAccepted(app) | Event::AppEnded { app, .. } => app.request.gang,
        Event::NodeChanged { node, .. } | Event::NodeRemoved(node) => node.runs_commands,
        Event::Reloaded(_) => true,
        _ => false,
    }
}

fn allocation_of(kind: &DecisionKind) -> Option<&Arc<Allocation>> {
    match kind {
        DecisionKind::Placed(allocation)
        | DecisionKind::Promoted(allocation)
        | DecisionKind::Stopping { allocation, .. }
        | DecisionKind::Released { allocation, .. } => Some(allocation),
        DecisionKind::Rejected { .. } => None,
    }
}

impl State {
    /// Answers the held heartbeats of the nodes that have members of these gangs.
    fn wake_members(&self, gangs: &FxHashSet<AppId>) {
        let rosters = gangs.iter().filter_map(|app| self.rosters.get(app));
        let by_node = rosters.flat_map(|one| one.nodes.values()).filter_map(|n| self.nodes.get(n));
        by_node.for_each(|node_assignments| node_assignments.changed.send_replace(()));
    }

    /// An updated time limit moves a warning, which the task's node must hear of at once.
    fn wake_nodes_of(&self, apps: &FxHashSet<AppId>) {
        if apps.is_empty() {
            return;
        }
        for node_assignments in self.nodes.values() {
            if node_assignments.tasks.values().any(|task| apps.contains(&task.allocation.app.id)) {
                node_assignments.changed.send_replace(());
            }
        }
    }

    /// Returns the gang whose members the event changes.
    fn apply(&mut self, event: Event) -> Option<AppId> {
        match event {
            Event::AppAccepted(app) => self.rosters.extend(empty_roster(&app).map(|r| (app.id, r))),
            Event::AppEnded { app, .. } => {
                self.rosters.remove(&app.id);
                self.rendezvous.release(app.id);
            }
            Event::NodeChanged { node, .. } => {
                self.nodes.entry(node.name.clone()).or_default();
            }
            Event::NodeRemoved(node) => {
                self.nodes.remove(&node.name);
                self.rendezvous.forget_node(&node.name);
            }
            Event::Reloaded(config) => self.terms = terms_of(&config),
            Event::Decision(Decision { seq, at, kind }) => {
                let allocation = allocation_of(&kind)?;
                if let Some(node_assignments) = self.nodes.get_mut(&allocation.node.name) {
                    node_assignments.apply(seq, at, &kind);
                }
                let roster = Arc::make_mut(self.rosters.get_mut(&allocation.app.id)?);
                let starts_anew = allocation.task.0 == 0 || roster.nodes.is_empty();
                if starts_anew && matches!(kind, DecisionKind::Placed(_)) {
                    self.rendezvous.release(allocation.app.id);
                }
                if matches!(kind, DecisionKind::Placed(_) | DecisionKind::Promoted(_)) {
                    roster.nodes.insert(allocation.task.0, allocation.node.name.clone());
                } else {
                    roster.nodes.remove(&allocation.task.0)?;
                }
                roster.version = seq.0;
                return Some(allocation.app.id);
            }
            _ => {}
        }
        None
    }
}

impl NodeAssignments {
    fn apply(&mut self, seq: Seq, at: Time, kind: &DecisionKind) {
        let tasks = Arc::make_mut(&mut self.tasks);
        match kind {
            DecisionKind::Placed(allocation) if allocation.shape.has_command => {
                let allocation = allocation.clone();
                tasks.insert(
                    seq.0,
                    Placed { allocation, since: at, is_stopping: false, stop_cause: None },
                );
            }
            DecisionKind::Promoted(promoted) => {
                let mut all = tasks.values_mut().map(|placed| &mut placed.allocation);
                let run =
                    all.find(|one| (one.app.id, one.task) == (promoted.app.id, promoted.task));
                run.into_iter().for_each(|allocation| *allocation = promoted.clone());
            }
            DecisionKind::Stopping { placement, cause, .. } => {
                if let Some(task) = tasks.get_mut(&placement.0) {
                    (task.is_stopping, task.stop_cause) = (true, Some(*cause));
                }
            }
            DecisionKind::Released { placement, .. } => {
                self.signals.forget(placement.0);
                return drop(tasks.remove(&placement.0));
            }
            _ => return,
        }
        self.changed.send_replace(());
    }
}

fn empty_roster(app: &App) -> Option<Arc<Roster>> {
    let groups = || app.request.groups.iter();
    groups().any(|group| group.launch.is_some()).then(|| {
        Arc::new(Roster {
            app_id: app.id.0,
            size: groups().map(|group| group.count).sum(),
            min: groups().map(|group| group.min).sum(),
            ..Roster::default()
        })
    })
}
