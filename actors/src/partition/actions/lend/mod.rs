//! Lend: starts opportunistic tasks in resources that are allocated but idle.
//!
//! Opportunistic tasks are accounted apart, so allocation goes as if they were not there. Lending
//! then takes the requests that allocation left parked, in fair order with both kinds of task counted.

pub(in crate::partition) mod pressure;
pub(in crate::partition) mod promotion;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Round;
use super::fair_order::{Contenders, FairOrder};
use crate::model::{
    Allocation, AppId, AppOrder, Devices, Node, NodeId, QueueId, Resources, Shape, TaskId, Time,
    Usage,
};
use crate::partition::checks::admission::DenialReason;
use crate::partition::checks::{admission, filter};
use crate::partition::placement::{delay, tiers};
use crate::partition::state::{
    Accounting, AffinityOverlay, ClassId, IdleResources, Needs, NodeCache, Overlap, Partition,
    QueueTree, RetryReason,
};
use crate::policy::app_order::Rank;
use crate::policy::queue_order::QueueRank;

/// One app's tasks in one class. The fields sort it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LoanCandidate {
    /// The app's rank with its opportunistic tasks counted.
    turn: Rank,
    task: TaskId,
    class: ClassId,
    /// The app's rank as it is filed in the class.
    rank: Rank,
    /// Whether it stands for the apps behind it in the class too.
    leads: bool,
}

/// For each leaf that may have more to start, the candidates of the classes that have been drawn so far.
type LoanCandidates = FxHashMap<QueueId, BinaryHeap<Reverse<LoanCandidate>>>;

struct LoanQueues<'a> {
    accounting: &'a Accounting,
    candidates: &'a LoanCandidates,
}

impl Contenders for LoanQueues<'_> {
    fn tree(&self) -> &QueueTree {
        self.accounting.tree()
    }

    fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.candidates.keys().copied()
    }

    fn has_work_in(&self, leaf: QueueId) -> bool {
        self.candidates.contains_key(&leaf)
    }

    /// Candidates are drawn only in their leaf's turn, so priorities count only inside a leaf.
    fn next_priority(&self, _: QueueId) -> i32 {
        0
    }

    fn queue_rank(&self, id: QueueId) -> QueueRank {
        let queue = &self.accounting.tree()[id];
        let account = &self.accounting.accounts()[queue.account];
        // With nothing pending, its next turn only finds that out.
        let oldest = queue.waiting.first().copied().unwrap_or(AppId(0));
        queue.entitlement.queue_rank(
            &account.used.saturating_add(&account.loans.used),
            self.accounting.capacity(),
            self.accounting.past_share(queue.account),
            oldest,
        )
    }
}

/// The nodes that have been given guaranteed tasks in this round, and still show those as idle.
#[derive(Default)]
struct Unsettled {
    nodes: FxHashSet<NodeId>,
    passed_over: Vec<NodeId>,
}

/// Goes on until the round has `size` picks.
pub(in crate::partition) fn lend(state: &mut Partition, round: &mut Round, size: usize) {
    state.retry.clear([RetryReason::Lending]);
    if !state.idle.is_measured() {
        return;
    }
    let nodes = round.decided.placed.iter().map(|task| task.node_id).collect();
    let mut unsettled = Unsettled { nodes, passed_over: Vec::new() };
    let mut candidates = begin_pass(state, &mut unsettled, round.now);
    let mut order =
        FairOrder::new(&LoanQueues { accounting: &state.accounting, candidates: &candidates });
    let picks_before = round.picks;
    while round.picks < size
        && let Some(leaf) =
            order.next_leaf(&LoanQueues { accounting: &state.accounting, candidates: &candidates })
    {
        let own = candidates.get_mut(&leaf).expect("only leaves with candidates get turns");
        draw_classes(state, leaf, own, round.now);
        if let Some(Reverse(candidate)) = own.pop() {
            state.turns += 1;
            own.extend(try_candidate(state, round, candidate, &mut unsettled).map(Reverse));
        } else {
            candidates.remove(&leaf);
        }
        order
            .end_turn(&LoanQueues { accounting: &state.accounting, candidates: &candidates }, leaf);
    }
    for &node in &unsettled.passed_over {
        state.idle.freed(node);
    }
    if !unsettled.passed_over.is_empty() || round.picks >= size {
        state.retry.note(RetryReason::Lending);
    }
    // A holder may have started, or fallen behind the work that it holds off.
    if round.picks > picks_before
        && (state.pending.has_changed_holders() || state.holds.is_any_in_the_way())
    {
        state.retry.note(RetryReason::Unfinished);
    }
}

/// Returns the leaves that may have a task to start.
fn begin_pass(state: &mut Partition, unsettled: &mut Unsettled, now: Time) -> LoanCandidates {
    state.take_accounting_changes();
    state.pending.file_borrowers();
    if state.pending.leaves_with_borrowers().next().is_none() {
        return LoanCandidates::default();
    }
    let label_index = state.node_cache.affinity_index().label_index();
    state.idle.begin_pass(now, |id| {
        let node = state
            .node_cache
            .node(id)
            .filter(|_| lends_now(&state.accounting, &state.node_cache, unsettled, id))?;
        Some(state.pending.selectors_admitting(label_index, node))
    });
    let may_start = |&(leaf, needs): &(QueueId, &Needs)| {
        may_fit(state, needs) && state.accounting.tree().overcommits(leaf)
    };
    state
        .pending
        .leaves_with_borrowers()
        .filter(may_start)
        .map(|(leaf, _)| (leaf, BinaryHeap::new()))
        .collect()
}

fn may_fit(state: &Partition, needs: &Needs) -> bool {
    state.summaries.set(state.summaries.get() + 1);
    state.idle.free().may_take(needs.of_nodes(false, Time::ZERO))
}

/// Adds the leaf's classes that may fit, until none is left that could come before the first candidate.
/// A candidate's turn is never earlier than its class's place.
fn draw_classes(
    state: &mut Partition,
    leaf: QueueId,
    candidates: &mut BinaryHeap<Reverse<LoanCandidate>>,
    now: Time,
) {
    while let Some(((rank, _), id)) =
        state.pending.first_borrower(leaf, |needs| may_fit(state, needs))
        && candidates.peek().is_none_or(|Reverse(first)| rank <= first.turn)
    {
        state.pending.unfile_borrower(id);
        let class = &state.pending[id];
        if delay::holds_out_until(state, class, now).is_some() {
            continue;
        }
        // Otherwise the apps' order is the class's, and what stops one stops all.
        let leads =
            state.accounting.tree().order(leaf) != AppOrder::Fair && !class.terms.adds_an_app;
        let ranks = class.ranks().take(if leads { 1 } else { usize::MAX });
        candidates.extend(
            ranks.filter_map(|rank| candidate(state, id, rank, TaskId(0), leads)).map(Reverse),
        );
    }
}

/// For the app's first task from `from` on, or else for the next app if this one `leads`.
fn candidate(
    state: &Partition,
    id: ClassId,
    mut rank: Rank,
    from: TaskId,
    leads: bool,
) -> Option<LoanCandidate> {
    let class = state.pending.get(id)?;
    let task = class.task_from(rank, from).or_else(|| {
        rank = class.rank_after(rank).filter(|_| leads)?;
        class.task_from(rank, TaskId(0))
    })?;
    let info = state.accounting.app(rank.app);
    let turn = if info.order == AppOrder::Fair {
        let loans = info.borrower.as_ref().map_or(Resources::ZERO, |borrower| borrower.loans.used);
        let used = info.used.saturating_add(&loans);
        let share = state.accounting.capacity().dominant_share(&used, &Resources::ZERO, 1.0);
        Rank::new(&info.app, share).with_user(state.user_rank(info, true))
    } else {
        state.pending.rank_of(rank.app)?
    };
    Some(LoanCandidate { turn, task, class: id, rank, leads })
}

/// Starts the candidate's task if it can be. Returns the candidate that takes its place.
fn try_candidate(
    state: &mut Partition,
    round: &mut Round,
    tried: LoanCandidate,
    unsettled: &mut Unsettled,
) -> Option<LoanCandidate> {
    let LoanCandidate { task, class, rank, leads, .. } = tried;
    // Another of the app's loans may have changed its share.
    let present = candidate(state, class, rank, task, leads)?;
    if present != tried {
        return Some(present);
    }
    let shape = Arc::clone(&state.pending[class].ask.kinds[0].0);
    if let Some(denial) = admission::denial_beside_loans(&state.accounting, rank.app, &shape.demand)
    {
        denial.renews_at().inspect(|&at| state.await_renewal(at));
        // `max_apps` does not deny those of the class's apps that run already.
        let is_for_all = leads
            || matches!(denial.reason, DenialReason::Max { .. } | DenialReason::Budget { .. })
            || state.pending[class]
                .members()
                .all(|requests| state.accounting.app(requests.app.id).runs_nothing());
        if is_for_all {
            state.pending.deny_borrower(class, denial.account);
        }
        return None;
    }
    let floor = state.accounting.app(rank.app).floor(task);
    let amount = floor.unwrap_or_else(|| Usage::of(shape.demand.resources()));
    let windows = state.overlap_of(state.pending[class].terms, round.now);
    let borrower = Borrower { shape: &shape, amount, windows };
    match claim_idle(
        &state.accounting,
        &state.node_cache,
        &mut state.idle,
        borrower,
        unsettled,
        round.now,
    ) {
        Some(node) => start_loan(state, round, tried, node, amount),
        // The app's next task may need less than this one was seen to use.
        None if floor.is_some() => {}
        None => {
            // What an affinity rule allows changes with no gain on any node.
            let is_lasting = !state.node_cache.affinity_index().constrains(&shape);
            state.pending.history_mut(class).missed_loan_in = is_lasting.then(|| state.idle.pass());
            return None;
        }
    }
    candidate(state, class, rank, TaskId(task.0 + 1), leads)
}

/// A task that seeks idle resources.
struct Borrower<'a> {
    shape: &'a Shape,
    amount: Usage,
    /// The maintenance windows that it would run into.
    windows: Overlap,
}

/// Claims the idlest node that passes the filter, and whose tasks' queues all allow overcommit.
fn claim_idle(
    accounting: &Accounting,
    node_cache: &NodeCache,
    idle: &mut IdleResources,
    borrower: Borrower,
    unsettled: &mut Unsettled,
    now: Time,
) -> Option<Arc<Node>> {
    let Borrower { shape, amount, windows } = borrower;
    let affinity = AffinityOverlay::default();
    let is_suitable = |id| {
        lends_now(accounting, node_cache, unsettled, id)
            && !node_cache.maintenance().bars(windows, id)
            && filter::filter(node_cache, &affinity, shape, id).is_ok()
    };
    let id = idle.claim(shape, amount, windows, node_cache.affinity_index(), now, is_suitable)?;
    node_cache.node(id).cloned()
}

fn lends_now(
    accounting: &Accounting,
    node_cache: &NodeCache,
    unsettled: &mut Unsettled,
    id: NodeId,
) -> bool {
    if unsettled.nodes.contains(&id) {
        unsettled.passed_over.push(id);
        return false;
    }
    // The idle index knows nothing of the slots that nominations have booked.
    let slots = node_cache.free_slots(id);
    slots > 0
        && !accounting.running().has_more_loans_on(id, slots - 1)
        && !node_cache.has_exclusive_task(id)
        && accounting
            .running()
            .on(id)
            .all(|(_, task)| accounting.tree().overcommits(task.allocation.app.queue_id))
}

fn start_loan(
    state: &mut Partition,
    round: &mut Round,
    candidate: LoanCandidate,
    node: Arc<Node>,
    amount: Usage,
) {
    let request = state.pop_task(candidate.class, candidate.rank, candidate.task);
    let shape = Arc::clone(request.shape());
    state.accounting.drop_floor(request.app.id, request.task);
    let allocation = Arc::new(Allocation {
        attempt: state.accounting.take_attempt(request.app.id, request.task),
        app: request.app,
        task: request.task,
        locality: tiers::locality(&state.node_cache, &shape, &node),
        node,
        shape,
        devices: Devices::new(),
        loan: Some(Box::new(amount)),
    });
    round.decided.place(state.book_running(&allocation, round.now), allocation);
    round.picks += 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::NodeIndex;
    use crate::model::{
        NodePolicy, NodeResources, QueueConfig, ResourceId, ResourceSet, UNLIMITED,
    };
    use crate::partition::state::fixture::{Nodes, Queues, cpu, queue, seconds, shape};
    use crate::policy::node_score;

    /// One full node, of which 2 are known to be idle for a minute.
    fn measured(leaf: QueueConfig) -> (Queues, Nodes, IdleResources) {
        let (mut queues, mut nodes) = (Queues::with_leaves(vec![leaf]), Nodes::of(&[4]));
        let app = queues.open(1, |_| {});
        queues.run(&app, nodes.occupy(0, shape(4)));
        let index = NodeIndex::new(64, node_score::bucket_of(NodePolicy::Pack));
        index.writer().insert(
            NodeId(0),
            NodeResources::new(cpu(2).with(ResourceId::SLOTS, UNLIMITED), ResourceSet::EMPTY),
        );
        let mut idle = IdleResources::new(&index);
        idle.refresh(NodeId(0), seconds(60));
        (queues, nodes, idle)
    }

    fn lends(
        (queues, nodes, idle): &mut (Queues, Nodes, IdleResources),
        unsettled: &mut Unsettled,
        now: Time,
    ) -> bool {
        claim_idle(
            &queues.accounting,
            &nodes.cache,
            idle,
            Borrower { shape: &shape(1), amount: Usage::of(&cpu(1)), windows: Overlap::NONE },
            unsettled,
            now,
        )
        .is_some()
    }

    #[test]
    fn what_is_idle_is_lent_once() {
        let mut parts = measured(queue("root.a"));
        assert_eq!(
            [(); 3].map(|()| lends(&mut parts, &mut Unsettled::default(), seconds(60))),
            [true, true, false]
        );
    }

    #[test]
    fn a_stale_sample_lends_nothing() {
        assert!(!lends(&mut measured(queue("root.a")), &mut Unsettled::default(), seconds(61)));
    }

    #[test]
    fn nothing_is_lent_beside_a_queue_that_opts_out() {
        let mut parts = measured(QueueConfig { overcommit: Some(false), ..queue("root.a") });
        assert!(!lends(&mut parts, &mut Unsettled::default(), seconds(1)));
    }

    #[test]
    fn a_node_that_was_given_tasks_in_this_round_waits_for_the_next() {
        let mut unsettled =
            Unsettled { nodes: [NodeId(0)].into_iter().collect(), passed_over: Vec::new() };
        assert!(!lends(&mut measured(queue("root.a")), &mut unsettled, seconds(1)));
        assert!(unsettled.passed_over.contains(&NodeId(0)));
    }
}
