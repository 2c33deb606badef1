//! Holds: room and quota kept for a waiting request as they free, against the work behind it.
//!
//! Each round starts with none. A request takes its hold when its turn comes and it cannot start,
//! so a hold binds exactly the work that is behind it in fair order, and is always planned afresh.

mod anti_affinity;
mod forecast;
mod nearest;
mod take;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::anti_affinity::AntiAffinityHold;
pub(super) use self::forecast::Forecast;
pub(super) use self::take::HoldHistory;
use super::accounting::{AccountId, Accounting};
use super::nodes::{Assignment, Spares};
use super::pending::{Ask, Terms};
use crate::model::{App, Demand, Holder, NodeId, NodeResources, Resources, Time};

#[derive(Clone, Debug)]
pub(super) struct BackfillHold {
    pub app: Arc<App>,
    pub terms: Terms,
    pub ask: Arc<Ask>,
    /// When time limits will have freed what it needs.
    pub start: Option<Time>,
    /// None if it holds only quota, or is a fence.
    pub assignments: Vec<Assignment>,
    /// What it will leave of its nodes, and under its maximums. Others may keep that for good.
    spare_by_node: FxHashMap<NodeId, NodeResources>,
    spare_quota: Vec<(AccountId, Resources)>,
}

impl BackfillHold {
    pub fn holder(&self) -> Holder {
        Holder { app: Arc::clone(self.app.name()), start: self.start }
    }

    pub fn spare_resources(&self, node: NodeId) -> Option<&NodeResources> {
        self.spare_by_node.get(&node)
    }

    /// Whether a task that starts now may still be there when the holder could start.
    fn is_outlasted_by(&self, terms: Terms, now: Time) -> bool {
        self.start.zip(terms.time_limit).is_none_or(|(start, limit)| now + limit > start)
    }

    /// A hold gives way to work that a guarantee covers, unless that guarantee is the holder's too.
    fn binds(&self, accounting: &Accounting, terms: Terms, total: &Demand, now: Time) -> bool {
        self.is_outlasted_by(terms, now)
            && accounting
                .covering(terms.leaf, total)
                .all(|queue| accounting.tree.is_within(self.terms.leaf, queue))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct BackfillHolds {
    /// In fair order.
    all: Vec<BackfillHold>,
    on_nodes: Vec<usize>,
    anti_affinity: Vec<AntiAffinityHold>,
    by_account: FxHashMap<AccountId, SmallVec<[usize; 1]>>,
    /// A hold has lapsed in this round. Nothing behind it holds until the next, or holders
    /// could pass the room around for ever, and the work behind them would get no turn.
    lapsed: bool,
    round: u64,
}

impl BackfillHolds {
    pub fn next_round(&mut self) {
        self.clear();
        self.round += 1;
    }

    pub fn clear(&mut self) {
        self.all.clear();
        self.on_nodes.clear();
        self.anti_affinity.clear();
        self.by_account.clear();
        self.lapsed = false;
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> &[BackfillHold] {
        &self.all
    }

    fn add(&mut self, hold: BackfillHold) {
        let number = self.all.len();
        self.on_nodes.extend((!hold.assignments.is_empty()).then_some(number));
        hold.spare_quota
            .iter()
            .for_each(|&(account, _)| self.by_account.entry(account).or_default().push(number));
        self.all.push(hold);
    }

    /// The holds on nodes that bind a request.
    pub fn on_nodes(
        &self,
        accounting: &Accounting,
        terms: Terms,
        total: &Demand,
        now: Time,
    ) -> SmallVec<[usize; 2]> {
        self.on_nodes
            .iter()
            .copied()
            .filter(|&number| self.all[number].binds(accounting, terms, total, now))
            .collect()
    }

    pub fn spares(&self, binding: &[usize]) -> Spares<'_> {
        binding.iter().map(|&number| (number, &self.all[number].spare_by_node)).collect()
    }

    /// The holds that keep quota which a request needs, each with the account.
    pub fn on_quota(
        &self,
        accounting: &Accounting,
        terms: Terms,
        total: &Demand,
        now: Time,
    ) -> impl Iterator<Item = (usize, AccountId)> {
        let accounts =
            accounting.accounts.of(terms.chain).take_while(|_| !self.by_account.is_empty());
        let sharing = accounts.flat_map(|(account, _)| {
            self.by_account
                .get(&account)
                .into_iter()
                .flatten()
                .map(move |&number| (number, account))
        });
        sharing.filter(move |&(number, account)| {
            let hold = &self.all[number];
            let mut spare = hold.spare_quota.iter().filter(|(held, _)| *held == account);
            spare.any(|(_, spare)| total.amounts().any(|(r, amount)| amount > spare[r]))
                && hold.binds(accounting, terms, total, now)
        })
    }

    /// Notes work that starts behind the holds, and keeps what it takes past their starts.
    pub fn debit_quota(
        &mut self,
        accounting: &Accounting,
        terms: Terms,
        total: &Demand,
        now: Time,
    ) {
        for (account, _) in
            accounting.accounts.of(terms.chain).take_while(|_| !self.by_account.is_empty())
        {
            for &number in self.by_account.get(&account).into_iter().flatten() {
                let hold = &mut self.all[number];
                if hold.is_outlasted_by(terms, now) {
                    let spare = hold.spare_quota.iter_mut().filter(|(held, _)| *held == account);
                    spare.for_each(|(_, spare)| {
                        total
                            .amounts()
                            .for_each(|(r, amount)| spare[r] = spare[r].saturating_sub(amount))
                    });
                }
            }
        }
    }

    /// As [`BackfillHolds::debit_quota`], for a node.
    pub fn debit_node(&mut self, terms: Terms, assignment: &Assignment, now: Time) {
        let outlasted = |&number: &usize| self.all[number].is_outlasted_by(terms, now);
        let outlasted: SmallVec<[usize; 2]> =
            self.on_nodes.iter().copied().filter(outlasted).collect();
        self.book(&outlasted, assignment);
    }

    pub fn book(&mut self, holds: &[usize], assignment: &Assignment) {
        self.edit_spares(holds, assignment.node.id, |resources| {
            resources.take(&assignment.shape.demand, &assignment.devices)
        });
    }

    pub fn unbook(&mut self, holds: &[usize], assignment: &Assignment) {
        self.edit_spares(holds, assignment.node.id, |resources| {
            resources.give(&assignment.shape.demand, &assignment.devices)
        });
    }

    fn edit_spares(&mut self, holds: &[usize], node: NodeId, edit: impl Fn(&mut NodeResources)) {
        for &number in holds {
            self.all[number].spare_by_node.get_mut(&node).into_iter().for_each(&edit);
        }
    }
}
