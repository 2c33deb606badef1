//! Works out where and until when a request holds. It changes nothing.

use std::sync::Arc;

use super::{compact, nearest};
use crate::model::{App, AppId, QueueId, Resources, Time, UNLIMITED};
use crate::partition::checks::admission;
use crate::partition::placement::compact::CompactSearch;
use crate::partition::placement::forecast::Forecast;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{
    AccountId, Accounting, Assignment, BackfillHold, BackfillHolds, HoldHistory, NodeCache,
    RequestClass,
};

/// What a request lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Need {
    Quota,
    Nodes,
}

/// For a request of one class, behind the holds that this round has taken so far.
pub(super) struct HoldPlanner<'a> {
    pub accounting: &'a Accounting,
    pub node_cache: &'a NodeCache,
    pub holds: &'a BackfillHolds,
    pub class: &'a RequestClass,
    pub now: Time,
}

/// A request that holds nodes holds all its quota too, or it would lose one waiting for the other.
pub(super) fn accounts_to_hold(
    accounting: &Accounting,
    class: &RequestClass,
    need: Need,
) -> impl Iterator<Item = AccountId> {
    let total = &class.ask.total;
    let accounts = accounting.accounts().of(class.terms.chain);
    accounts
        .filter(move |(_, account)| {
            account.bounds(total) && (need == Need::Nodes || !admission::fits(account, total))
        })
        .map(|(id, _)| id)
}

impl<'a> HoldPlanner<'a> {
    /// Where time limits free enough soonest, or else on the nodes that lack least.
    pub fn plan(&self, app: &Arc<App>, need: Need, history: &HoldHistory) -> Option<BackfillHold> {
        let (accounting, terms, ask) = (self.accounting, self.class.terms, &self.class.ask);
        let mut forecast = self.forecast_behind_holds(need);
        let accounts: Vec<_> = accounts_to_hold(accounting, self.class, need).collect();
        let any_stopping = accounting.accounts()[accounting.tree()[QueueId::ROOT].account].leaving
            != Resources::ZERO;
        let foreseen = match need {
            // Nothing is known to end, which spares a scan of the nodes.
            Need::Nodes
                if !any_stopping
                    && accounting.running().ends().next().is_none()
                    && self.node_cache.maintenance().is_empty() =>
            {
                None
            }
            // Behind other holds its quota may never suffice, which its own accounts' ends show sooner than all.
            Need::Nodes
                if !self.forecast_behind_holds(Need::Quota).wait_only_for_quota(
                    app.id,
                    terms,
                    &ask.total,
                    &[],
                ) =>
            {
                None
            }
            Need::Nodes => forecast
                .wait_for_nodes(app.id, terms, ask)
                .filter(|nodes| !self.is_better_off_elsewhere(nodes, history)),
            Need::Quota => {
                forecast.wait_only_for_quota(app.id, terms, &ask.total, &accounts).then(|| {
                    forecast.wait_for_windows(terms, ask);
                    Vec::new()
                })
            }
        };
        let start = foreseen.is_some().then_some(forecast.at);
        let assignments = match foreseen {
            Some(assignments) => {
                for assignment in &assignments {
                    forecast.overlay.book(assignment);
                }
                assignments
            }
            None => {
                forecast = self.forecast_behind_holds(need);
                if need == Need::Nodes {
                    self.book_nearest(&mut forecast, Some(app.id), history)?
                } else {
                    Vec::new()
                }
            }
        };
        let spare_on_node =
            |one: &Assignment| Some((one.node.id, forecast.overlay.resources(one.node.id)?));
        let spare_quota = |account| {
            let left = |spare: Resources, (r, amount): (_, i64)| match accounting.accounts()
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
            spare_by_node: assignments.iter().filter_map(spare_on_node).collect(),
            spare_quota: accounts.into_iter().map(spare_quota).collect(),
            assignments,
        })
    }

    /// A request with no time limit is kept off a node by a window that may be months away. It does not wait that
    /// out while other nodes could free for it.
    fn is_better_off_elsewhere(&self, foreseen: &[Assignment], history: &HoldHistory) -> bool {
        let awaits_window = |one: &Assignment| {
            self.node_cache
                .maintenance()
                .windows_of(one.node.id)
                .iter()
                .any(|window| self.now < window.start)
        };
        self.class.terms.time_limit.is_none()
            && foreseen.iter().any(awaits_window)
            && self
                .book_nearest(&mut self.forecast_behind_holds(Need::Nodes), None, history)
                .is_some()
    }

    fn forecast_behind_holds(&self, need: Need) -> Forecast<'a> {
        let mut forecast = match need {
            Need::Quota => Forecast::of_quota(self.accounting, self.node_cache, self.now),
            Need::Nodes => Forecast::new(self.accounting, self.node_cache, self.now),
        };
        if need == Need::Nodes {
            for assignment in self.holds.assignments() {
                forecast.overlay.book(assignment);
            }
        }
        for (account, _) in self.accounting.accounts().of(self.class.terms.chain) {
            for &number in self.holds.on_account(account) {
                forecast.keep_quota(account, &self.holds[number].ask.total);
            }
        }
        forecast
    }

    /// A compact request keeps to few domains, if it is given the `app` whose gang it is.
    fn book_nearest(
        &self,
        forecast: &mut Forecast<'a>,
        app: Option<AppId>,
        history: &HoldHistory,
    ) -> Option<Vec<Assignment>> {
        let windows = self.node_cache.maintenance().overlap(self.now, self.class.terms.time_limit);
        forecast.overlay.windows = windows;
        let mut empty =
            ClusterOverlay::new(self.node_cache, Base::Vacated(self.accounting.running()))
                .barring(windows);
        for assignment in self.holds.assignments() {
            empty.book(assignment);
        }
        let (ask, now, in_vain) = (&self.class.ask, &mut forecast.overlay, &history.waited_in_vain);
        match app.filter(|_| ask.is_compact()) {
            Some(app) => {
                let search = CompactSearch::beside(self.accounting, app);
                compact::book_nearest(ask, &search, now, &empty, in_vain)
            }
            None => nearest::book_nearest(ask, self.node_cache, now, &mut empty, in_vain),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{NodeId, QueueConfig, ResourceId};
    use crate::partition::state::fixture::{Nodes, Queues, queue, quota, seconds, shape};

    /// Runs a task on each node, of so much cpu and with this time limit.
    fn fill(queues: &mut Queues, nodes: &mut Nodes, tasks: &[(i64, Option<u64>)]) {
        for (id, &(amount, limit)) in (0..).zip(tasks) {
            let app = queues.open(1, |app| app.time_limit = limit.map(Duration::from_secs));
            queues.run(&app, nodes.occupy(id, shape(amount)));
        }
    }

    fn plan(
        queues: &mut Queues,
        nodes: &Nodes,
        amount: i64,
        need: Need,
        history: &HoldHistory,
    ) -> BackfillHold {
        let app = queues.open(1, |_| {});
        let class = &queues.class(&app, amount);
        let planner = HoldPlanner {
            accounting: &queues.accounting,
            node_cache: &nodes.cache,
            holds: &queues.holds,
            class,
            now: Time::ZERO,
        };
        planner.plan(&app, need, history).expect("the request fits an empty node")
    }

    fn place(hold: &BackfillHold) -> (Vec<NodeId>, Option<Time>) {
        (hold.assignments.iter().map(|one| one.node.id).collect(), hold.start)
    }

    #[test]
    fn a_request_holds_the_node_that_time_limits_free_first() {
        let (mut queues, mut nodes) =
            (Queues::with_leaves(vec![queue("root.a")]), Nodes::of(&[4, 4]));
        fill(&mut queues, &mut nodes, &[(2, Some(100)), (4, Some(50))]);
        let first = plan(&mut queues, &nodes, 3, Need::Nodes, &HoldHistory::default());
        assert_eq!(place(&first), (vec![NodeId(1)], Some(seconds(50))));
        assert_eq!(first.spare_resources(NodeId(1)).unwrap().free()[ResourceId::CPU], 1);

        queues.hold(first, &nodes);
        let second = plan(&mut queues, &nodes, 3, Need::Nodes, &HoldHistory::default());
        assert_eq!(place(&second), (vec![NodeId(0)], Some(seconds(100))));
    }

    #[test]
    fn without_time_limits_it_holds_the_node_that_lacks_least_unless_that_never_freed() {
        let (mut queues, mut nodes) =
            (Queues::with_leaves(vec![queue("root.a")]), Nodes::of(&[4, 4]));
        fill(&mut queues, &mut nodes, &[(4, None), (2, None)]);
        let mut history = HoldHistory::default();
        assert_eq!(
            place(&plan(&mut queues, &nodes, 3, Need::Nodes, &history)),
            (vec![NodeId(1)], None)
        );
        history.waited_in_vain.insert(NodeId(1), 1);
        assert_eq!(
            place(&plan(&mut queues, &nodes, 3, Need::Nodes, &history)),
            (vec![NodeId(0)], None)
        );
    }

    #[test]
    fn a_request_that_lacks_quota_holds_that_and_no_node() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max: quota(6), ..queue("root.a") }]);
        let mut nodes = Nodes::of(&[16]);
        fill(&mut queues, &mut nodes, &[(4, Some(30))]);
        let hold = plan(&mut queues, &nodes, 5, Need::Quota, &HoldHistory::default());
        assert_eq!(place(&hold), (Vec::new(), Some(seconds(30))));
        let spare: Vec<_> =
            hold.spare_quota.iter().map(|(_, spare)| spare[ResourceId::CPU]).collect();
        assert_eq!(spare, [1]);
    }
}
