//! Who is ahead of a request, in its leaf and among the queues.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::budget::{Budget, Pass};
use super::expected_start::{PendingRequest, requests_foreseen_max};
use crate::model::{AppId, QueueId, QueuePath, QueuePosition};
use crate::partition::state::{AdmissionTerms, BlockedOn, Partition, Place};
use crate::policy::queue_order::QueueRank;

const QUEUES_AHEAD_MAX: usize = 20;

/// About what it costs to look at a waiting app, in reads of a node.
const READS_PER_APP: usize = 4;

#[derive(Debug)]
pub(super) struct Position {
    /// Whether the request can start only after a maintenance window. Any other passes those that must wait for one.
    awaits_maintenance: bool,
    /// `None` once all of the leaf's apps have been seen.
    next_app: Option<AppId>,
    position: u32,
    waiting_apps: u32,
    /// In no order. `None` if there are more than a forecast takes.
    requests_ahead: Option<Vec<(Place, PendingRequest)>>,
    queues: Pass,
    /// The first few, in order, each after the depth of its parent.
    queues_ahead: Vec<(usize, QueueRank, QueuePath)>,
}

impl Position {
    pub fn new(awaits_maintenance: bool) -> Self {
        let (position, waiting_apps, queues, queues_ahead) = Default::default();
        let (next_app, requests_ahead) = (Some(AppId(0)), Some(Vec::new()));
        Self {
            awaits_maintenance,
            next_app,
            position,
            waiting_apps,
            requests_ahead,
            queues,
            queues_ahead,
        }
    }

    pub fn resume(
        &mut self,
        state: &Partition,
        leaf: QueueId,
        place: Place,
        budget: &mut Budget,
    ) -> Poll<()> {
        if let Some(from) = self.next_app {
            for &app in state.accounting.tree()[leaf].waiting.range(from..) {
                self.next_app = Some(app);
                ready!(budget.check());
                budget.spend(READS_PER_APP);
                self.look_at_app(state, app, leaf, place);
            }
            self.next_app = None;
        }
        self.look_at_queues(state, leaf, place.0.priority(), budget)
    }

    pub fn found(&self, state: &Partition, terms: AdmissionTerms) -> QueuePosition {
        let past_share = |id| state.accounting.past_share_now(&state.accounting.accounts()[id]);
        let queues_ahead = self.queues_ahead.iter().map(|(.., path)| path.clone()).collect();
        QueuePosition {
            position: self.position,
            waiting_apps: self.waiting_apps,
            queues_ahead,
            past_share: past_share(state.accounting.tree()[terms.leaf].account),
            user_past_share: terms.user.map(past_share),
        }
    }

    /// The leaf's requests that come first, in order, unless there are too many. Gives them only once.
    pub fn take_requests_ahead(&mut self) -> Option<Vec<PendingRequest>> {
        let mut ahead = self.requests_ahead.take()?;
        ahead.sort_by_key(|&(place, _)| place);
        Some(ahead.into_iter().map(|(_, request)| request).collect())
    }

    fn look_at_app(&mut self, state: &Partition, app: AppId, leaf: QueueId, place: Place) {
        // A leaf that a reload has made a parent lists its children's apps too.
        let own = state.pending.leaf_and_rank_of(app).filter(|&(queue, _)| queue == leaf);
        let Some((_, rank)) = own else { return };
        self.waiting_apps += 1;
        if rank > place.0 {
            return;
        }
        self.position += 1;
        let Some(ahead) = &mut self.requests_ahead else { return };
        let most = requests_foreseen_max(state);
        for (class, places) in state.pending.places_of(app) {
            if class.blocked_on() == Some(BlockedOn::Never)
                && !(self.awaits_maintenance && class.history.awaits_maintenance)
            {
                continue;
            }
            let request =
                || PendingRequest { app, terms: class.terms, ask: Arc::clone(&class.ask) };
            let earlier = places.take_while(|&theirs| theirs < place).take(most + 1);
            ahead.extend(earlier.map(|theirs| (theirs, request())));
            if ahead.len() > most {
                self.requests_ahead = None;
                return;
            }
        }
    }

    fn look_at_queues(
        &mut self,
        state: &Partition,
        leaf: QueueId,
        priority: i32,
        budget: &mut Budget,
    ) -> Poll<()> {
        let (accounting, tree) = (&state.accounting, state.accounting.tree());
        let mut own: Vec<_> = accounting.ranks_of(leaf, priority).collect();
        own.reverse();
        self.queues.resume(tree.id_bound(), budget, |id, budget| {
            let id = QueueId(id);
            if !tree.contains(id) || tree[id].waiting.is_empty() {
                return;
            }
            let is_sibling = |queue: QueueId| queue != id && tree[queue].parent == tree[id].parent;
            let Some(depth) = own.iter().position(|&(queue, _)| is_sibling(queue)) else {
                return;
            };
            budget.spend(READS_PER_APP);
            let rank = state.pending.backlog().best_rank(accounting, id);
            let position = self.queues_ahead.partition_point(|one| (one.0, one.1) < (depth, rank));
            if rank < own[depth].1 && position < QUEUES_AHEAD_MAX {
                self.queues_ahead.insert(position, (depth, rank, tree[id].config.path.clone()));
                self.queues_ahead.truncate(QUEUES_AHEAD_MAX);
            }
        })
    }
}
