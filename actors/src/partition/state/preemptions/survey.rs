//! Bounds on what eviction could free on the nodes and at what cost, in a tree over their ids. With
//! them a plan prices only the nodes that could be the cheapest, and none that could not help.
//!
//! The survey counts the tasks that any outside queue's guarantee could take: those past their
//! `min_runtime`, whose guaranteed queues are all above their guarantees in something that one lists. For the other tasks it
//! lists the nodes, under the queue that keeps outsiders from them.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::model::{NodeId, QueueId, Resources, Time};
use crate::partition::state::accounting::{Accounting, TaskChange};
use crate::partition::state::nodes::NodeCache;
use crate::partition::state::rounded::Rounded;
use crate::policy::Score;
use crate::policy::victims::Tier;

const FAN_OUT: usize = 8;

/// Up to this many nodes, a debug build compares the survey with a new one each time that it catches up.
const CHECKED_NODES_MAX: usize = 32;

/// An aligned run of node ids, which is one node at height 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partition) struct Span {
    pub first: NodeId,
    height: u32,
}

impl Span {
    pub fn of(node: NodeId) -> Self {
        Self { first: node, height: 0 }
    }

    pub fn width(self) -> usize {
        FAN_OUT.pow(self.height)
    }

    /// For a span of more than one node.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        let (height, width) = (self.height - 1, self.width() / FAN_OUT);
        let first = move |part| NodeId((self.first.index() + part * width) as u32);
        (0..FAN_OUT).map(move |part| Self { first: first(part), height })
    }
}

/// What holds for every node of a span, once the tasks that have been told to stop have gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::partition) struct NodeBounds {
    pub most_free: Rounded,
    pub least_free: Rounded,
    /// The most that is free on a node without its victims.
    pub most_room: Rounded,
    pub victims: Option<VictimBounds>,
    /// When the next task passes its `min_runtime`.
    pub next_evictable: Time,
}

/// What holds for every one of some tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::partition) struct VictimBounds {
    pub largest: Rounded,
    /// Of those whose number is limited.
    pub smallest: Rounded,
    pub lowest_tier: Tier,
    pub lowest_priority: i32,
    pub latest_start: Time,
    pub least_share: Score,
    /// Whether each is in no gang and under a guarantee, which limits how many can be taken.
    pub are_limited: bool,
    pub has_gangs: bool,
}

impl NodeBounds {
    fn merged(mut self, other: Self) -> Self {
        self.most_free.raise_to(&other.most_free);
        self.least_free.lower_to(&other.least_free);
        self.most_room.raise_to(&other.most_room);
        self.victims = self.victims.into_iter().chain(other.victims).reduce(VictimBounds::merged);
        self.next_evictable = self.next_evictable.min(other.next_evictable);
        self
    }
}

impl VictimBounds {
    fn merged(mut self, other: Self) -> Self {
        self.largest.raise_to(&other.largest);
        self.smallest.lower_to(&other.smallest);
        self.lowest_tier = self.lowest_tier.min(other.lowest_tier);
        self.lowest_priority = self.lowest_priority.min(other.lowest_priority);
        self.latest_start = self.latest_start.max(other.latest_start);
        self.least_share = self.least_share.min(other.least_share);
        self.are_limited &= other.are_limited;
        self.has_gangs |= other.has_gangs;
        self
    }
}

/// A queue that has a guarantee, or is a leaf in which priority evicts.
#[derive(Clone, Debug, Default)]
struct ListedQueue {
    is_within_guarantee: bool,
    /// Those of its tasks, but for the tasks of a lower queue that is within its guarantee.
    nodes: BTreeSet<NodeId>,
}

/// How a leaf's tasks are surveyed.
struct LeafTerms {
    listed_under: SmallVec<[QueueId; 2]>,
    is_counted: bool,
    is_guarded: bool,
    min_runtime: Duration,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct VictimSurvey {
    /// By height, and then by position.
    spans: Vec<Vec<Option<NodeBounds>>>,
    queues: FxHashMap<QueueId, ListedQueue>,
    /// Those of `queues` that are above a guarantee.
    borrowers: BTreeSet<QueueId>,
    /// By node, the queues that list it.
    listings: Vec<SmallVec<[QueueId; 4]>>,
    changed: FxHashSet<NodeId>,
    guarantees_version: u64,
}

fn is_guard(accounting: &Accounting, queue: QueueId) -> bool {
    queue != QueueId::ROOT && !accounting.tree()[queue].entitlement.guarantee.listed.is_empty()
}

fn is_within_guarantee(accounting: &Accounting, queue: QueueId) -> bool {
    is_guard(accounting, queue) && !accounting.is_above_guarantee(queue)
}

impl VictimSurvey {
    pub fn new(accounting: &Accounting, node_cache: &NodeCache, now: Time) -> Self {
        let mut survey =
            Self { guarantees_version: accounting.tree().guarantees_version(), ..Self::default() };
        let mut length = node_cache.size().max(1);
        survey.listings.resize(length, SmallVec::new());
        survey.spans.push(vec![None; length]);
        while length > 1 {
            length = length.div_ceil(FAN_OUT);
            survey.spans.push(vec![None; length]);
        }
        let nodes: Vec<_> = node_cache.nodes().map(|node| node.id).collect();
        survey.read(accounting, node_cache, &nodes, now);
        survey
    }

    /// One more than the highest node id.
    pub fn node_count(&self) -> usize {
        self.listings.len()
    }

    pub fn all(&self) -> Span {
        Span { first: NodeId(0), height: self.spans.len() as u32 - 1 }
    }

    /// `None` if it has no node.
    pub fn bounds(&self, span: Span) -> Option<&NodeBounds> {
        self.spans[span.height as usize].get(span.first.index() / span.width())?.as_ref()
    }

    /// Whether the queue has tasks that are not counted, because it is within its guarantee.
    pub fn shelters(&self, queue: QueueId) -> bool {
        self.queues.get(&queue).is_some_and(|listed| listed.is_within_guarantee)
    }

    /// For a queue that [shelters](Self::shelters) tasks, or a leaf in which priority evicts.
    pub fn nodes_of(&self, queue: QueueId) -> Option<&BTreeSet<NodeId>> {
        self.queues.get(&queue).map(|listed| &listed.nodes)
    }

    /// Every victim that is under a guarantee is under one of these.
    pub fn borrowers(&self) -> impl Iterator<Item = QueueId> {
        self.borrowers.iter().copied()
    }

    pub fn is_borrower(&self, queue: QueueId) -> bool {
        self.borrowers.contains(&queue)
    }

    /// Something other than a task has booked or freed resources on the node.
    pub(super) fn note_change(&mut self, node: NodeId) {
        if !self.spans.is_empty() {
            self.changed.insert(node);
        }
    }

    /// Returns the nodes that it has read. With no log of the changes, that is all of them.
    pub(super) fn catch_up(
        &mut self,
        accounting: &Accounting,
        node_cache: &NodeCache,
        changes: Option<Vec<TaskChange>>,
        now: Time,
    ) -> Vec<NodeId> {
        let Some(changes) = changes.filter(|_| !self.spans.is_empty()) else {
            *self = Self::new(accounting, node_cache, now);
            return node_cache.nodes().map(|node| node.id).collect();
        };
        let mut nodes: Vec<_> = std::mem::take(&mut self.changed).into_iter().collect();
        let tree = accounting.tree();
        let version = std::mem::replace(&mut self.guarantees_version, tree.guarantees_version());
        let mut queues: Vec<_> = self
            .queues
            .keys()
            .copied()
            .take_while(|_| version != self.guarantees_version)
            .collect();
        for TaskChange { node, leaf } in changes {
            nodes.push(node);
            queues.extend(tree.contains(leaf).then(|| tree.path(leaf)).into_iter().flatten());
        }
        for queue in queues {
            let Some(listed) = self.queues.get(&queue) else { continue };
            if listed.is_within_guarantee != is_within_guarantee(accounting, queue) {
                nodes.extend(&listed.nodes);
                self.unlist(queue);
            }
        }
        self.find_newly_evictable(self.all(), now, &mut nodes);
        nodes.sort_unstable();
        nodes.dedup();
        nodes.retain(|&node| node_cache.node(node).is_some());
        self.read(accounting, node_cache, &nodes, now);
        debug_assert!(
            node_cache.size() > CHECKED_NODES_MAX
                || self.holds_for(&Self::new(accounting, node_cache, now)),
            "the survey of victims has missed a change"
        );
        nodes
    }

    fn find_newly_evictable(&self, span: Span, now: Time, nodes: &mut Vec<NodeId>) {
        if self.bounds(span).is_none_or(|bounds| now < bounds.next_evictable) {
            return;
        }
        if span.width() == 1 {
            return nodes.push(span.first);
        }
        for part in span.parts() {
            self.find_newly_evictable(part, now, nodes);
        }
    }

    /// Whether its bounds are as wide as those of a new survey, and its lists the same.
    fn holds_for(&self, new: &Self) -> bool {
        let covers = |(kept, new): (&Option<NodeBounds>, &Option<NodeBounds>)| {
            kept.iter().chain(new).copied().reduce(NodeBounds::merged) == *kept
        };
        self.spans.iter().flatten().zip(new.spans.iter().flatten()).all(covers)
            && (&self.listings, &self.borrowers) == (&new.listings, &new.borrowers)
    }

    /// For nodes in rising order.
    fn read(
        &mut self,
        accounting: &Accounting,
        node_cache: &NodeCache,
        nodes: &[NodeId],
        now: Time,
    ) {
        let mut leaves = FxHashMap::default();
        for &node in nodes {
            let mut queues = SmallVec::new();
            let bounds = read_node(accounting, node_cache, node, now, &mut leaves, &mut queues);
            self.spans[0][node.index()] = bounds;
            queues.sort_unstable();
            queues.dedup();
            self.list(accounting, node, queues);
        }
        let mut positions: Vec<_> = nodes.iter().map(|node| node.index()).collect();
        for height in 1..self.spans.len() {
            for position in &mut positions {
                *position /= FAN_OUT;
            }
            positions.dedup();
            for &position in &positions {
                let parts = self.spans[height - 1][position * FAN_OUT..].iter().take(FAN_OUT);
                self.spans[height][position] = parts.flatten().copied().reduce(NodeBounds::merged);
            }
        }
    }

    fn list(&mut self, accounting: &Accounting, node: NodeId, queues: SmallVec<[QueueId; 4]>) {
        for queue in std::mem::take(&mut self.listings[node.index()]) {
            if queues.binary_search(&queue).is_err()
                && let Some(listed) = self.queues.get_mut(&queue)
                && listed.nodes.remove(&node)
                && listed.nodes.is_empty()
            {
                self.unlist(queue);
            }
        }
        for &queue in &queues {
            let listed = self.queues.entry(queue).or_insert_with(|| {
                let is_within_guarantee = is_within_guarantee(accounting, queue);
                if is_guard(accounting, queue) && !is_within_guarantee {
                    self.borrowers.insert(queue);
                }
                ListedQueue { is_within_guarantee, nodes: BTreeSet::new() }
            });
            listed.nodes.insert(node);
        }
        self.listings[node.index()] = queues;
    }

    pub(super) fn unlist(&mut self, queue: QueueId) {
        self.queues.remove(&queue);
        self.borrowers.remove(&queue);
    }
}

impl LeafTerms {
    fn of(accounting: &Accounting, leaf: QueueId) -> Self {
        let tree = accounting.tree();
        let mut terms = Self {
            listed_under: tree.preempts_lower_priority(leaf).then_some(leaf).into_iter().collect(),
            is_counted: true,
            is_guarded: false,
            min_runtime: tree.min_runtime(leaf),
        };
        for guard in tree.path(leaf).filter(|&queue| is_guard(accounting, queue)) {
            terms.listed_under.push(guard);
            terms.is_guarded = true;
            if is_within_guarantee(accounting, guard) {
                terms.is_counted = false;
                break;
            }
        }
        terms
    }
}

/// Adds the queues that are to list the node to `queues`.
fn read_node(
    accounting: &Accounting,
    node_cache: &NodeCache,
    node: NodeId,
    now: Time,
    leaves: &mut FxHashMap<QueueId, LeafTerms>,
    queues: &mut SmallVec<[QueueId; 4]>,
) -> Option<NodeBounds> {
    let resources = node_cache.resources(node)?;
    let (mut free, mut evictable) = (*resources.free(), Resources::ZERO);
    let (mut victims, mut next_evictable) = (None::<VictimBounds>, Time::NEVER);
    let (mut largest, mut smallest) = (Resources::ZERO, Resources::UNLIMITED);
    for (id, task) in accounting.running().on(node) {
        let (app, shape) = (&task.allocation.app, &task.allocation.shape);
        if task.stopping {
            shape.demand.add_to(&mut free);
            continue;
        }
        let leaf = app.queue_id;
        let terms = leaves.entry(leaf).or_insert_with(|| LeafTerms::of(accounting, leaf));
        if !queues.ends_with(&terms.listed_under) {
            queues.extend_from_slice(&terms.listed_under);
        }
        if !terms.is_counted {
            continue;
        }
        if now < task.since + terms.min_runtime {
            next_evictable = next_evictable.min(task.since + terms.min_runtime);
            continue;
        }
        let (amounts, is_in_gang) = (shape.demand.resources(), accounting.gang_group(id).is_some());
        let is_limited = terms.is_guarded && !is_in_gang;
        shape.demand.add_to(&mut evictable);
        for (resource, amount) in shape.demand.amounts() {
            largest[resource] = largest[resource].max(amount);
        }
        if is_limited {
            smallest = smallest.iter().map(|(r, least)| (r, least.min(amounts[r]))).collect();
        }
        let tier = Tier {
            protected: !shape.preemptible,
            has_guaranteed_device: false,
            // Whether a member is elastic depends on those on other nodes.
            rigid: !is_in_gang,
            queue_priority: accounting.tree()[leaf].config.priority,
            priority: app.request.priority,
        };
        let own = VictimBounds {
            largest: Rounded::ZERO,
            smallest: Rounded::ZERO,
            lowest_tier: tier,
            lowest_priority: app.request.priority,
            latest_start: task.since,
            least_share: accounting.capacity().dominant_share(amounts, &Resources::ZERO, 1.0),
            are_limited: is_limited,
            has_gangs: is_in_gang,
        };
        victims = Some(victims.map_or(own, |others| others.merged(own)));
    }
    if let Some(victims) = &mut victims {
        (victims.largest, victims.smallest) = (Rounded::up(&largest), Rounded::down(&smallest));
    }
    // A closed node takes no task, but its victims still free quota.
    let (most_free, least_free, most_room) = if resources.is_open() {
        (Rounded::up(&free), Rounded::down(&free), Rounded::up(&free.saturating_add(&evictable)))
    } else {
        (Rounded::ZERO, Rounded::INFINITE, Rounded::ZERO)
    };
    Some(NodeBounds { most_free, least_free, most_room, victims, next_evictable })
}
