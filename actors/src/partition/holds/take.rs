//! How a request that cannot start takes its hold, and how that lapses.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nearest::book_nearest;
use super::{BackfillHold, Forecast};
use crate::model::{App, NodeId, QueueId, Resources, Time, UNLIMITED};
use crate::partition::accounting::AccountId;
use crate::partition::nodes::{Assignment, Base, ClusterOverlay};
use crate::partition::pending::{ClassId, RequestClass};
use crate::partition::round::{Miss, Round};
use crate::partition::state::Partition;
use crate::policy::patience::{HoldObservation, HoldTimeout, Verdict};

/// What a request remembers from one round's hold to the next.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct HoldHistory {
    patience: HoldTimeout,
    /// The round of its last hold, and the time.
    last: Option<(u64, Time)>,
    /// By node, the lapses in which its room there never came.
    waited_in_vain: FxHashMap<NodeId, u32>,
}

impl Partition {
    pub(in crate::partition) fn may_hold_from(&self, class: &RequestClass) -> Option<Time> {
        let from = class.oldest + self.contention.hold_after;
        (self.contention.max_holds > 0)
            .then(|| from.max(self.accounting.tree[class.terms.leaf].no_holds_until))
    }

    /// One request holds under each maximum, and `max_holds` of them hold nodes.
    pub(in crate::partition) fn hold(&mut self, id: ClassId, miss: Miss, round: &mut Round) {
        let class = &self.pending[id];
        let on_nodes = !matches!(miss, Miss::Quota(_));
        let taken = match miss {
            Miss::Quota(_) => self
                .accounts_to_hold(class, false)
                .all(|account| self.holds.by_account.contains_key(&account)),
            _ => self.node_holds_left() == 0,
        };
        if taken
            || self.holds.lapsed
            || self.may_hold_from(class).is_none_or(|from| round.now < from)
        {
            return;
        }
        let Some(rank) = self.pending[id].senior(self.contention.hold_after, round.now) else {
            return;
        };
        if on_nodes && self.is_shut_out(id) {
            return;
        }
        let mut history = self.pending[id].member_mut(rank).holds.take().unwrap_or_default();
        let class = &self.pending[id];
        if let Some(hold) = self.plan(class, &class.member(rank).app, on_nodes, &history, round.now)
        {
            match self.judge(&hold, &mut history, round.now) {
                Verdict::HoldsUntil(time) => {
                    self.alarm.remind(time);
                    self.add_hold(hold);
                    if on_nodes && rank == self.pending[id].first_rank() {
                        self.hold_for_followers(id, &history, round.now);
                    }
                }
                Verdict::Lapsed(timeout) => {
                    self.lapse(&hold, &mut history, round.now + timeout);
                    // So that another leaf's request may hold.
                    round.again = true;
                }
            }
        }
        self.pending[id].member_mut(rank).holds = Some(history);
    }

    /// Whether its rules would keep the request off the nodes whatever room they had. To hold room
    /// for it would then be waste.
    fn is_shut_out(&mut self, id: ClassId) -> bool {
        let (class, affinity_index) = (&self.pending[id], &self.node_cache.affinity_index);
        let shapes = || class.ask.kinds.iter().map(|(shape, _)| shape);
        if class
            .shut_out
            .is_some_and(|then| !shapes().any(|shape| affinity_index.eased_since(shape, then)))
        {
            return true;
        }
        let shut_out = shapes().any(|shape| affinity_index.binds(shape))
            && !ClusterOverlay::new(&self.node_cache, Base::Vacated(&self.accounting.running))
                .can_fit(&class.ask);
        self.pending[id].shut_out = shut_out.then(|| affinity_index.now());
        shut_out
    }

    fn node_holds_left(&self) -> usize {
        self.contention.max_holds - self.holds.on_nodes.len()
    }

    /// Those next in the class hold too, while their turn would come before any other class's. They
    /// lapse with the first.
    fn hold_for_followers(&mut self, id: ClassId, history: &HoldHistory, now: Time) {
        let class = &self.pending[id];
        let rival = self.pending.ready_in(class.terms.leaf).nth(1).map(|(place, _)| place);
        let followers =
            class.requests().skip(1).take(self.node_holds_left()).take_while(|(place, member)| {
                rival.is_none_or(|rival| *place < rival)
                    && member.since + self.contention.hold_after <= now
            });
        for app in followers.map(|(_, member)| Arc::clone(&member.app)).collect::<Vec<_>>() {
            let Some(hold) = self.plan(&self.pending[id], &app, true, history, now) else { return };
            self.add_hold(hold);
        }
    }

    /// A request that holds nodes holds all its quota too, or it would lose one waiting for the other.
    fn accounts_to_hold(
        &self,
        class: &RequestClass,
        on_nodes: bool,
    ) -> impl Iterator<Item = AccountId> {
        let total = &class.ask.total;
        let accounts = self.accounting.accounts.of(class.terms.chain);
        accounts
            .filter(move |(_, account)| {
                account.bounds(total) && (on_nodes || !account.admits(total))
            })
            .map(|(id, _)| id)
    }

    fn plan(
        &self,
        class: &RequestClass,
        app: &Arc<App>,
        on_nodes: bool,
        history: &HoldHistory,
        now: Time,
    ) -> Option<BackfillHold> {
        let (terms, ask) = (class.terms, &class.ask);
        let mut forecast = self.forecast_behind_holds(class, on_nodes, now);
        let stopping = self.accounting.accounts[self.accounting.tree[QueueId::ROOT].account]
            .leaving
            != Resources::ZERO;
        let foreseen = if on_nodes && !stopping && self.accounting.running.ends().next().is_none() {
            // Nothing is known to end, which spares a survey of the nodes.
            None
        } else if on_nodes {
            forecast.wait_for_nodes(app.id, terms, ask)
        } else {
            forecast.wait_for_quota(app.id, terms, &ask.total).then(Vec::new)
        };
        let start = foreseen.is_some().then_some(forecast.at);
        let assignments = match foreseen {
            Some(assignments) => {
                assignments.iter().for_each(|assignment| forecast.overlay.book(assignment));
                assignments
            }
            None => {
                forecast = self.forecast_behind_holds(class, on_nodes, now);
                if on_nodes {
                    self.book_nearest(class, &mut forecast, history)?
                } else {
                    Vec::new()
                }
            }
        };
        let spare_resources = |assignment: &Assignment| {
            Some((assignment.node.id, forecast.overlay.resources(assignment.node.id)?))
        };
        let spare_quota = |account| {
            let left = |spare: Resources, (r, amount): (_, i64)| match self.accounting.accounts
                [account]
                .max[r]
            {
                UNLIMITED => spare,
                _ => spare.with(r, forecast.headroom(account, r).saturating_sub(amount)),
            };
            (account, ask.total.amounts().fold(Resources::UNLIMITED, left))
        };
        Some(BackfillHold {
            app: Arc::clone(app),
            terms,
            ask: Arc::clone(ask),
            start,
            spare_by_node: assignments.iter().filter_map(spare_resources).collect(),
            spare_quota: self.accounts_to_hold(class, on_nodes).map(spare_quota).collect(),
            assignments,
        })
    }

    fn held_assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.holds.on_nodes.iter().flat_map(|&number| &self.holds.all[number].assignments)
    }

    fn forecast_behind_holds(
        &self,
        class: &RequestClass,
        on_nodes: bool,
        now: Time,
    ) -> Forecast<'_> {
        let mut forecast = Forecast::new(&self.accounting, &self.node_cache, now);
        self.held_assignments()
            .filter(|_| on_nodes)
            .for_each(|assignment| forecast.overlay.book(assignment));
        for (account, _) in self.accounting.accounts.of(class.terms.chain) {
            for &number in self.holds.by_account.get(&account).into_iter().flatten() {
                forecast.keep_quota(account, &self.holds.all[number].ask.total);
            }
        }
        forecast
    }

    fn book_nearest<'a>(
        &'a self,
        class: &RequestClass,
        forecast: &mut Forecast<'a>,
        history: &HoldHistory,
    ) -> Option<Vec<Assignment>> {
        let mut empty =
            ClusterOverlay::new(&self.node_cache, Base::Vacated(&self.accounting.running));
        self.held_assignments().for_each(|assignment| empty.book(assignment));
        book_nearest(
            &class.ask,
            &self.node_cache,
            (&mut forecast.overlay, &mut empty),
            &history.waited_in_vain,
        )
    }

    fn judge(&self, hold: &BackfillHold, history: &mut HoldHistory, now: Time) -> Verdict {
        let unbroken = history
            .last
            .replace((self.holds.round, now))
            .filter(|&(round, _)| round + 1 == self.holds.round);
        let held_for = now.since(unbroken.map_or(now, |(_, time)| time));
        let observation =
            HoldObservation { now, held_for, progress: self.progress(hold), start: hold.start };
        history.patience.judge(observation, self.contention.hold_timeout)
    }

    /// The parts of the request that are free for it now, on its nodes and under its maximums.
    fn progress(&self, hold: &BackfillHold) -> f64 {
        let mut overlay = ClusterOverlay::new(&self.node_cache, Base::Now);
        let mut gained = Resources::ZERO;
        for assignment in &hold.assignments {
            if let Some(resources) = overlay.resources_mut(assignment.node.id) {
                assignment
                    .shape
                    .demand
                    .amounts()
                    .for_each(|(r, amount)| gained[r] += resources.free()[r].clamp(0, amount));
            }
            overlay.book(assignment);
        }
        let part = |(resource, amount): (_, i64)| {
            let headroom = self
                .accounting
                .accounts
                .of(hold.terms.chain)
                .map(|(_, account)| account.headroom(resource));
            (gained[resource] as f64 + headroom.min().unwrap_or(0).clamp(0, amount) as f64)
                / amount as f64
        };
        hold.ask.total.amounts().map(part).sum()
    }

    fn lapse(&mut self, hold: &BackfillHold, history: &mut HoldHistory, until: Time) {
        self.accounting.tree[hold.terms.leaf].no_holds_until = until;
        history.last = None;
        let mut overlay = ClusterOverlay::new(&self.node_cache, Base::Now);
        hold.assignments.iter().for_each(|assignment| overlay.book(assignment));
        let stuck = hold
            .assignments
            .iter()
            .filter(|assignment| !overlay.honours(assignment))
            .map(|assignment| assignment.node.id);
        for node in stuck.collect::<FxHashSet<_>>() {
            *history.waited_in_vain.entry(node).or_default() += 1;
        }
        self.holds.lapsed = true;
    }
}
