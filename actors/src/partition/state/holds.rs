//! Backfill holds: resources and quota kept for a waiting request as they free, against the work behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::accounting::{AccountId, Accounting};
use super::nodes::{Assignment, CounterId, Domain, NodeCache};
use super::pending::{AdmissionTerms, Ask, RequestClass};
use crate::model::{App, Demand, Holder, NodeId, NodeResources, Resources, Time};

/// The numbers of the holds whose resources a request must leave alone.
pub(in crate::partition) type BindingHolds = SmallVec<[usize; 2]>;

/// What each of some holds leaves of its nodes, with the hold's number.
pub(in crate::partition) type Spares<'a> =
    SmallVec<[(usize, &'a FxHashMap<NodeId, NodeResources>); 2]>;

#[derive(Clone, Debug)]
pub(in crate::partition) struct BackfillHold {
    pub app: Arc<App>,
    pub terms: AdmissionTerms,
    pub ask: Arc<Ask>,
    /// When time limits will have freed what it needs.
    pub start: Option<Time>,
    /// Empty if it holds only quota, or is an [`AntiAffinityHold`].
    pub assignments: Vec<Assignment>,
    /// What it will leave of its nodes, and under its maximums. Others may keep that for good.
    pub spare_by_node: FxHashMap<NodeId, NodeResources>,
    pub spare_quota: Vec<(AccountId, Resources)>,
}

impl BackfillHold {
    pub fn holder(&self) -> Holder {
        Holder { app: Arc::clone(self.app.name()), start: self.start }
    }

    pub fn spare_resources(&self, node: NodeId) -> Option<&NodeResources> {
        self.spare_by_node.get(&node)
    }

    /// Whether a task that starts now may still be there when the holder could start.
    fn is_outlasted_by(&self, terms: AdmissionTerms, now: Time) -> bool {
        self.start.zip(terms.time_limit).is_none_or(|(start, limit)| now + limit > start)
    }

    /// A hold gives way to work that a guarantee covers, unless that guarantee is the holder's too.
    fn binds(
        &self,
        accounting: &Accounting,
        terms: AdmissionTerms,
        total: &Demand,
        now: Time,
    ) -> bool {
        self.is_outlasted_by(terms, now)
            && accounting
                .covering(terms.leaf, total)
                .all(|queue| accounting.tree().is_within(self.terms.leaf, queue))
    }
}

/// A further hold for a holder with anti-affinity. It leaves nothing of its nodes, and binds only the
/// tasks that would keep the holder off them.
#[derive(Clone, Debug)]
struct AntiAffinityHold {
    number: usize,
    against: CounterId,
    /// It goes beyond the held nodes, and no team may shut another out of a whole zone.
    own_leaf_only: bool,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct BackfillHolds {
    /// In fair order.
    all: Vec<BackfillHold>,
    on_nodes: Vec<usize>,
    anti_affinity: Vec<AntiAffinityHold>,
    by_account: FxHashMap<AccountId, SmallVec<[usize; 1]>>,
    /// A hold has lapsed in this round. Nothing behind it holds until the next, or holders
    /// could pass the resources around for ever, and the work behind them would get no turn.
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

    /// The numbers of the holds that keep quota of the account.
    pub fn on_account(&self, account: AccountId) -> &[usize] {
        self.by_account.get(&account).map_or(&[], SmallVec::as_slice)
    }

    pub fn count_on_nodes(&self) -> usize {
        self.on_nodes.len()
    }

    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.on_nodes.iter().flat_map(|&number| &self.all[number].assignments)
    }

    pub fn has_lapsed(&self) -> bool {
        self.lapsed
    }

    pub fn note_lapse(&mut self) {
        self.lapsed = true;
    }

    pub fn add(&mut self, hold: BackfillHold, node_cache: &NodeCache) {
        let affinity_index = node_cache.affinity_index();
        let mut closed: BTreeMap<(CounterId, bool), BTreeSet<Domain>> = BTreeMap::new();
        for assignment in &hold.assignments {
            for (counter, domain) in
                affinity_index.avoided_counts(&assignment.shape, assignment.node.id)
            {
                let own_leaf_only = domain != Domain::Node(assignment.node.id);
                closed.entry((counter, own_leaf_only)).or_default().insert(domain);
            }
        }
        let holder = self.len();
        self.push(hold);
        for ((against, own_leaf_only), domains) in closed {
            let nodes =
                domains.into_iter().flat_map(|domain| affinity_index.label_index().members(domain));
            let hold = &self.all[holder];
            let further = BackfillHold {
                app: Arc::clone(&hold.app),
                ask: Arc::clone(&hold.ask),
                assignments: Vec::new(),
                spare_by_node: nodes.map(|node| (node, NodeResources::default())).collect(),
                spare_quota: Vec::new(),
                ..*hold
            };
            self.anti_affinity.push(AntiAffinityHold {
                number: self.len(),
                against,
                own_leaf_only,
            });
            self.push(further);
        }
    }

    /// As [`BackfillHolds::on_nodes`], with the anti-affinity holds that bind the class's requests.
    pub fn binding(
        &self,
        accounting: &Accounting,
        node_cache: &NodeCache,
        class: &RequestClass,
        now: Time,
    ) -> BindingHolds {
        let (terms, ask) = (class.terms, &class.ask);
        let mut binding = self.on_nodes(accounting, terms, &ask.total, now);
        for further in &self.anti_affinity {
            let hold = &self.all[further.number];
            let mut counters = ask
                .kinds
                .iter()
                .flat_map(|(shape, _)| node_cache.affinity_index().counts_in(shape));
            if (!further.own_leaf_only || hold.terms.leaf == terms.leaf)
                && counters.any(|&counter| counter == further.against)
                && hold.binds(accounting, terms, &ask.total, now)
            {
                binding.push(further.number);
            }
        }
        binding
    }

    fn push(&mut self, hold: BackfillHold) {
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
        terms: AdmissionTerms,
        total: &Demand,
        now: Time,
    ) -> BindingHolds {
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
        terms: AdmissionTerms,
        total: &Demand,
        now: Time,
    ) -> impl Iterator<Item = (usize, AccountId)> {
        let accounts =
            accounting.accounts().of(terms.chain).take_while(|_| !self.by_account.is_empty());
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
        terms: AdmissionTerms,
        total: &Demand,
        now: Time,
    ) {
        for (account, _) in
            accounting.accounts().of(terms.chain).take_while(|_| !self.by_account.is_empty())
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
    pub fn debit_node(&mut self, terms: AdmissionTerms, assignment: &Assignment, now: Time) {
        let outlasted = |&number: &usize| self.all[number].is_outlasted_by(terms, now);
        let outlasted: BindingHolds = self.on_nodes.iter().copied().filter(outlasted).collect();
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
