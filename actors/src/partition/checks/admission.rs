//! The admission check: whether a request's quotas let it start now. [`admit`] is the way in, and plans
//! that imagine another use pass that to [`excesses`] and [`is_at_max_apps`].
//!
//! What could never fit is refused when it is submitted, in `queue/admission.rs`.

use std::ops::ControlFlow;

use crate::model::{AppId, Balance, Demand, ResourceId, Time};
use crate::partition::state::{AccountId, Accounting, AdmissionTerms, BackfillHolds, QuotaAccount};

#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Applicant<'a> {
    pub app: AppId,
    pub terms: AdmissionTerms,
    pub demand: &'a Demand,
    /// Whether opportunistic tasks count against it. A guaranteed request evicts them instead.
    pub counts_loans: bool,
    /// No budget denies work that has begun: a task that is promoted, or the rest of a gang that runs.
    pub has_begun: bool,
}

/// One quota that keeps a request waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) struct Denial {
    pub account: AccountId,
    pub reason: DenialReason,
    /// Whether the account would admit it but for opportunistic tasks.
    pub is_for_loans: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum DenialReason {
    /// Too little is left of the account's budget. Unless it `renews_at` some time, the whole is too little.
    Budget {
        resource: ResourceId,
        renews_at: Option<Time>,
    },
    MaxApps {
        running: u32,
        max: u32,
    },
    Max {
        resource: ResourceId,
        used: i64,
    },
    /// What is left under the maximum is kept for the backfill hold of this number.
    Held {
        hold: usize,
    },
}

impl Denial {
    /// If it is for a budget whose renewal may help.
    pub fn renews_at(&self) -> Option<Time> {
        if let DenialReason::Budget { renews_at, .. } = self.reason { renews_at } else { None }
    }
}

/// Fails with the first denial, or with one that is due to opportunistic tasks if there is no other.
#[inline(always)]
pub(in crate::partition) fn admit(
    accounting: &Accounting,
    holds: &BackfillHolds,
    applicant: Applicant,
    now: Time,
) -> Result<(), Denial> {
    // Most requests have only amounts to pass, and do.
    let Applicant { terms, demand, counts_loans, .. } = applicant;
    if !terms.adds_an_app
        && !terms.has_budget
        && !counts_loans
        && holds.len() == 0
        && accounting.accounts().of(terms.chain).all(|(_, account)| fits(account, demand))
    {
        return Ok(());
    }
    first_denial(accounting, holds, applicant, now)
}

fn first_denial(
    accounting: &Accounting,
    holds: &BackfillHolds,
    applicant: Applicant,
    now: Time,
) -> Result<(), Denial> {
    let mut for_loans = None;
    let first = visit_denials(accounting, holds, applicant, now, |denial| {
        if !denial.is_for_loans {
            return ControlFlow::Break(denial);
        }
        for_loans.get_or_insert(denial);
        ControlFlow::Continue(())
    });
    first.break_value().or(for_loans).map_or(Ok(()), Err)
}

/// Every denial: for budgets, of apps, of amounts and for holds, each from the leaf up.
pub(in crate::partition) fn denials(
    accounting: &Accounting,
    holds: &BackfillHolds,
    applicant: Applicant,
    now: Time,
) -> Vec<Denial> {
    let mut all = Vec::new();
    let _: ControlFlow<()> = visit_denials(accounting, holds, applicant, now, |denial| {
        all.push(denial);
        ControlFlow::Continue(())
    });
    all
}

/// Whether the maximums admit a request with the opportunistic tasks counted, whatever is held.
pub(in crate::partition) fn admits_beside_loans(
    accounting: &Accounting,
    app: AppId,
    demand: &Demand,
) -> bool {
    denial_beside_loans(accounting, app, demand).is_none()
}

pub(in crate::partition) fn denial_beside_loans(
    accounting: &Accounting,
    app: AppId,
    demand: &Demand,
) -> Option<Denial> {
    let terms = AdmissionTerms::of(accounting.app(app), accounting);
    visit_maximums(
        accounting,
        Applicant { app, terms, demand, counts_loans: true, has_begun: false },
        &mut ControlFlow::Break,
    )
    .break_value()
}

#[inline]
fn visit_denials<B>(
    accounting: &Accounting,
    holds: &BackfillHolds,
    applicant: Applicant,
    now: Time,
    mut visit: impl FnMut(Denial) -> ControlFlow<B>,
) -> ControlFlow<B> {
    visit_maximums(accounting, applicant, &mut visit)?;
    if holds.len() > 0 {
        for (hold, account) in holds.on_quota(accounting, applicant.terms, applicant.demand, now) {
            if fits(&accounting.accounts()[account], applicant.demand) {
                visit(Denial {
                    account,
                    reason: DenialReason::Held { hold },
                    is_for_loans: false,
                })?;
            }
        }
    }
    ControlFlow::Continue(())
}

#[inline]
fn visit_maximums<B>(
    accounting: &Accounting,
    Applicant { app, terms, demand, counts_loans, has_begun }: Applicant,
    visit: &mut impl FnMut(Denial) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let accounts = || accounting.accounts().of(terms.chain);
    for (id, account) in accounts().take_while(|_| terms.has_budget && !has_begun) {
        for balance in accounting.balances(account) {
            let (resource, needed) = (balance.resource, needed_of(&balance, terms, demand));
            if demand.resources()[resource] > 0 && !balance.covers(needed) {
                let renews_at = balance.could_cover(needed).then_some(balance.renews_at);
                let reason = DenialReason::Budget { resource, renews_at };
                visit(Denial { account: id, reason, is_for_loans: false })?;
            }
        }
    }
    if terms.adds_an_app || counts_loans {
        let new_apps = u32::from(counts_loans && accounting.app(app).runs_nothing());
        for (id, account) in accounts() {
            let Some(max) = account.max_apps else { continue };
            let is_full = terms.adds_an_app && is_at_max_apps(account, account.apps.into());
            if is_full || counts_loans && !admits_apps_beside_loans(account, new_apps) {
                let running = account.apps + if counts_loans { account.borrowers } else { 0 };
                visit(Denial {
                    account: id,
                    reason: DenialReason::MaxApps { running, max },
                    is_for_loans: !is_full,
                })?;
            }
        }
    }
    for (id, account) in accounts() {
        let used = |r| if counts_loans { used_with_loans(account, r, 0) } else { account.used[r] };
        for resource in excesses(account, demand, used) {
            let is_for_loans =
                !exceeds(account, resource, demand.resources()[resource], account.used[resource]);
            visit(Denial {
                account: id,
                reason: DenialReason::Max { resource, used: used(resource) },
                is_for_loans,
            })?;
        }
    }
    ControlFlow::Continue(())
}

/// What the request would take of the budget by its time limit, if it has one.
pub(in crate::partition) fn needed_of(
    balance: &Balance,
    terms: AdmissionTerms,
    demand: &Demand,
) -> Option<f64> {
    Some(demand.resources()[balance.resource] as f64 * terms.budgeted_time()?.as_secs_f64())
}

#[inline]
fn exceeds(account: &QuotaAccount, resource: ResourceId, asked: i64, used: i64) -> bool {
    asked > account.max[resource].saturating_sub(used)
}

/// The resources in which the demand would pass the account's maximum, if it had this use.
pub(in crate::partition) fn excesses(
    account: &QuotaAccount,
    demand: &Demand,
    used: impl Fn(ResourceId) -> i64,
) -> impl Iterator<Item = ResourceId> {
    demand.amounts().filter(move |&(r, asked)| exceeds(account, r, asked, used(r))).map(|(r, _)| r)
}

/// Whether the demand is within the account's maximum, if it had this use.
#[inline]
pub(in crate::partition) fn fits_with(
    account: &QuotaAccount,
    demand: &Demand,
    used: impl Fn(ResourceId) -> i64,
) -> bool {
    demand.amounts().all(|(r, asked)| !exceeds(account, r, asked, used(r)))
}

/// Whether the demand is within the account's maximum now.
#[inline]
pub(in crate::partition) fn fits(account: &QuotaAccount, demand: &Demand) -> bool {
    fits_with(account, demand, |r| account.used[r])
}

/// Whether the account would take no further app, if it ran so many.
pub(in crate::partition) fn is_at_max_apps(account: &QuotaAccount, running: i64) -> bool {
    account.max_apps.is_some_and(|max| running >= max.into())
}

/// Whether more apps run than `max_apps` allows, which only a lowered maximum brings about.
pub(in crate::partition) fn is_above_max_apps(account: &QuotaAccount) -> bool {
    is_at_max_apps(account, i64::from(account.apps) - 1)
}

/// Whether `max_apps` allows the apps with only opportunistic tasks, and `more`. Guaranteed apps
/// that run on under a lowered maximum are in nobody's way but a newcomer's.
pub(in crate::partition) fn admits_apps_beside_loans(account: &QuotaAccount, more: u32) -> bool {
    let others = account.borrowers + more;
    others == 0 || !is_at_max_apps(account, i64::from(account.apps + others) - 1)
}

/// The account's use with the opportunistic tasks, and `without` an amount that it is charged for.
pub(in crate::partition) fn used_with_loans(
    account: &QuotaAccount,
    resource: ResourceId,
    without: i64,
) -> i64 {
    (account.used[resource] - without).saturating_add(account.loans.used[resource])
}

/// Whether the account is above a maximum in something that a demand has been charged to it for,
/// with the opportunistic tasks counted.
pub(in crate::partition) fn exceeds_max_with_loans(
    account: &QuotaAccount,
    charged: &Demand,
) -> bool {
    !fits_with(account, charged, |r| used_with_loans(account, r, charged.resources()[r]))
        || !admits_apps_beside_loans(account, 0)
}

/// How much of the opportunistic tasks must yet be stopped for the account to be within its maximum.
pub(in crate::partition) fn loans_beyond_max(account: &QuotaAccount, resource: ResourceId) -> i64 {
    let left = account.headroom(resource).saturating_add(account.leaving[resource]);
    account.loans.used[resource] - account.loans.leaving[resource] - left.max(0)
}

/// Whether opportunistic tasks hold quota that a demand has been charged for.
pub(in crate::partition) fn needs_loans_recalled(account: &QuotaAccount, charged: &Demand) -> bool {
    let mut over =
        excesses(account, charged, |r| used_with_loans(account, r, charged.resources()[r]));
    over.any(|r| account.loans.used[r] > 0) || !admits_apps_beside_loans(account, 0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::model::{App, Limit, People, QueueConfig, QueueId, Resources, Scope};
    use crate::partition::state::BackfillHold;
    use crate::partition::state::fixture::{Nodes, Queues, queue, quota, seconds, shape};

    fn check(queues: &Queues, app: &App, amount: i64, counts_loans: bool) -> Result<(), Denial> {
        let applicant = Applicant {
            app: app.id,
            terms: queues.terms(app),
            demand: &shape(amount).demand,
            counts_loans,
            has_begun: false,
        };
        admit(&queues.accounting, &queues.holds, applicant, Time::ZERO)
    }

    fn start(queues: &mut Queues, leaf: u32, amount: i64) -> Arc<App> {
        let app = queues.open(leaf, |_| {});
        queues.run(&app, Nodes::of(&[100]).occupy(0, shape(amount)));
        app
    }

    fn over_max(used: i64) -> DenialReason {
        DenialReason::Max { resource: ResourceId::CPU, used }
    }

    #[test]
    fn a_request_may_reach_a_maximum_but_not_pass_it() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max: quota(10), ..queue("root.a") }]);
        let app = start(&mut queues, 1, 6);
        assert_eq!(check(&queues, &app, 4, false), Ok(()));
        assert_eq!(check(&queues, &app, 5, false).unwrap_err().reason, over_max(6));
    }

    #[test]
    fn a_parents_maximum_counts_all_its_leaves() {
        let root = QueueConfig { max: quota(10), ..queue("root") };
        let mut queues = Queues::new(root, vec![queue("root.a"), queue("root.b")]);
        start(&mut queues, 1, 8);
        let app = queues.open(2, |_| {});
        let denial = check(&queues, &app, 3, false).unwrap_err();
        assert_eq!(denial.account, queues.accounting.tree()[QueueId::ROOT].account);
        assert_eq!(denial.reason, over_max(8));
    }

    #[test]
    fn every_denial_is_listed_with_its_account() {
        let people = People { users: vec![People::ANY.into()], groups: Vec::new() };
        let limits = vec![Limit { budget: None, people, max: quota(4), max_apps: None }];
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max_apps: Some(1), limits, ..queue("root.a") }]);
        start(&mut queues, 1, 4);
        let app = queues.open(1, |_| {});
        let applicant = Applicant {
            app: app.id,
            terms: queues.terms(&app),
            demand: &shape(1).demand,
            counts_loans: false,
            has_begun: false,
        };
        let named = |denial: Denial| {
            (queues.accounting.accounts()[denial.account].name.scope.clone(), denial.reason)
        };
        let all: Vec<_> = denials(&queues.accounting, &queues.holds, applicant, Time::ZERO)
            .into_iter()
            .map(named)
            .collect();
        assert_eq!(
            all,
            [
                (Scope::Queue, DenialReason::MaxApps { running: 1, max: 1 }),
                (Scope::User("user-a".into()), over_max(4))
            ]
        );
    }

    #[test]
    fn max_apps_does_not_stop_an_app_that_runs() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max_apps: Some(1), ..queue("root.a") }]);
        let app = start(&mut queues, 1, 1);
        assert_eq!(check(&queues, &app, 1, false), Ok(()));
    }

    #[test]
    fn loans_count_only_against_a_request_that_may_not_evict_them() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max: quota(10), ..queue("root.a") }]);
        let (borrower, app) = (queues.open(1, |_| {}), queues.open(1, |_| {}));
        queues.lend(&borrower, 8);
        assert_eq!(check(&queues, &app, 4, false), Ok(()));
        let denial = check(&queues, &app, 4, true).unwrap_err();
        assert_eq!((denial.reason, denial.is_for_loans), (over_max(8), true));
        assert!(!check(&queues, &app, 11, true).unwrap_err().is_for_loans);
    }

    #[test]
    fn loans_are_recalled_before_a_total_passes_the_largest_amount() {
        let mut queues = Queues::with_leaves(vec![queue("root.a")]);
        let (borrower, app, third) = (queues.open(1, |_| {}), queues.open(1, |_| {}), i64::MAX / 3);
        queues.lend(&borrower, third);
        queues.accounting.charge(app.id, &shape(third).demand, 1);
        let request = shape(third + 2).demand;
        queues.accounting.charge(app.id, &request, 1);
        let account = queues.accounting.tree()[QueueId::ROOT].account;
        assert!(needs_loans_recalled(&queues.accounting.accounts()[account], &request));
    }

    #[test]
    fn held_quota_is_open_only_to_work_that_ends_before_the_holder_starts() {
        let mut queues =
            Queues::with_leaves(vec![QueueConfig { max: quota(10), ..queue("root.a") }]);
        let holder = queues.open(1, |_| {});
        let class = queues.class(&holder, 10);
        let spare = Resources::UNLIMITED.with(ResourceId::CPU, 0);
        let hold = BackfillHold {
            app: holder,
            terms: class.terms,
            ask: class.ask,
            start: Some(seconds(60)),
            assignments: Vec::new(),
            spare_by_node: Default::default(),
            spare_quota: vec![(queues.accounting.tree()[QueueId(1)].account, spare)],
        };
        queues.hold(hold, &Nodes::of(&[]));
        let [short, long] = [60, 61]
            .map(|limit| queues.open(1, |app| app.time_limit = Some(Duration::from_secs(limit))));
        assert_eq!(check(&queues, &short, 1, false), Ok(()));
        assert_eq!(
            check(&queues, &long, 1, false).unwrap_err().reason,
            DenialReason::Held { hold: 0 }
        );
    }
}
