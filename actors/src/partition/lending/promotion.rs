//! An opportunistic task whose node has guaranteed room for it takes that room in its fair turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{Allocation, AppId, QueueId, TenantId};
use crate::partition::round::Pass;
use crate::partition::state::Partition;

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Promotions {
    /// The oldest task of an app is last. No leaf or app is empty.
    by_leaf: FxHashMap<QueueId, BTreeMap<AppId, Vec<TenantId>>>,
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

    fn pop(&mut self, leaf: QueueId, app: AppId) -> Option<TenantId> {
        let apps = self.by_leaf.get_mut(&leaf)?;
        let tenant = apps.get_mut(&app)?.pop();
        if apps[&app].is_empty() {
            apps.remove(&app);
        }
        if apps.is_empty() {
            self.by_leaf.remove(&leaf);
        }
        tenant
    }
}

impl Partition {
    /// Lists the tasks that fit their nodes, and forgets the nodes that have none.
    pub(in crate::partition) fn list_promotions(&mut self) {
        let (roster, mut fitting) = (&self.books.roster, Vec::new());
        self.lending.promising.retain(|&node| {
            let (before, room) = (fitting.len(), self.fleet.room(node));
            let fits = |&id: &TenantId| {
                room.as_ref().is_some_and(|room| room.covers(&roster[id].allocation.shape.demand))
            };
            fitting.extend(roster.loans_on(node).filter(fits));
            fitting.len() > before
        });
        fitting.sort_unstable_by_key(|&id| {
            std::cmp::Reverse((roster[id].since, roster[id].allocation.task))
        });
        let mut listed = Promotions::default();
        for id in fitting {
            let app = &roster[id].allocation.app;
            listed.by_leaf.entry(app.queue_id).or_default().entry(app.id).or_default().push(id);
            for queue in self.books.tree.path(app.queue_id) {
                let oldest = listed.oldest.entry(queue).or_insert(app.id);
                *oldest = app.id.min(*oldest);
            }
        }
        self.lending.promotions = listed;
    }

    /// Tries the leaf's first promotion, unless another app's waiting task is ahead of it. Returns
    /// whether that took the leaf's turn.
    pub(in crate::partition) fn promote_in(&mut self, leaf: QueueId, pass: &mut Pass) -> bool {
        let Some(apps) = self.lending.promotions.by_leaf.get(&leaf) else { return false };
        let rank = |&app: &AppId| {
            self.line
                .rank_of(app)
                .unwrap_or_else(|| self.books.dossiers[&app].rank(&self.books.capacity, pass.now))
        };
        let first = apps.keys().map(rank).min().expect("no leaf is empty");
        if self.line.ready_in(leaf).next().is_some_and(|((waiting, _), _)| waiting < first) {
            return false;
        }
        let id = self.lending.promotions.pop(leaf, first.app).expect("the app was listed");
        if self.claim_in_place(id, pass) {
            let lent = &self.books.roster[id].allocation;
            let guaranteed = Arc::new(Allocation { loan: None, ..Allocation::clone(lent) });
            self.books.promote(id, Arc::clone(&guaranteed));
            self.review(first.app, pass.now);
            self.preemptions.note_change();
            pass.decided.promoted.push(guaranteed);
            pass.picks += 1;
        }
        true
    }

    /// Applies the tests of quota, holds and room that a waiting task would meet.
    fn claim_in_place(&mut self, id: TenantId, pass: &mut Pass) -> bool {
        let (tenant, now) = (&self.books.roster[id], pass.now);
        let (task, demand) = (&tenant.allocation, &tenant.allocation.shape.demand);
        let terms = self.terms(&self.books.dossiers[&task.app.id]);
        let within_quota = self.books.meters.of(terms.payer).all(|(_, meter)| {
            meter.admits(demand) && (!terms.adds_an_app || meter.admits_an_app())
        });
        if tenant.stopping || !within_quota {
            return false;
        }
        let quota_is_held = self.holds.on_quota(&self.books, terms, demand, now).next().is_some();
        let binding = self.holds.on_nodes(&self.books, terms, demand, now);
        let claimed =
            (!quota_is_held).then(|| self.fleet.claim_in_place(task, &self.holds.spares(&binding)));
        let Some(seat) = claimed.flatten() else {
            pass.holds_hinder |= quota_is_held || !binding.is_empty();
            return false;
        };
        self.holds.debit_room(terms, &seat, now);
        self.holds.debit_quota(&self.books, terms, demand, now);
        true
    }
}
