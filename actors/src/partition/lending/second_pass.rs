//! Starts opportunistic tasks that the first pass left, in fair order with both ledgers counted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Allocation, AppOrder, Devices, Node, NodeId, QueueId, Resources, Shape, TaskId, Time, Usage,
};
use crate::partition::books::{Books, Tree};
use crate::partition::holds::Hold;
use crate::partition::line::{Berth, LaneId};
use crate::partition::nodes::Crowd;
use crate::partition::round::{Field, Pass, Turns};
use crate::partition::state::Partition;
use crate::policy::app_order::Rank;
use crate::policy::queue_order;

/// One app's tasks in one lane. The fields sort it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    /// With its opportunistic tasks counted.
    turn: Rank,
    task: TaskId,
    lane: LaneId,
    /// As it is filed in the lane.
    rank: Rank,
    /// No member behind it in the lane has a bid of its own.
    leads: bool,
}

type Bids = FxHashMap<QueueId, BinaryHeap<Reverse<Bid>>>;

struct Bidders<'a>(&'a Books, &'a Bids);

impl Field for Bidders<'_> {
    fn tree(&self) -> &Tree {
        &self.0.tree
    }

    fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.1.keys().copied()
    }

    fn has_work_in(&self, leaf: QueueId) -> bool {
        self.1.get(&leaf).is_some_and(|bids| !bids.is_empty())
    }

    fn standing(&self, queue: QueueId) -> queue_order::Standing {
        let (branch, books) = (&self.0.tree[queue], self.0);
        let meter = &books.meters[branch.meter];
        let oldest = *branch.waiting.first().expect("the queue has a task in line");
        branch.entitlement.standing(
            &meter.used.saturating_add(&meter.loans.used),
            &books.capacity,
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
    pub(in crate::partition) fn lend(&mut self, size: usize, pass: &mut Pass) {
        self.lending.stirred = false;
        let mut bids = self.bids(pass.now);
        if bids.is_empty() {
            return;
        }
        let nodes = pass.decided.placed.iter().map(|(_, task)| task.node.id).collect();
        let mut unsettled = Unsettled { nodes, passed_over: Vec::new() };
        let (mut turns, before) = (Turns::new(&Bidders(&self.books, &bids)), pass.picks);
        while pass.picks < size
            && let Some(leaf) = turns.next_leaf(&Bidders(&self.books, &bids))
        {
            let own = bids.get_mut(&leaf).expect("only leaves with bids get turns");
            let Reverse(bid) = own.pop().expect("only leaves with bids get turns");
            own.extend(self.weigh(bid, &mut unsettled, pass).map(Reverse));
            turns.end_turn(&Bidders(&self.books, &bids), leaf);
        }
        unsettled.passed_over.iter().for_each(|&node| self.lending.idle.freed(node));
        self.lending.stirred = !unsettled.passed_over.is_empty() || pass.picks >= size;
        let is_gone = |hold: &Hold| {
            self.line
                .first_of(hold.app.id)
                .is_none_or(|(_, lane, _)| lane.ask.total != hold.ask.total)
        };
        self.news.stirred |= pass.picks > before && self.holds.all().iter().any(is_gone);
    }

    fn bids(&self, now: Time) -> Bids {
        let mut bids = Bids::default();
        let parked = self.line.parked().take_while(|_| self.lending.idle.is_measured());
        for (id, lane) in parked.filter(|(_, lane)| lane.ask.is_opportunistic()) {
            let (tree, terms) = (&self.books.tree, lane.terms);
            if !matches!(lane.berth(), Some(Berth::Room | Berth::Held | Berth::Lent))
                || !tree.overcommits(terms.leaf)
                || self.holds_out_until(lane, now).is_some()
            {
                continue;
            }
            // Otherwise the members' order is the lane's, and what stops one stops all.
            let leads = tree.order(terms.leaf) != AppOrder::Fair && !terms.adds_an_app;
            let ranks = lane.ranks().take(if leads { 1 } else { usize::MAX });
            let own = ranks.filter_map(|rank| self.bid(id, rank, TaskId(0), leads));
            bids.entry(terms.leaf).or_default().extend(own.map(Reverse));
        }
        bids
    }

    /// For the member's first task from `from` on, or else for the next member if this one `leads`.
    fn bid(&self, id: LaneId, mut rank: Rank, from: TaskId, leads: bool) -> Option<Bid> {
        let lane = self.line.get(id)?;
        let task = lane.task_from(rank, from).or_else(|| {
            rank = lane.rank_after(rank).filter(|_| leads)?;
            lane.task_from(rank, TaskId(0))
        })?;
        let dossier = &self.books.dossiers[&rank.app];
        let turn = match &dossier.borrower {
            Some(borrower) if dossier.order == AppOrder::Fair => {
                let used = dossier.used.saturating_add(&borrower.loans.used);
                Rank::new(
                    &dossier.app,
                    self.books.capacity.dominant_share(&used, &Resources::ZERO, 1.0),
                )
            }
            _ => rank,
        };
        Some(Bid { turn, task, lane: id, rank, leads })
    }

    /// Starts the bid's task if it can be. Returns the bid that takes its place.
    fn weigh(&mut self, bid: Bid, unsettled: &mut Unsettled, pass: &mut Pass) -> Option<Bid> {
        let Bid { task, lane, rank, leads, .. } = bid;
        // Another of the app's bids may have changed its share.
        let present = self.bid(lane, rank, task, leads)?;
        if present != bid {
            return Some(present);
        }
        let shape = Arc::clone(&self.line[lane].ask.kinds[0].0);
        self.books.admits_beside_loans(rank.app, &shape.demand).then_some(())?;
        let floor = self.books.dossiers[&rank.app].floor(task);
        let amount = floor.unwrap_or_else(|| Usage::of(shape.demand.resources()));
        match self.claim_idle((&shape, amount), unsettled, pass.now) {
            Some(node) => self.start_loan(bid, node, amount, pass),
            None => _ = floor?,
        }
        self.bid(lane, rank, TaskId(task.0 + 1), leads)
    }

    fn claim_idle(
        &mut self,
        (shape, amount): (&Shape, Usage),
        unsettled: &mut Unsettled,
        now: Time,
    ) -> Option<Arc<Node>> {
        let (fleet, Books { tree, roster, .. }, crowd) =
            (&self.fleet, &self.books, Crowd::default());
        let suitable = |id| {
            if unsettled.nodes.contains(&id) {
                unsettled.passed_over.push(id);
                return false;
            }
            fleet.node(id).is_some_and(|node| fleet.eligible(shape, node).is_ok())
                && crowd.check(&fleet.neighbours, shape, id).is_ok()
                && roster.on(id).all(|(_, tenant)| tree.overcommits(tenant.allocation.app.queue_id))
        };
        let id = self.lending.idle.claim((shape, amount), &fleet.neighbours, now, suitable)?;
        fleet.node(id).cloned()
    }

    fn start_loan(&mut self, bid: Bid, node: Arc<Node>, amount: Usage, pass: &mut Pass) {
        let request = self.line.pop_task(&mut self.books.tree, bid.lane, bid.rank, bid.task);
        let shape = Arc::clone(request.shape());
        self.books.drop_floor(request.app.id, request.task);
        let allocation = Arc::new(Allocation {
            app: request.app,
            task: request.task,
            locality: self.fleet.locality(&shape, &node),
            node,
            shape,
            devices: Devices::new(),
            loan: Some(Box::new(amount)),
        });
        pass.decided.placed.push((self.house(&allocation, pass.now), allocation));
        pass.picks += 1;
    }
}
