//! An opportunistic task whose node has guaranteed room for it takes that room in its fair turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{Allocation, AppId, QueueId, RunningTaskId};
use crate::partition::round::Round;
use crate::partition::state::Partition;

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Promotions {
    /// The oldest task of an app is last. No leaf or app is empty.
    by_leaf: FxHashMap<QueueId, BTreeMap<AppId, Vec<RunningTaskId>>>,
    /// Here and below, as the round began.
    oldest: FxHashMap<QueueId, AppId>,
}

impl Promotions {
    pub fn is_empty(&self) -> bool {
        self.by_leaf.is_empty()
    }

    pub fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.by_leaf.keys().copied()
    }

    pub fn any_in(&self, leaf: QueueId) -> bool {
        self.by_leaf.contains_key(&leaf)
    }

    pub fn oldest(&self, queue: QueueId) -> Option<AppId> {
        self.oldest.get(&queue).copied()
    }

    fn pop(&mut self, leaf: QueueId, app: AppId) -> Option<RunningTaskId> {
        let apps = self.by_leaf.get_mut(&leaf)?;
        let running_task = apps.get_mut(&app)?.pop();
        if apps[&app].is_empty() {
            apps.remove(&app);
        }
        if apps.is_empty() {
            self.by_leaf.remove(&leaf);
        }
        running_task
    }
}

impl Partition {
    /// Lists the tasks that fit their nodes, and forgets the nodes that have none.
    pub(in crate::partition) fn list_promotions(&mut self) {
        let (running, mut fitting) = (&self.accounting.running, Vec::new());
        self.lending.promising.retain(|&node| {
            let (before, resources) = (fitting.len(), self.node_cache.resources(node));
            let fits = |&id: &RunningTaskId| {
                resources
                    .as_ref()
                    .is_some_and(|resources| resources.covers(&running[id].allocation.shape.demand))
            };
            fitting.extend(running.loans_on(node).filter(fits));
            fitting.len() > before
        });
        fitting.sort_unstable_by_key(|&id| {
            std::cmp::Reverse((running[id].since, running[id].allocation.task))
        });
        let mut listed = Promotions::default();
        for id in fitting {
            let app = &running[id].allocation.app;
            listed.by_leaf.entry(app.queue_id).or_default().entry(app.id).or_default().push(id);
            for queue in self.accounting.tree.path(app.queue_id) {
                let oldest = listed.oldest.entry(queue).or_insert(app.id);
                *oldest = app.id.min(*oldest);
            }
        }
        self.lending.promotions = listed;
    }

    /// Tries the leaf's first promotion, unless another app's waiting task is ahead of it. Returns
    /// whether that took the leaf's turn.
    pub(in crate::partition) fn promote_in(&mut self, leaf: QueueId, round: &mut Round) -> bool {
        let Some(apps) = self.lending.promotions.by_leaf.get(&leaf) else { return false };
        let rank = |&app: &AppId| {
            self.pending.rank_of(app).unwrap_or_else(|| {
                self.accounting.apps[&app].rank(&self.accounting.capacity, round.now)
            })
        };
        let first = apps.keys().map(rank).min().expect("no leaf is empty");
        if self.pending.ready_in(leaf).next().is_some_and(|((waiting, _), _)| waiting < first) {
            return false;
        }
        let id = self.lending.promotions.pop(leaf, first.app).expect("the app was listed");
        if self.claim_in_place(id, round) {
            let lent = &self.accounting.running[id].allocation;
            let guaranteed = Arc::new(Allocation { loan: None, ..Allocation::clone(lent) });
            self.accounting.promote(id, Arc::clone(&guaranteed));
            self.review(first.app, round.now);
            self.preemptions.note_change();
            round.decided.promoted.push(guaranteed);
            round.picks += 1;
        }
        true
    }

    /// Applies the tests of quota, holds and room that a waiting task would meet.
    fn claim_in_place(&mut self, id: RunningTaskId, round: &mut Round) -> bool {
        let (running_task, now) = (&self.accounting.running[id], round.now);
        let (task, demand) = (&running_task.allocation, &running_task.allocation.shape.demand);
        let terms = self.terms(&self.accounting.apps[&task.app.id]);
        let within_quota = self.accounting.accounts.of(terms.chain).all(|(_, account)| {
            account.admits(demand) && (!terms.adds_an_app || account.admits_an_app())
        });
        if running_task.stopping || !within_quota {
            return false;
        }
        let quota_is_held =
            self.holds.on_quota(&self.accounting, terms, demand, now).next().is_some();
        let binding = self.holds.on_nodes(&self.accounting, terms, demand, now);
        let claimed = (!quota_is_held)
            .then(|| self.node_cache.claim_in_place(task, &self.holds.spares(&binding)));
        let Some(assignment) = claimed.flatten() else {
            round.holds_hinder |= quota_is_held || !binding.is_empty();
            return false;
        };
        self.holds.debit_node(terms, &assignment, now);
        self.holds.debit_quota(&self.accounting, terms, demand, now);
        true
    }
}
