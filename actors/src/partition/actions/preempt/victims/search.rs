//! What the plans of one round share, so that each does not learn it again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::failures::Failures;
use super::prices::{KeptPrices, PricesKey};
use super::rights::{PreemptionRights, Scope, VictimQueue};
use crate::model::{Allocation, NodeId, QueueId, Time};
use crate::partition::state::{Accounting, Overlap, QuotaAccount, VictimSurvey};

/// A leaf that runs on at most one node in so many is searched by the list of its nodes.
const SPARSE_LEAF_RATIO: usize = 8;

#[derive(Default)]
pub(in crate::partition) struct VictimSearches {
    by_scope: FxHashMap<(Scope, Overlap), Findings>,
    prices: RefCell<KeptPrices>,
    /// The leaf that was last found to have something to take.
    last_victim_queue: Cell<Option<QueueId>>,
}

/// What the plans in one scope have met. A plan that inherits prices may not meet it again itself.
#[derive(Default)]
pub(super) struct Findings {
    pub failures: RefCell<Failures>,
    pub met_a_gang: Cell<bool>,
    pub met_a_guard: Cell<bool>,
    pub met_a_node_set_aside: Cell<bool>,
    /// A candidate was passed over because other victims had used up its disruption budget.
    pub budget_forbade: Cell<bool>,
    /// The same, or had brought its queue down to its guarantee.
    pub limit_forbade: Cell<bool>,
    /// When a task that was spared passes its `min_runtime`.
    evictable_at: Cell<Option<Time>>,
}

impl VictimSearches {
    /// `version` is that of the Partition's state.
    pub(in crate::partition::actions::preempt) fn search<'a>(
        &'a mut self,
        accounting: &'a Accounting,
        survey: &'a VictimSurvey,
        rights: PreemptionRights,
        windows: Overlap,
        version: u64,
    ) -> VictimSearch<'a> {
        let scope = rights.scope(accounting.tree());
        let findings = &*self.by_scope.entry((scope, windows)).or_default();
        findings.failures.borrow_mut().keep_only_for(version);
        let (tree, leaf) = (accounting.tree(), rights.leaf);
        // A guarantee that is above the request too shields nothing from it.
        let lowest_shared = match rights.guarantee {
            Some(entitled) => tree[entitled].parent,
            None => rights.priority_scope.map(|_| leaf),
        };
        let shared = lowest_shared.into_iter().flat_map(|queue| tree.path(queue));
        let sheltering = shared.filter(|&queue| survey.shelters(queue));
        let mut unsurveyed: Vec<_> =
            sheltering.filter_map(|queue| survey.nodes_of(queue)).collect();
        let mut takes_surveyed = rights.claimant().is_some();
        if rights.priority_scope.is_none()
            && let Some(own) = rights.priority.and(survey.nodes_of(leaf))
        {
            let is_surveyed = !tree.path(leaf).any(|queue| survey.shelters(queue));
            takes_surveyed |= is_surveyed && own.len() * SPARSE_LEAF_RATIO > survey.node_count();
            if !(is_surveyed && takes_surveyed) {
                unsurveyed.push(own);
            }
        }
        VictimSearch {
            rights,
            scope,
            windows,
            version,
            accounting,
            survey,
            takes_surveyed,
            unsurveyed,
            findings,
            prices: &self.prices,
            last_victim_queue: &self.last_victim_queue,
            victim_queues: RefCell::default(),
            inherited: RefCell::default(),
            nodes_priced: Cell::new(0),
        }
    }

    /// The survey has read these nodes again.
    pub(in crate::partition::actions::preempt) fn note_changes(&mut self, nodes: Vec<NodeId>) {
        self.prices.get_mut().note_changes(nodes);
    }
}

/// The search for one request's victims, under one of its rights.
pub(in crate::partition::actions::preempt) struct VictimSearch<'a> {
    pub rights: PreemptionRights,
    pub(super) scope: Scope,
    /// The maintenance windows that bar the request.
    pub(super) windows: Overlap,
    pub(super) version: u64,
    accounting: &'a Accounting,
    pub(super) survey: &'a VictimSurvey,
    /// Whether the survey's victims count. If not, it only says what is free.
    pub(super) takes_surveyed: bool,
    /// The nodes with victims that the survey's bounds do not hold for.
    unsurveyed: Vec<&'a BTreeSet<NodeId>>,
    pub(super) findings: &'a Findings,
    pub(super) prices: &'a RefCell<KeptPrices>,
    last_victim_queue: &'a Cell<Option<QueueId>>,
    victim_queues: RefCell<FxHashMap<QueueId, Option<Rc<VictimQueue>>>>,
    /// The prices in use that were worked out before the last change of the Partition's state.
    pub(super) inherited: RefCell<Vec<PricesKey>>,
    pub nodes_priced: Cell<u64>,
}

impl VictimSearch<'_> {
    /// `None` if the leaf's tasks may not be taken.
    #[inline]
    pub(super) fn victim_queue(&self, leaf: QueueId) -> Option<Rc<VictimQueue>> {
        let look_up = || {
            let victim_queue = self.rights.victim_queue(self.accounting, leaf)?;
            if !victim_queue.guards.is_empty() {
                self.findings.met_a_guard.set(true);
            }
            Some(Rc::new(victim_queue))
        };
        self.victim_queues.borrow_mut().entry(leaf).or_insert_with(look_up).clone()
    }

    /// Whether any leaf has something to take now.
    pub(super) fn has_victim_queue(&self) -> bool {
        let tree = self.accounting.tree();
        let nearby =
            self.unsurveyed_nodes().take(1).flat_map(|id| self.accounting.running().on(id));
        let likely = (self.last_victim_queue.get().into_iter())
            .chain([self.rights.leaf])
            .chain(nearby.map(|(_, task)| task.allocation.app.queue_id))
            .chain(self.survey.borrowers().take(1));
        let found = likely.chain(tree.queues().map(|(leaf, _)| leaf)).find(|&leaf| {
            !tree[leaf].priorities.is_empty()
                && self.rights.victim_queue(self.accounting, leaf).is_some()
        });
        self.last_victim_queue.set(found.or(self.last_victim_queue.get()));
        found.is_some()
    }

    /// Whether the account counts no task of another leaf that these rights could take.
    pub(super) fn is_inner(&self, account: &QuotaAccount) -> bool {
        let tree = self.accounting.tree();
        self.rights.claimant().is_none_or(|claimant| tree.is_within(account.queue, claimant))
    }

    /// The nodes on which its priority may take its own leaf's tasks.
    pub(super) fn own_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.rights
            .priority
            .and(self.survey.nodes_of(self.rights.leaf))
            .into_iter()
            .flatten()
            .copied()
    }

    /// Whether those are few enough to be searched one by one.
    pub(super) fn has_few_own_nodes(&self) -> bool {
        self.own_nodes().nth(self.survey.node_count() / SPARSE_LEAF_RATIO).is_none()
    }

    /// The tasks of its own leaf that it may outrank, and that have not been told to stop.
    pub(super) fn outranked_tasks(&self) -> impl Iterator<Item = &Allocation> {
        let running = self.own_nodes().flat_map(|node| self.accounting.running().on(node));
        running.filter(|(_, task)| !task.stopping).map(|(_, task)| &*task.allocation).filter(
            |task| task.app.queue_id == self.rights.leaf && self.rights.may_outrank(&task.app),
        )
    }

    pub(super) fn unsurveyed_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.unsurveyed.iter().flat_map(|nodes| nodes.iter().copied())
    }

    pub(super) fn is_unsurveyed(&self, node: NodeId) -> bool {
        self.unsurveyed.iter().any(|nodes| nodes.contains(&node))
    }

    /// Returns whether there were any. A change on one node can lower the price of another, through an
    /// affinity rule or a queue's use, so a failure with such prices proves nothing.
    pub(super) fn forget_inherited_prices(&self) -> bool {
        let keys = self.inherited.take();
        for key in &keys {
            self.prices.borrow_mut().forget(key);
        }
        !keys.is_empty()
    }

    /// A task is spared until then for its `min_runtime`.
    pub(super) fn spare_until(&self, time: Time) {
        let known = &self.findings.evictable_at;
        known.set(Some(known.get().map_or(time, |known| known.min(time))));
    }

    /// No task that it could take passes its `min_runtime` before this.
    pub fn evictable_at(&self) -> Time {
        let surveyed = self.survey.bounds(self.survey.all()).filter(|_| self.takes_surveyed);
        let surveyed = surveyed.map_or(Time::NEVER, |bounds| bounds.next_evictable);
        surveyed.min(self.findings.evictable_at.get().unwrap_or(Time::NEVER))
    }
}
