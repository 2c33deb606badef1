//! Which maximums and budgets are reached.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::quotas::denials;
use crate::model::{LimitKind, ReachedLimit, ResourceId, Scope};
use crate::partition::checks::admission::{DenialReason, is_at_max_apps};
use crate::partition::state::{Accounting, Partition, QuotaAccount};

/// Above every position of an account and of a class of requests.
pub(crate) fn limit_bound(state: &Partition) -> usize {
    state.accounting.accounts().bound().max(state.pending.class_bound())
}

/// The limits that the accounts at these positions have reached, and the limits that deny the request classes at
/// these positions. Another range may give the same limit again.
pub(crate) fn reached_limits(state: &Partition, positions: Range<usize>) -> Vec<ReachedLimit> {
    let (accounting, mut reached) = (&state.accounting, FxHashSet::default());
    let accounts = accounting.accounts();
    for account in accounts.at(positions.clone()).filter(|account| account.has_maximum()) {
        for kind in used_up(accounting, account) {
            let name = account.name.clone();
            reached.insert(ReachedLimit { queue: name.queue.clone(), name, kind });
        }
    }
    for class in state.pending.classes_at(positions).filter(|class| class.blocked_on().is_some()) {
        for denial in denials(state, class, accounts.meters().now()) {
            let account = &accounts[denial.account];
            let kind = match denial.reason {
                DenialReason::Budget { resource, .. } => LimitKind::Budget(resource),
                DenialReason::MaxApps { running, max } => LimitKind::MaxApps { running, max },
                DenialReason::Max { resource, used } => {
                    LimitKind::Max { resource, used, max: account.max[resource] }
                }
                DenialReason::Held { .. } => continue,
            };
            let queue = match account.name.scope {
                Scope::Namespace(_) => &accounting.tree()[class.terms.leaf].config.path,
                _ => &account.name.queue,
            };
            reached.insert(ReachedLimit { name: account.name.clone(), queue: queue.clone(), kind });
        }
    }
    reached.into_iter().collect()
}

/// A maximum of 0 only keeps a kind of work out, so it counts once it denies a request.
fn used_up(accounting: &Accounting, account: &QuotaAccount) -> impl Iterator<Item = LimitKind> {
    let running = account.apps;
    let apps = account.max_apps.filter(|_| running > 0 && is_at_max_apps(account, running.into()));
    let full = ResourceId::all().filter(|&r| account.used[r] > 0 && account.headroom(r) <= 0);
    let amounts = full.map(|resource| LimitKind::Max {
        resource,
        used: account.used[resource],
        max: account.max[resource],
    });
    let spent = accounting.balances(account).filter(|it| it.budget > 0.0 && !it.covers(None));
    let budgets = spent.map(|balance| LimitKind::Budget(balance.resource));
    apps.map(|max| LimitKind::MaxApps { running, max }).into_iter().chain(amounts).chain(budgets)
}
