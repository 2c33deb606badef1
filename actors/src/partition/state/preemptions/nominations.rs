//! The requests whose nodes are booked until their victims have left, filed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::model::{App, AppId, NodeId, NominatedTask, TaskId, Time};
use crate::partition::state::accounting::{AccountId, Accounting, QuotaAccount};
use crate::partition::state::nodes::{Assignment, Assignments};
use crate::partition::state::pending::Request;
use crate::partition::state::rounded::Rounded;
use crate::partition::state::summary_tree::{Summary, SummaryTree, Walk};

/// A victim's devices are withheld after it has left, until its cluster has released them. A request that gave up
/// its nomination then would evict again. It waits this long after the last change, since they may never be released.
const WITHHELD_WAIT_MAX: Duration = Duration::from_secs(60);

/// A request that has been charged for, and starts on these nodes once its victims have left.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Nomination {
    pub request: Request,
    pub assignments: Assignments,
    /// It takes no more than the placeholder that it replaces, under a maximum that has been passed already.
    pub ignores_quota: bool,
}

impl Nomination {
    pub fn new(request: Request, assignments: Assignments) -> Self {
        Self { request, assignments, ignores_quota: false }
    }

    pub fn accounts<'a>(
        &self,
        accounting: &'a Accounting,
    ) -> impl Iterator<Item = (AccountId, &'a QuotaAccount)> {
        accounting.accounts().of(accounting.app(self.request.app.id).chain)
    }

    pub(in crate::partition::state) fn tasks(&self) -> impl Iterator<Item = NominatedTask> {
        let Request { app, ask, task, .. } = &self.request;
        let tasks = ask.core_tasks().map(|(task, _)| task).chain([*task]);
        tasks.zip(&self.assignments).map(|(task, assignment)| NominatedTask {
            app: Arc::clone(app.name()),
            task,
            node: Arc::clone(&assignment.node.name),
        })
    }
}

/// An older nomination has a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partition) struct NominationId(u64);

impl NominationId {
    const FIRST: Self = Self(0);
    const LAST: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Debug)]
struct Entry {
    nomination: Nomination,
    /// Each once.
    nodes: Vec<NodeId>,
    /// The position of the node on which it was last found to lack resources.
    lacking: usize,
    is_movable: bool,
}

/// The least that some nominations need of other nodes.
#[derive(Clone, Copy, Debug)]
struct LeastNeed {
    task: Rounded,
    tasks: u32,
    newest: NominationId,
}

impl Summary for LeastNeed {
    fn merge(&mut self, other: &Self) {
        self.task.lower_to(&other.task);
        self.tasks = self.tasks.min(other.tasks);
        self.newest = self.newest.max(other.newest);
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Nominations {
    entries: BTreeMap<NominationId, Entry>,
    next: NominationId,
    by_task: BTreeSet<(AppId, TaskId, NominationId)>,
    /// With the position of the assignment.
    by_node: BTreeSet<(NodeId, NominationId, usize)>,
    with_affinity_terms: BTreeSet<NominationId>,
    needing_partners: BTreeSet<NominationId>,
    /// Those that the next round must check.
    due: BTreeSet<NominationId>,
    /// Those that have their quota, and so may start on any nodes that free.
    movable: SummaryTree<NominationId, LeastNeed>,
    /// The movable ones that nodes which were free already may suit.
    untried: BTreeSet<NominationId>,
    /// The nodes that have gained resources since the movable ones were tried.
    freed: FxHashSet<NodeId>,
    /// The nominations that await withheld devices, each with how many, and until when it waits.
    awaiting_devices: BTreeMap<NominationId, (u32, Time)>,
}

impl Nominations {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NominationId, &Nomination)> {
        self.entries.iter().map(|(&id, entry)| (id, &entry.nomination))
    }

    /// By task.
    pub fn of_app(&self, app: AppId) -> impl Iterator<Item = NominationId> {
        let all =
            (app, TaskId(0), NominationId::FIRST)..=(app, TaskId(u32::MAX), NominationId::LAST);
        self.by_task.range(all).map(|&(_, _, id)| id)
    }

    /// A gang's is known by its lowest task.
    pub fn of_task(&self, app: AppId, task: TaskId) -> Option<NominationId> {
        let all = (app, task, NominationId::FIRST)..=(app, task, NominationId::LAST);
        self.by_task.range(all).next().map(|&(_, _, id)| id)
    }

    /// The assignments of all nominations on a node.
    pub fn all_on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        let all = (node, NominationId::FIRST, 0)..=(node, NominationId::LAST, 0);
        self.by_node.range(all).map(|&(_, id, position)| &self[id].assignments[position])
    }

    /// The assignments of one nomination on a node.
    pub fn own_on(&self, id: NominationId, node: NodeId) -> impl Iterator<Item = &Assignment> {
        let own = self.by_node.range((node, id, 0)..(node, id.next(), 0));
        own.map(move |&(_, _, position)| &self[id].assignments[position])
    }

    /// Those whose tasks an affinity rule may count, oldest first.
    pub fn with_affinity_terms(&self) -> impl Iterator<Item = (NominationId, &Nomination)> {
        self.with_affinity_terms.iter().map(|&id| (id, &self[id]))
    }

    /// Those that must be near some task, which no plan may then evict.
    pub fn needing_partners(&self) -> impl Iterator<Item = &Nomination> {
        self.needing_partners.iter().map(|&id| &self[id])
    }

    pub(super) fn add(&mut self, nomination: Nomination, needs_partner: bool) -> NominationId {
        let id = self.next;
        self.next = id.next();
        let Nomination { request, assignments, .. } = &nomination;
        self.by_task.insert((request.app.id, request.task, id));
        let mut nodes: Vec<_> = assignments.iter().map(|one| one.node.id).collect();
        self.by_node.extend(nodes.iter().zip(0..).map(|(&node, position)| (node, id, position)));
        nodes.sort_unstable();
        nodes.dedup();
        if assignments.iter().any(|one| one.shape.affinity_terms.is_some()) {
            self.with_affinity_terms.insert(id);
        }
        if needs_partner {
            self.needing_partners.insert(id);
        }
        self.due.insert(id);
        self.entries.insert(id, Entry { nomination, nodes, lacking: 0, is_movable: false });
        id
    }

    pub(super) fn remove(&mut self, id: NominationId) -> Nomination {
        self.set_movable(id, false);
        let Entry { nomination, .. } = self.entries.remove(&id).expect("the nomination exists");
        self.by_task.remove(&(nomination.request.app.id, nomination.request.task, id));
        for (position, assignment) in nomination.assignments.iter().enumerate() {
            self.by_node.remove(&(assignment.node.id, id, position));
        }
        for set in [&mut self.with_affinity_terms, &mut self.needing_partners, &mut self.due] {
            set.remove(&id);
        }
        self.awaiting_devices.remove(&id);
        nomination
    }

    /// Records how many of the nomination's devices are withheld.
    pub fn note_withheld(&mut self, id: NominationId, devices: u32, now: Time) {
        if devices == 0 {
            self.awaiting_devices.remove(&id);
        } else if self.awaiting_devices.get(&id).is_none_or(|&(known, _)| known != devices) {
            self.awaiting_devices.insert(id, (devices, now + WITHHELD_WAIT_MAX));
        }
    }

    pub fn may_await_devices(&self, id: NominationId, now: Time) -> bool {
        self.awaiting_devices.get(&id).is_none_or(|&(_, until)| now < until)
    }

    /// When the first nomination stops waiting for withheld devices.
    pub fn next_device_deadline(&self) -> Time {
        self.awaiting_devices.values().map(|&(_, until)| until).min().unwrap_or(Time::NEVER)
    }

    /// Gives the request its app's new terms, and returns the request with the old ones.
    pub(in crate::partition::state) fn replace_app(
        &mut self,
        id: NominationId,
        app: &Arc<App>,
    ) -> Request {
        let entry = self.entries.get_mut(&id).expect("the nomination exists");
        let old = entry.nomination.request.clone();
        entry.nomination.request.app = Arc::clone(app);
        old
    }

    /// The node has gained resources.
    #[inline]
    pub(in crate::partition::state) fn note_freed(&mut self, node: NodeId) {
        if self.entries.is_empty() {
            return;
        }
        self.freed.insert(node);
        let mut from = NominationId::FIRST;
        while let Some(&(_, id, _)) =
            self.by_node.range((node, from, 0)..=(node, NominationId::LAST, 0)).next()
        {
            self.due.insert(id);
            from = id.next();
        }
    }

    /// Has the next round check the nomination, whether or not one of its nodes frees.
    pub fn note_due(&mut self, id: NominationId) {
        self.due.insert(id);
    }

    /// Has the nomination checked, and tried on all other nodes.
    pub fn forget_tries(&mut self, id: NominationId) {
        self.due.insert(id);
        if self.entries[&id].is_movable {
            self.untried.insert(id);
        }
    }

    /// Oldest first.
    pub fn due(&self) -> impl Iterator<Item = NominationId> {
        self.due.iter().copied()
    }

    pub fn take_due(&mut self) -> Vec<NominationId> {
        std::mem::take(&mut self.due).into_iter().collect()
    }

    /// Its nodes, from the one on which it last lacked resources. Those before that are likely to have them.
    pub fn nodes_to_check(&self, id: NominationId) -> impl Iterator<Item = NodeId> {
        let Entry { nodes, lacking, .. } = &self.entries[&id];
        nodes[*lacking..].iter().chain(&nodes[..*lacking]).copied()
    }

    pub fn note_lacking(&mut self, id: NominationId, node: NodeId) {
        let entry = self.entries.get_mut(&id).expect("the nomination exists");
        entry.lacking = entry.nodes.binary_search(&node).expect("the node is one of its own");
    }

    pub fn set_movable(&mut self, id: NominationId, is_movable: bool) {
        let entry = self.entries.get_mut(&id).expect("the nomination exists");
        if std::mem::replace(&mut entry.is_movable, is_movable) == is_movable {
            return;
        }
        if !is_movable {
            self.untried.remove(&id);
            return self.movable.replace(Some(id), None);
        }
        let (ask, mut task) = (&entry.nomination.request.ask, Rounded::INFINITE);
        for (shape, _) in &ask.kinds {
            task.lower_to(&Rounded::down(shape.demand.resources()));
        }
        self.movable.replace(None, Some((id, LeastNeed { task, tasks: ask.tasks, newest: id })));
        self.untried.insert(id);
    }

    pub fn take_freed(&mut self) -> FxHashSet<NodeId> {
        std::mem::take(&mut self.freed)
    }

    /// The oldest movable nomination from this one on that is untried, or for which `may_fit` holds. That
    /// is asked about the least task and the least number of tasks of a set of nominations.
    pub fn next_to_move(
        &mut self,
        from: NominationId,
        may_fit: impl Fn(&Rounded, u32) -> bool,
    ) -> Option<NominationId> {
        let mut next = self.untried.range(from..).next().copied();
        let wanted = |need: &LeastNeed| from <= need.newest && may_fit(&need.task, need.tasks);
        self.movable.walk(&wanted, &mut |&id, _| {
            next = Some(next.map_or(id, |untried| untried.min(id)));
            Walk::Stop
        });
        self.untried.remove(&next?);
        next
    }
}

impl Index<NominationId> for Nominations {
    type Output = Nomination;

    fn index(&self, id: NominationId) -> &Nomination {
        &self.entries[&id].nomination
    }
}
