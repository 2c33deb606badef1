//! Works out where and until when a request holds. It changes nothing.

use std::sync::Arc;

use super::nearest;
use crate::model::{App, QueueId, Resources, Time, UNLIMITED};
use crate::partition::checks::admission;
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
        let any_stopping = accounting.accounts()[accounting.tree()[QueueId::ROOT].account].leaving
            != Resources::ZERO;
        let foreseen = match need {
            // Nothing is known to end, which spares a survey of the nodes.
            Need::Nodes if !any_stopping && accounting.running().ends().next().is_none() => None,
            Need::Nodes => forecast.wait_for_nodes(app.id, terms, ask),
            Need::Quota => forecast.wait_for_quota(app.id, terms, &ask.total).then(Vec::new),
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
                    self.book_nearest(&mut forecast, history)?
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
            spare_quota: accounts_to_hold(accounting, self.class, need).map(spare_quota).collect(),
            assignments,
        })
    }

    fn forecast_behind_holds(&self, need: Need) -> Forecast<'a> {
        let mut forecast = Forecast::new(self.accounting, self.node_cache, self.now);
        if need == Need::Nodes {
            for assignment in self.holds.assignments() {
                forecast.overlay.book(assignment);
            }
        }
        for (account, _) in self.accounting.accounts().of(self.class.terms.chain) {
            for &number in self.holds.on_account(account) {
                forecast.keep_quota(account, &self.holds.all()[number].ask.total);
            }
        }
        forecast
    }

    fn book_nearest(
        &self,
        forecast: &mut Forecast<'a>,
        history: &HoldHistory,
    ) -> Option<Vec<Assignment>> {
        let mut empty =
            ClusterOverlay::new(self.node_cache, Base::Vacated(self.accounting.running()));
        for assignment in self.holds.assignments() {
            empty.book(assignment);
        }
        nearest::book_nearest(
            &self.class.ask,
            self.node_cache,
            &mut forecast.overlay,
            &mut empty,
            &history.waited_in_vain,
        )
    }
}
