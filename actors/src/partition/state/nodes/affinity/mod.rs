//! Who runs beside whom, as counters: one for each sort of task that a rule cares about, in each
//! domain. Checking a rule is one look-up, however many tasks run.

mod counter;
mod kinds;
mod overlay;
mod postings;
mod spread_domains;

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use self::counter::{Counter, Key, Subject};
pub(in crate::partition) use self::counter::{CounterId, Stamp};
use self::kinds::{Check, Kind, Test};
pub(in crate::partition) use self::overlay::{AffinityOverlay, Margins, Pins, Violation};
use self::postings::Postings;
use super::label_index::{Domain, LabelIndex};
use crate::model::{Allocation, AppId, Node, NodeId, NodeSet, Per, Shape};

/// One count: that of a counter in a domain.
pub(in crate::partition) type Support = (CounterId, Domain);

/// How a task is on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Occupancy {
    Placed,
    /// Its assignment is booked ahead of an eviction.
    Nominated,
    /// It is opportunistic.
    Lent,
}

impl Occupancy {
    const ALL: [Self; 3] = [Self::Placed, Self::Nominated, Self::Lent];

    pub fn of(task: &Allocation) -> Self {
        if task.is_opportunistic() { Self::Lent } else { Self::Placed }
    }
}

#[derive(Clone, Copy, Debug)]
struct TasksOfKind {
    kind: u64,
    occupancy: Occupancy,
    tasks: u32,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct AffinityIndex {
    pub(in crate::partition::state) label_index: LabelIndex,
    /// By the number of their [`Affinity`].
    kinds: FxHashMap<u64, Kind>,
    /// As of the last tidying.
    kinds_in_use: usize,
    kinds_by_feature: Postings<u64>,
    counters: Slab<Counter>,
    counter_ids: HashMap<Arc<Key>, CounterId>,
    counters_by_feature: Postings<CounterId>,
    tasks_by_node: FxHashMap<NodeId, SmallVec<[TasksOfKind; 2]>>,
    now: Stamp,
    nodes_changed: Stamp,
    partner_arrived: Stamp,
    /// The counters that have eased while they were watched, which they no longer are.
    eased: Vec<CounterId>,
}

impl AffinityIndex {
    pub fn label_index(&self) -> &LabelIndex {
        &self.label_index
    }

    /// When a domain last got its first task of a sort that others must be near.
    pub fn partner_arrived(&self) -> Stamp {
        self.partner_arrived
    }

    pub fn now(&self) -> Stamp {
        self.now
    }

    pub(super) fn add_node(&mut self, node: &Node) {
        self.label_index.add(node);
        for (_, counter) in &mut self.counters {
            if matches!(&counter.key.subject, Subject::Spread(_, nodes) if nodes.selects(node)) {
                counter.survey(&self.label_index, node.id);
            }
        }
        self.nodes_changed = self.tick();
    }

    /// Its tasks stop counting at once, since their releases come when its labels are forgotten.
    pub(super) fn remove_node(&mut self, node: &Node) {
        for them in self.tasks_by_node.get(&node.id).cloned().unwrap_or_default() {
            self.count(them.kind, node.id, them.occupancy, -(them.tasks as i32));
        }
        for (_, counter) in self.counters.iter_mut().filter(|(_, one)| one.spread_domains.is_some())
        {
            let place =
                counter.domain(&self.label_index, node.id).zip(counter.spread_domains.as_mut());
            place
                .into_iter()
                .for_each(|(domain, spread_domains)| spread_domains.remove(node.id, domain));
        }
        self.label_index.remove(node);
        self.nodes_changed = self.tick();
    }

    /// Counts one more task on a node that is there, or one fewer.
    #[inline]
    pub(super) fn add(&mut self, shape: &Shape, node: NodeId, occupancy: Occupancy, change: i32) {
        if let Some(affinity_terms) = &shape.affinity_terms {
            self.count(affinity_terms.number, node, occupancy, change);
        }
    }

    fn count(&mut self, number: u64, node: NodeId, occupancy: Occupancy, change: i32) {
        let now = self.tick();
        let kind = self.kinds.get_mut(&number).expect("the terms are registered");
        kind.tasks = kind.tasks.strict_add_signed(change);
        let here = self.tasks_by_node.entry(node).or_default();
        match here.iter_mut().find(|them| (them.kind, them.occupancy) == (number, occupancy)) {
            Some(them) => them.tasks = them.tasks.strict_add_signed(change),
            None => here.push(TasksOfKind { kind: number, occupancy, tasks: change as u32 }),
        }
        if change < 0 {
            here.retain(|them| them.tasks > 0);
            if here.iter().all(|them| them.kind != number) {
                kind.nodes.remove(&node);
            }
        } else if !kind.affinity_terms.labels.is_empty() {
            kind.nodes.insert(node);
        }
        for id in kind.counts_in(occupancy) {
            let counter = &mut self.counters[id.0];
            counter
                .domain(&self.label_index, node)
                .inspect(|&domain| counter.add(domain, change, now));
            if counter.is_watched && counter.fell.max(counter.spread) == now {
                counter.is_watched = false;
                self.eased.push(*id);
            }
            if counter.spread == now
                && matches!(counter.key.subject, Subject::Sought(_) | Subject::Spread(..))
            {
                self.partner_arrived = now;
            }
        }
    }

    fn tick(&mut self) -> Stamp {
        self.now.0 += 1;
        self.now
    }

    fn kind(&self, shape: &Shape) -> Option<&Kind> {
        shape.affinity_terms.as_ref().map(|affinity_terms| &self.kinds[&affinity_terms.number])
    }

    fn checks(&self, shape: &Shape) -> &[Check] {
        self.kind(shape).map_or(&[], |kind| &kind.checks)
    }

    /// Whether the other methods may be asked about the shape.
    pub fn is_registered(&self, shape: &Shape) -> bool {
        shape.affinity_terms.as_ref().is_none_or(|terms| self.kinds.contains_key(&terms.number))
    }

    /// Whether other tasks can keep it off a node that has the resources.
    pub fn constrains(&self, shape: &Shape) -> bool {
        !self.checks(shape).is_empty()
    }

    /// Whether nothing but its own rule at this position can keep it off a node that has the resources.
    pub fn constrains_only_by(&self, shape: &Shape, rule: Option<usize>) -> bool {
        self.checks(shape).iter().all(|check| rule.is_some() && check.rule == rule)
    }

    /// Whether a task of the shape counts in something that `other` is checked against.
    pub fn affects(&self, shape: &Shape, other: &Shape) -> bool {
        self.checks(other).iter().any(|check| self.counts_in(shape).contains(&check.counter))
    }

    /// Whether a task of the shape is one that `other` must be beside.
    pub fn attracts(&self, shape: &Shape, other: &Shape) -> bool {
        let mut beside =
            self.checks(other).iter().filter(|c| matches!(c.test, Test::Beside { .. }));
        beside.any(|check| self.counts_in(shape).contains(&check.counter))
    }

    /// The counters that a task of the shape counts in.
    pub fn counts_in(&self, shape: &Shape) -> &[CounterId] {
        self.kind(shape).map_or(&[], |kind| &kind.counts_in)
    }

    /// Whether both count tasks that others must be near, in the same domains.
    pub fn share_domains(&self, one: CounterId, other: CounterId) -> bool {
        let keys = [one, other].map(|id| &self.counters[id.0].key);
        keys[0].per == keys[1].per && keys.iter().all(|key| key.subject.is_sought())
    }

    /// The counts that newcomers must leave at 0 for a task of the shape to start on the node.
    pub fn avoided_counts(&self, shape: &Shape, node: NodeId) -> impl Iterator<Item = Support> {
        let counters = self.checks(shape).iter().map(|check| check.counter).filter(|id| {
            let subject = &self.counters[id.0].key.subject;
            matches!(subject, Subject::Avoided(_) | Subject::Avoiding(_, Some(_)))
        });
        counters.filter_map(move |counter| Some((counter, self.domain(counter, node)?)))
    }

    /// Notes where a task of a group has run.
    #[inline]
    pub fn note_home(&mut self, shape: &Shape, app: AppId, node: NodeId) {
        let affinity_terms =
            shape.affinity_terms.as_ref().filter(|affinity_terms| affinity_terms.group.is_some());
        if let Some(kind) =
            affinity_terms.and_then(|affinity_terms| self.kinds.get_mut(&affinity_terms.number))
        {
            kind.home = Some((app, node));
        }
    }

    /// The domain of the app's last task of this shape to end, if they must be `within` one.
    pub fn home(&self, shape: &Shape, app: AppId) -> Option<Domain> {
        let (_, node) = self.kind(shape)?.home.filter(|&(owner, _)| owner == app)?;
        let within = self.checks(shape).iter().find(|check| {
            matches!(check.test, Test::Beside { .. })
                && matches!(self.counters[check.counter.0].key.subject, Subject::Group(_))
        })?;
        self.domain(within.counter, node)
    }

    /// Whether a task of the shape must be near a sort of task that runs nowhere, and is not of it itself.
    pub fn lacks_partner(&self, shape: &Shape) -> bool {
        self.checks(shape).iter().any(|check| {
            let counter = &self.counters[check.counter.0];
            check.test == Test::Beside { may_be_first: false }
                && matches!(counter.key.subject, Subject::Sought(_))
                && counter.total == 0
        })
    }

    /// The counts that a task of the shape on the node needs other groups to keep above 0.
    pub fn supports(&self, shape: &Shape, node: NodeId) -> impl Iterator<Item = Support> {
        let counters = self.checks(shape).iter().map(|check| check.counter);
        let sought =
            counters.filter(|id| matches!(self.counters[id.0].key.subject, Subject::Sought(_)));
        sought.filter_map(move |counter| Some((counter, self.domain(counter, node)?)))
    }

    /// The counts that a task of the shape on the node is part of.
    pub fn contributions(&self, shape: &Shape, node: NodeId) -> impl Iterator<Item = Support> {
        let counts_in = self.kind(shape).into_iter().flat_map(|kind| &kind.counts_in);
        counts_in.filter_map(move |&counter| Some((counter, self.domain(counter, node)?)))
    }

    /// Whether its rules may have let it onto some node since then.
    pub fn eased_since(&self, shape: &Shape, then: Stamp) -> bool {
        self.checks(shape).iter().any(|check| self.eased(check) > then)
    }

    /// As [`AffinityIndex::eased_since`], but for a node on which nothing was released.
    pub fn widened_since(&self, shape: &Shape, then: Stamp) -> bool {
        let mut checks = self.checks(shape).iter().filter(|check| self.reaches_other_nodes(check));
        checks.any(|check| self.eased(check).max(self.nodes_changed) > then)
    }

    fn reaches_other_nodes(&self, check: &Check) -> bool {
        match check.test {
            Test::Below(_) => self.counters[check.counter.0].key.per != Per::Node,
            Test::Beside { .. } | Test::WithNominated | Test::Even { .. } => true,
        }
    }

    /// Watches the counters that [`AffinityIndex::widened_since`] reads, or with `all` those of
    /// [`AffinityIndex::eased_since`], and returns them.
    pub fn watch(&mut self, shape: &Shape, all: bool) -> SmallVec<[CounterId; 2]> {
        let checks =
            self.checks(shape).iter().filter(|check| all || self.reaches_other_nodes(check));
        let counters: SmallVec<[CounterId; 2]> = checks.map(|check| check.counter).collect();
        for id in &counters {
            self.counters[id.0].is_watched = true;
        }
        counters
    }

    pub(super) fn take_eased(&mut self) -> Vec<CounterId> {
        std::mem::take(&mut self.eased)
    }

    fn eased(&self, check: &Check) -> Stamp {
        let counter = &self.counters[check.counter.0];
        match check.test {
            Test::Below(_) => counter.fell,
            Test::Beside { .. } | Test::WithNominated => counter.spread,
            Test::Even { .. } => counter.fell.max(counter.spread),
        }
    }

    /// The nodes that have what the shape must be beside, if that rules any out.
    pub fn beside(&self, shape: &Shape) -> Option<NodeSet> {
        let nodes = |check: &Check| {
            let counter = &self.counters[check.counter.0];
            let Test::Beside { may_be_first } = check.test else { return None };
            let members =
                counter.counts.keys().flat_map(|&domain| self.label_index.members(domain));
            (counter.total > 0 || !may_be_first).then(|| members.collect::<NodeSet>())
        };
        self.checks(shape).iter().filter_map(nodes).reduce(|mut all, more| {
            all.intersect(&more);
            all
        })
    }

    pub fn domain(&self, counter: CounterId, node: NodeId) -> Option<Domain> {
        self.counters[counter.0].domain(&self.label_index, node)
    }

    /// Whether the counters add up to exactly these tasks.
    pub fn agree_with<'a>(
        &self,
        tasks: impl Iterator<Item = (&'a Shape, NodeId, Occupancy)>,
    ) -> bool {
        let mut recounted: FxHashMap<(CounterId, Domain), u32> = FxHashMap::default();
        for (shape, node, occupancy) in tasks {
            for &counter in self.kind(shape).into_iter().flat_map(|kind| kind.counts_in(occupancy))
            {
                self.domain(counter, node)
                    .inspect(|&domain| *recounted.entry((counter, domain)).or_default() += 1);
            }
        }
        let kept = self.counters.iter().flat_map(|(id, counter)| {
            counter.counts.iter().map(move |(&domain, &count)| ((CounterId(id), domain), count))
        });
        recounted == kept.collect()
    }
}
