//! Starts opportunistic tasks that the first pass left, in fair order with both ledgers counted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Allocation, AppOrder, Devices, Node, NodeId, QueueId, Resources, Shape, TaskId, Time, Usage,
};
use crate::partition::accounting::{Accounting, QueueTree};
use crate::partition::holds::BackfillHold;
use crate::partition::nodes::AffinityOverlay;
use crate::partition::pending::{BlockedOn, ClassId};
use crate::partition::round::{Contenders, FairOrder, Round};
use crate::partition::state::Partition;
use crate::policy::app_order::Rank;
use crate::policy::queue_order;

/// One app's tasks in one class. The fields sort it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LoanCandidate {
    /// With its opportunistic tasks counted.
    turn: Rank,
    task: TaskId,
    class: ClassId,
    /// As it is filed in the class.
    rank: Rank,
    /// No member behind it in the class has a bid of its own.
    leads: bool,
}

type LoanCandidates = FxHashMap<QueueId, BinaryHeap<Reverse<LoanCandidate>>>;

struct LoanQueues<'a>(&'a Accounting, &'a LoanCandidates);

impl Contenders for LoanQueues<'_> {
    fn tree(&self) -> &QueueTree {
        &self.0.tree
    }

    fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.1.keys().copied()
    }

    fn has_work_in(&self, leaf: QueueId) -> bool {
        self.1.get(&leaf).is_some_and(|candidates| !candidates.is_empty())
    }

    fn queue_rank(&self, queue: QueueId) -> queue_order::QueueRank {
        let (queue_state, accounting) = (&self.0.tree[queue], self.0);
        let account = &accounting.accounts[queue_state.account];
        let oldest = *queue_state.waiting.first().expect("the queue has a task in line");
        queue_state.entitlement.queue_rank(
            &account.used.saturating_add(&account.loans.used),
            &accounting.capacity,
            oldest,
        )
    }
}

/// The nodes that have been given guaranteed tasks in this round, and do not know yet.
struct Unsettled {
    nodes: FxHashSet<NodeId>,
    passed_over: Vec<NodeId>,
}

impl Partition {
    pub(in crate::partition) fn lend(&mut self, size: usize, round: &mut Round) {
        self.lending.stirred = false;
        let mut candidates = self.candidates(round.now);
        if candidates.is_empty() {
            return;
        }
        let nodes = round.decided.placed.iter().map(|(_, task)| task.node.id).collect();
        let mut unsettled = Unsettled { nodes, passed_over: Vec::new() };
        let (mut turns, before) =
            (FairOrder::new(&LoanQueues(&self.accounting, &candidates)), round.picks);
        while round.picks < size
            && let Some(leaf) = turns.next_leaf(&LoanQueues(&self.accounting, &candidates))
        {
            let own = candidates.get_mut(&leaf).expect("only leaves with bids get turns");
            let Reverse(candidate) = own.pop().expect("only leaves with bids get turns");
            own.extend(self.weigh(candidate, &mut unsettled, round).map(Reverse));
            turns.end_turn(&LoanQueues(&self.accounting, &candidates), leaf);
        }
        unsettled.passed_over.iter().for_each(|&node| self.lending.idle.freed(node));
        self.lending.stirred = !unsettled.passed_over.is_empty() || round.picks >= size;
        let is_gone = |hold: &BackfillHold| {
            self.pending
                .first_of(hold.app.id)
                .is_none_or(|(_, class, _)| class.ask.total != hold.ask.total)
        };
        self.news.stirred |= round.picks > before && self.holds.all().iter().any(is_gone);
    }

    fn candidates(&self, now: Time) -> LoanCandidates {
        let mut candidates = LoanCandidates::default();
        let parked = self.pending.parked().take_while(|_| self.lending.idle.is_measured());
        for (id, class) in parked.filter(|(_, class)| class.ask.is_opportunistic()) {
            let (tree, terms) = (&self.accounting.tree, class.terms);
            if !matches!(
                class.blocked_on(),
                Some(BlockedOn::Resources | BlockedOn::Held | BlockedOn::Lent)
            ) || !tree.overcommits(terms.leaf)
                || self.holds_out_until(class, now).is_some()
            {
                continue;
            }
            // Otherwise the members' order is the class's, and what stops one stops all.
            let leads = tree.order(terms.leaf) != AppOrder::Fair && !terms.adds_an_app;
            let ranks = class.ranks().take(if leads { 1 } else { usize::MAX });
            let own = ranks.filter_map(|rank| self.candidate(id, rank, TaskId(0), leads));
            candidates.entry(terms.leaf).or_default().extend(own.map(Reverse));
        }
        candidates
    }

    /// For the member's first task from `from` on, or else for the next member if this one `leads`.
    fn candidate(
        &self,
        id: ClassId,
        mut rank: Rank,
        from: TaskId,
        leads: bool,
    ) -> Option<LoanCandidate> {
        let class = self.pending.get(id)?;
        let task = class.task_from(rank, from).or_else(|| {
            rank = class.rank_after(rank).filter(|_| leads)?;
            class.task_from(rank, TaskId(0))
        })?;
        let info = &self.accounting.apps[&rank.app];
        let turn = match &info.borrower {
            Some(borrower) if info.order == AppOrder::Fair => {
                let used = info.used.saturating_add(&borrower.loans.used);
                Rank::new(
                    &info.app,
                    self.accounting.capacity.dominant_share(&used, &Resources::ZERO, 1.0),
                )
            }
            _ => rank,
        };
        Some(LoanCandidate { turn, task, class: id, rank, leads })
    }

    /// Starts the bid's task if it can be. Returns the bid that takes its place.
    fn weigh(
        &mut self,
        candidate: LoanCandidate,
        unsettled: &mut Unsettled,
        round: &mut Round,
    ) -> Option<LoanCandidate> {
        let LoanCandidate { task, class, rank, leads, .. } = candidate;
        // Another of the app's bids may have changed its share.
        let present = self.candidate(class, rank, task, leads)?;
        if present != candidate {
            return Some(present);
        }
        let shape = Arc::clone(&self.pending[class].ask.kinds[0].0);
        self.accounting.admits_beside_loans(rank.app, &shape.demand).then_some(())?;
        let floor = self.accounting.apps[&rank.app].floor(task);
        let amount = floor.unwrap_or_else(|| Usage::of(shape.demand.resources()));
        match self.claim_idle((&shape, amount), unsettled, round.now) {
            Some(node) => self.start_loan(candidate, node, amount, round),
            None => _ = floor?,
        }
        self.candidate(class, rank, TaskId(task.0 + 1), leads)
    }

    fn claim_idle(
        &mut self,
        (shape, amount): (&Shape, Usage),
        unsettled: &mut Unsettled,
        now: Time,
    ) -> Option<Arc<Node>> {
        let (node_cache, Accounting { tree, running, .. }, affinity) =
            (&self.node_cache, &self.accounting, AffinityOverlay::default());
        let suitable = |id| {
            if unsettled.nodes.contains(&id) {
                unsettled.passed_over.push(id);
                return false;
            }
            node_cache.node(id).is_some_and(|node| node_cache.eligible(shape, node).is_ok())
                && affinity.check(&node_cache.affinity_index, shape, id).is_ok()
                && running
                    .on(id)
                    .all(|(_, running_task)| tree.overcommits(running_task.allocation.app.queue_id))
        };
        let id =
            self.lending.idle.claim((shape, amount), &node_cache.affinity_index, now, suitable)?;
        node_cache.node(id).cloned()
    }

    fn start_loan(
        &mut self,
        candidate: LoanCandidate,
        node: Arc<Node>,
        amount: Usage,
        round: &mut Round,
    ) {
        let request = self.pending.pop_task(
            &mut self.accounting.tree,
            candidate.class,
            candidate.rank,
            candidate.task,
        );
        let shape = Arc::clone(request.shape());
        self.accounting.drop_floor(request.app.id, request.task);
        let allocation = Arc::new(Allocation {
            app: request.app,
            task: request.task,
            locality: self.node_cache.locality(&shape, &node),
            node,
            shape,
            devices: Devices::new(),
            loan: Some(Box::new(amount)),
        });
        round.decided.placed.push((self.book_running(&allocation, round.now), allocation));
        round.picks += 1;
    }
}
