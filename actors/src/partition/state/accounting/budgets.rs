//! What is left of the budgets, with running tasks counted to their time limits.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::meters::{MeterId, Meters};
use super::{Accounting, ChainId, QuotaAccount};
use crate::model::{
    App, Balance, Budget, Demand, Identity, LimitName, ResourceSet, Resources, RunningTaskId,
    Scope, Standing, Time,
};
use crate::policy::limits;

/// An account's budget.
#[derive(Clone, Debug)]
pub(in crate::partition) struct AccountBudget {
    terms: Budget,
    /// One for each of its resources.
    commitments: Vec<Commitment>,
}

/// What tasks with time limits will still take of one resource. Sums of whole microseconds leave nothing
/// behind when a task is taken out.
#[derive(Clone, Copy, Debug, Default)]
struct Commitment {
    /// Over the running tasks, the sum of their amounts, and of each amount times the time of its end.
    running: i128,
    ends: i128,
    /// Over the nominated ones, the sum of each amount times its limit.
    nominated: i128,
}

fn microseconds(time: Time) -> i128 {
    time.since(Time::ZERO).as_micros() as i128
}

impl AccountBudget {
    pub(super) fn new(terms: &Budget) -> Box<Self> {
        let commitments = vec![Commitment::default(); terms.amounts.len()];
        Box::new(Self { terms: terms.clone(), commitments })
    }

    fn commit(&mut self, demand: &Demand, change: impl Fn(&mut Commitment, i128)) {
        for (&(resource, _), commitment) in self.terms.amounts.iter().zip(&mut self.commitments) {
            change(commitment, demand.resources()[resource].into());
        }
    }

    fn balances(&self, meters: &Meters, meter: MeterId) -> impl Iterator<Item = Balance> {
        let (period, now) = (self.terms.period, microseconds(meters.now()));
        let each = self.terms.amounts.iter().zip(&self.commitments);
        each.map(move |(&(resource, budget), one)| Balance {
            resource,
            period,
            budget,
            spent: meters.spent(meter, resource, period),
            committed: ((one.ends - one.running * now).max(0) + one.nominated) as f64 / 1e6,
            renews_at: meters.renewal(period),
        })
    }
}

impl Accounting {
    /// Empty if the account has no budget.
    pub fn balances(&self, account: &QuotaAccount) -> impl Iterator<Item = Balance> {
        let budget = account.budget.as_ref().zip(account.meter);
        budget.into_iter().flat_map(|(budget, id)| budget.balances(self.accounts.meters(), id))
    }

    /// For a request that the budgets cover now: when the tasks with no time limit will have spent too much
    /// for that, if nothing starts or ends.
    pub fn affordable_until(
        &self,
        chain: ChainId,
        demand: &Demand,
        limit: Option<Duration>,
    ) -> Time {
        let mut seconds = f64::INFINITY;
        for (_, account) in self.accounts.of(chain) {
            let commitments = account.budget.iter().flat_map(|budget| &budget.commitments);
            for (balance, commitment) in self.balances(account).zip(commitments) {
                let (r, asked) = (balance.resource, demand.resources()[balance.resource] as f64);
                let held = i128::from(account.used[r] - account.nominated[r])
                    + i128::from(account.loans.used[r]);
                if asked > 0.0 && held > commitment.running {
                    let spare =
                        balance.spendable() - asked * limit.unwrap_or_default().as_secs_f64();
                    seconds = seconds.min(spare.max(0.0) / (held - commitment.running) as f64);
                }
            }
        }
        self.accounts.meters().now()
            + Duration::try_from_secs_f64(seconds.floor() + 1.0).unwrap_or(Duration::MAX)
    }

    /// Counts a running task to its time limit, or with -1 no longer.
    pub(super) fn commit_to_limit(&mut self, id: RunningTaskId, sign: i128) {
        let task = &self.running[id];
        let (app, demand) = (&task.allocation.app, &task.allocation.shape.demand);
        let Some(limit) = app.request.time_limit.filter(|_| self.accounts.has_any_budget()) else {
            return;
        };
        let end = microseconds(task.since + limit);
        self.accounts.update(self.apps[&app.id].chain, |account| {
            if let Some(budget) = &mut account.budget {
                budget.commit(demand, |commitment, amount| {
                    commitment.running += sign * amount;
                    commitment.ends += sign * amount * end;
                });
            }
        });
    }

    /// Counts a nominated request, or with -1 no longer. It is charged already, but holds nothing yet.
    pub(super) fn commit_nominated(&mut self, app: &App, total: &Demand, sign: i128) {
        let limit = microseconds(Time::ZERO + app.request.time_limit.unwrap_or_default());
        self.accounts.update(self.apps[&app.id].chain, |account| {
            if sign > 0 {
                total.add_to(&mut account.nominated);
            } else {
                total.take_from(&mut account.nominated);
            }
            if let Some(budget) = &mut account.budget {
                budget.commit(total, |one, amount| one.nominated += sign * amount * limit);
            }
        });
    }

    /// For each meter at these positions whose queue exists.
    pub fn standings(&self, positions: Range<usize>) -> Vec<Standing> {
        let meters = self.accounts.meters();
        let capacity = meters.capacity();
        let standing = |(id, name, accounts): (MeterId, &Arc<LimitName>, &[_])| {
            let queue = self.tree.find(&name.queue)?;
            let (config, guarantee) = (&queue.config, &queue.entitlement.guarantee);
            let mut budgets: Vec<_> =
                accounts.iter().flat_map(|&id| self.balances(&self.accounts[id])).collect();
            if accounts.is_empty() {
                // A user or group has accounts only while it has apps.
                let identity = match &name.scope {
                    Scope::User(user) => Identity { user: user.clone(), groups: Vec::new() },
                    Scope::Group(group) => {
                        Identity { user: String::new(), groups: vec![group.clone()] }
                    }
                    Scope::Queue | Scope::Namespace(_) => return None,
                };
                for (position, scope) in limits::applying_to(&config.limits, &identity) {
                    let budget =
                        config.limits[position].budget.as_ref().filter(|_| scope == name.scope);
                    if let Some(budget) = budget {
                        budgets.extend(AccountBudget::new(budget).balances(meters, id));
                    }
                }
            }
            let past_share = meters.past_share(id, &capacity).into();
            let of = |resources: ResourceSet, amounts: &Resources| {
                let own = resources.iter().filter(|_| name.scope == Scope::Queue);
                own.map(|resource| (resource, amounts[resource])).collect()
            };
            let guaranteed = of(guarantee.listed, &guarantee.amounts);
            let brought_by_devices = of(guarantee.brought, &guarantee.brought_amounts);
            let own = (name.scope == Scope::Queue).then(|| self.accounts[queue.account].queue);
            Some(Standing {
                borrowed: own.map(|queue| self.borrowed(queue)).unwrap_or_default(),
                name: Arc::clone(name),
                past_share,
                guaranteed,
                brought_by_devices,
                budgets,
            })
        };
        meters.named_at(positions).filter_map(standing).collect()
    }
}
