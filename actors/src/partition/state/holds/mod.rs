//! Backfill holds: resources and quota kept for a waiting request as they free, against the work behind it.

mod lifetime;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::accounting::{AccountId, Accounting};
use super::nodes::{Assignment, CounterId, Domain, NodeCache, Overlap};
use super::pending::{AdmissionTerms, Ask, ClassId, Place, RequestClass};
use crate::model::{App, Demand, Holder, NodeId, NodeResources, QueueId, Resources, Time};

/// The numbers of the holds whose resources a request must leave alone.
pub(in crate::partition) type BindingHolds = SmallVec<[usize; 2]>;

/// What keeps a request off resources that are free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::partition) struct Binding {
    pub holds: BindingHolds,
    /// The maintenance windows that it would run into.
    pub windows: Overlap,
}

impl Binding {
    pub fn of_windows(windows: Overlap) -> Self {
        Self { holds: BindingHolds::new(), windows }
    }
}

/// What a [`Binding`] leaves of the nodes.
#[derive(Default)]
pub(in crate::partition) struct Spares<'a> {
    /// What each hold leaves of its nodes, with the hold's number.
    pub by_hold: SmallVec<[(usize, &'a FxHashMap<NodeId, NodeResources>); 2]>,
    /// Nothing is left of a node that has one of these.
    pub windows: Overlap,
}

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

    pub fn spare_under(&self, account: AccountId) -> Option<&Resources> {
        self.spare_quota.iter().find(|(held, _)| *held == account).map(|(_, spare)| spare)
    }

    /// Whether a task with this end may still be there when the holder could start.
    pub fn is_outlasted_by(&self, end: Option<Time>) -> bool {
        self.start.zip(end).is_none_or(|(start, end)| end > start)
    }

    /// A hold gives way to work that a guarantee covers, unless that guarantee is the holder's too.
    fn binds(
        &self,
        accounting: &Accounting,
        terms: AdmissionTerms,
        total: &Demand,
        now: Time,
    ) -> bool {
        self.is_outlasted_by(terms.end(now))
            && accounting.tree().path(terms.leaf).all(|queue| {
                !accounting.coverage(queue, total.resources()).is_whole()
                    || accounting.tree().is_within(self.terms.leaf, queue)
            })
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

/// The turn in which a hold was taken.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct HoldTurn {
    pub class: ClassId,
    pub place: Place,
    /// When to see whether it lapses, if nothing changes before.
    pub judge_at: Time,
}

#[derive(Clone, Copy, Debug)]
struct Taken {
    turn: HoldTurn,
    round: u64,
    /// Among the holds of its round.
    position: usize,
}

/// Holds on nodes last for one round. One on quota alone stands until it is released.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct BackfillHolds {
    all: Slab<BackfillHold>,
    /// By the same numbers.
    taken: Slab<Taken>,
    /// These three are in fair order.
    of_this_round: Vec<usize>,
    on_nodes: Vec<usize>,
    anti_affinity: Vec<AntiAffinityHold>,
    by_account: FxHashMap<AccountId, SmallVec<[usize; 1]>>,
    by_class: FxHashMap<ClassId, SmallVec<[usize; 1]>>,
    by_time_to_judge: BTreeSet<(Time, usize)>,
    /// Those that keep some request from starting.
    in_the_way: FxHashSet<usize>,
    /// The accounts whose holds the next round plans anew.
    due: FxHashSet<AccountId>,
    /// Those that the first round from some time on does. No round is run for them.
    due_later: BTreeSet<(Time, AccountId)>,
    /// When each leaf's ban on holding begins, and when it ends.
    bans: BTreeSet<(Time, QueueId)>,
    /// The nodes on which work has started behind a hold, since that was last taken.
    debited: Vec<NodeId>,
    /// Whether a request has found no nodes in this round while some were held.
    has_met_a_miss: bool,
    nodes_to_retry: Vec<NodeId>,
    /// A hold has lapsed in this round. Nothing behind it holds until the next, or holders
    /// could pass the resources around for ever, and the work behind them would get no turn.
    lapsed: bool,
    round: u64,
    /// When the round before this one ran, and when this one does.
    round_times: [Time; 2],
}

impl Index<usize> for BackfillHolds {
    type Output = BackfillHold;

    fn index(&self, number: usize) -> &BackfillHold {
        &self.all[number]
    }
}

impl BackfillHolds {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &BackfillHold)> + Clone {
        self.all.iter()
    }

    /// The numbers of the holds that keep quota of the account.
    pub fn on_account(&self, account: AccountId) -> &[usize] {
        self.by_account.get(&account).map_or(&[], SmallVec::as_slice)
    }

    pub fn of_class(&self, class: ClassId) -> &[usize] {
        self.by_class.get(&class).map_or(&[], SmallVec::as_slice)
    }

    pub fn count_on_nodes(&self) -> usize {
        self.on_nodes.len()
    }

    pub fn numbers_on_nodes(&self) -> &[usize] {
        &self.on_nodes
    }

    pub fn of_nodes(&self) -> impl Iterator<Item = &BackfillHold> {
        self.on_nodes.iter().map(|&number| &self.all[number])
    }

    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.of_nodes().flat_map(|hold| &hold.assignments)
    }

    /// What all the holds on the node leave of it, if there are any.
    pub fn spare_on(&self, node: NodeId) -> Option<Resources> {
        let spares = self
            .of_nodes()
            .filter_map(|hold| hold.spare_resources(node))
            .map(|spare| *spare.free());
        spares.reduce(|least, spare| least.min_each(&spare))
    }

    pub fn take_debited_nodes(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.debited)
    }

    pub fn add(&mut self, hold: BackfillHold, turn: HoldTurn, node_cache: &NodeCache) {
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
        let holder = self.push(hold, turn);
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
            let number = self.push(further, turn);
            self.anti_affinity.push(AntiAffinityHold { number, against, own_leaf_only });
        }
    }

    /// As [`BackfillHolds::on_nodes`], with the anti-affinity holds and the maintenance windows that bind the
    /// class's requests.
    pub fn binding(
        &self,
        accounting: &Accounting,
        node_cache: &NodeCache,
        class: &RequestClass,
        now: Time,
    ) -> Binding {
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
        Binding { holds: binding, windows: node_cache.maintenance().overlap(now, terms.time_limit) }
    }

    /// Whether a hold on affinity is among these.
    pub fn any_on_affinity(&self, numbers: &[usize]) -> bool {
        self.anti_affinity.iter().any(|further| numbers.contains(&further.number))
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

    pub fn spares(&self, binding: &Binding) -> Spares<'_> {
        let by_hold = binding.holds.iter().map(|&number| (number, &self.all[number].spare_by_node));
        Spares { by_hold: by_hold.collect(), windows: binding.windows }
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
            hold.spare_under(account)
                .is_some_and(|spare| total.amounts().any(|(r, amount)| amount > spare[r]))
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
                if hold.is_outlasted_by(terms.end(now)) {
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
        let outlasted = |&number: &usize| self.all[number].is_outlasted_by(terms.end(now));
        let outlasted: BindingHolds = self.on_nodes.iter().copied().filter(outlasted).collect();
        self.book(&outlasted, assignment);
        self.debited.extend((!outlasted.is_empty()).then_some(assignment.node.id));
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
