//! Finds the cheapest node for a goal, by a best-first search of the survey's tree. A span of nodes is
//! split, and a node priced, only when its lower bound is the least that is left.
//!
//! What a plan learns before it has chosen anything holds for the next plan too, and is kept through the
//! round. What it learns later rests on its own victims, and goes with it.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::rights::Scope;
use super::search::VictimSearch;
use crate::model::{NodeId, ResourceId, ResourceSet, ShapeId};
use crate::partition::state::{AccountId, Overlap, Span};
use crate::policy::Score;
use crate::policy::victims::Cost;

/// Past this many entries, and this many more for each node, all kept prices are dropped.
const ENTRIES_KEPT_MAX: usize = 1 << 14;
const ENTRIES_KEPT_PER_NODE: usize = 16;

/// What victims are sought for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Goal {
    Node(ShapeId),
    Quota(AccountId, ResourceId),
}

/// How a plan weighs its candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Weighing {
    pub spares_protected: bool,
    pub spares_guarantees: bool,
    pub spares_budgets: bool,
    /// The number of tasks over which the cost of a whole gang is spread, if it is.
    pub spreads_gangs_over: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PricesKey {
    scope: Scope,
    windows: Overlap,
    weighing: Weighing,
    goal: Goal,
}

/// What it costs to reach a goal on one node. The lowest is best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    /// The victims free nothing that the node lacks and the guarantee lists.
    pub beside_the_guarantee: bool,
    /// What they take from queues that have only so much to give, where a plan minds that.
    pub from_guarded: Score,
    /// What a victim under a disruption budget frees, where a plan takes the largest of those first.
    pub from_budget: Option<Reverse<i64>>,
    pub cost: Cost,
}

/// One goal, as a plan sees it at present.
pub(super) trait Pricer {
    type Found;

    fn price(&self, node: NodeId) -> Option<(Price, Self::Found)>;

    /// By the survey, and so without the plan's own changes. `None` if no node there could do.
    fn lower_bound(&self, span: Span) -> Option<Price>;

    /// Whether the span's nodes need more victims than their queues can still give to this plan.
    fn needs_too_many(&self, _: Span) -> bool {
        false
    }

    /// The only nodes that can do, if the plan has narrowed them down.
    fn confinement(&self) -> Option<Vec<NodeId>> {
        None
    }

    /// Whether the plan's own choices can make nodes cheaper that it has not touched.
    fn is_private(&self) -> bool {
        false
    }
}

/// No node of the span is cheaper, unless it has an entry of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    price: Price,
    span: Span,
}

#[derive(Default)]
struct Heap(BinaryHeap<Reverse<Entry>>);

impl Heap {
    fn push(&mut self, price: Price, span: Span) {
        self.0.push(Reverse(Entry { price, span }));
    }

    fn push_unpriced(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        let entry = |node| Reverse(Entry { price: Price::default(), span: Span::of(node) });
        self.0.extend(nodes.into_iter().map(entry));
    }

    fn least(&self) -> Option<Entry> {
        self.0.peek().map(|entry| entry.0)
    }

    /// Takes out the least entry, however often it is there. Returns whether it was this one.
    fn pop_if(&mut self, entry: Entry) -> bool {
        let length = self.0.len();
        while self.least() == Some(entry) {
            self.0.pop();
        }
        self.0.len() < length
    }
}

/// The prices for one goal, on the nodes as they really are.
struct NodePrices {
    heap: Heap,
    /// The resources whose lack has ruled nodes out or set their prices.
    lacked: ResourceSet,
    /// That of the Partition's state when they were begun.
    version: u64,
    changes_seen: usize,
}

#[derive(Default)]
pub(super) struct KeptPrices {
    by_key: FxHashMap<PricesKey, NodePrices>,
    entries: usize,
    /// The nodes that have really changed in this round.
    changes: Vec<NodeId>,
}

impl KeptPrices {
    pub fn note_changes(&mut self, nodes: Vec<NodeId>) {
        if !self.by_key.is_empty() {
            self.changes.extend(nodes);
        }
    }

    pub fn forget(&mut self, key: &PricesKey) {
        self.remove(key);
    }

    fn remove(&mut self, key: &PricesKey) -> Option<NodePrices> {
        let prices = self.by_key.remove(key)?;
        self.entries -= prices.heap.0.len();
        Some(prices)
    }

    /// `None` also if it is cheaper to begin again than to catch up.
    fn take(&mut self, key: &PricesKey) -> Option<NodePrices> {
        let mut prices = self.remove(key)?;
        let unseen = &self.changes[prices.changes_seen..];
        (unseen.len() <= prices.heap.0.len()).then_some(())?;
        prices.heap.push_unpriced(unseen.iter().copied());
        prices.changes_seen = self.changes.len();
        Some(prices)
    }

    fn keep(&mut self, key: PricesKey, prices: NodePrices, nodes: usize) {
        self.remove(&key);
        if self.entries > ENTRIES_KEPT_MAX + ENTRIES_KEPT_PER_NODE * nodes {
            self.by_key.clear();
            self.entries = 0;
        }
        self.entries += prices.heap.0.len();
        self.by_key.insert(key, prices);
    }
}

/// One plan's search for one goal.
struct GoalSearch {
    real: NodePrices,
    /// The entries that it has taken out of `real`, and that hold again without this plan.
    taken: Vec<Entry>,
    /// Prices that rest on the plan.
    own: Heap,
    touched_seen: usize,
    /// The node that was last found, which has no entry even if the plan has not used it.
    last_found: Option<NodeId>,
    is_shared: bool,
}

/// One plan's searches. They hand their prices on to the next plan when they are dropped.
pub(super) struct PlanPrices<'a> {
    search: &'a VictimSearch<'a>,
    weighing: Weighing,
    by_goal: RefCell<FxHashMap<Goal, GoalSearch>>,
    /// The nodes on which the plan has victims or assignments.
    touched: Vec<NodeId>,
    lacked: Cell<ResourceSet>,
}

impl<'a> PlanPrices<'a> {
    pub fn new(search: &'a VictimSearch<'a>, weighing: Weighing) -> Self {
        let (by_goal, touched, lacked) = Default::default();
        Self { search, weighing, by_goal, touched, lacked }
    }

    /// The plan has changed the node.
    pub fn touch(&mut self, node: NodeId) {
        self.touched.push(node);
    }

    /// For a [`Pricer`], when the lack of a resource rules a node out or sets its price.
    pub fn note_lack(&self, resource: ResourceId) {
        self.lacked.set(self.lacked.get().with(resource));
    }

    /// All that has been [noted](Self::note_lack) for the last goal, by this plan and by earlier ones.
    pub fn lacked(&self) -> ResourceSet {
        self.lacked.get()
    }

    /// The cheapest node for a goal, and of equals the first, with what the pricer found there.
    pub fn cheapest<P: Pricer>(&self, goal: Goal, pricer: &P) -> Option<(NodeId, P::Found)> {
        let mut by_goal = self.by_goal.borrow_mut();
        let goal = by_goal.entry(goal).or_insert_with(|| self.begin(goal, pricer));
        self.lacked.set(goal.real.lacked);
        let touched = self.touched[goal.touched_seen..].iter().copied();
        goal.own.push_unpriced(touched.chain(goal.last_found));
        goal.touched_seen = self.touched.len();
        let found = self.search_for(goal, pricer);
        goal.last_found = found.as_ref().map(|&(node, _)| node);
        goal.real.lacked = self.lacked.get();
        found
    }

    fn key(&self, goal: Goal) -> PricesKey {
        PricesKey {
            scope: self.search.scope,
            windows: self.search.windows,
            weighing: self.weighing,
            goal,
        }
    }

    fn begin(&self, goal: Goal, pricer: &impl Pricer) -> GoalSearch {
        let (search, key, confinement) = (self.search, self.key(goal), pricer.confinement());
        let is_shared = confinement.is_none() && !pricer.is_private();
        let kept = if is_shared { search.prices.borrow_mut().take(&key) } else { None };
        if kept.as_ref().is_some_and(|kept| kept.version != search.version) {
            search.inherited.borrow_mut().push(key);
        }
        let real = kept.unwrap_or_else(|| {
            self.lacked.take();
            let mut heap = Heap::default();
            let spans: Vec<_> = if let Some(nodes) = confinement {
                heap.push_unpriced(nodes.iter().copied().filter(|&id| search.is_unsurveyed(id)));
                nodes.into_iter().map(Span::of).collect()
            } else {
                heap.push_unpriced(search.unsurveyed_nodes());
                vec![search.survey.all()]
            };
            push_bounds(&mut heap, spans.into_iter(), pricer);
            let changes_seen = search.prices.borrow().changes.len();
            NodePrices { heap, lacked: self.lacked.get(), version: search.version, changes_seen }
        });
        let (taken, own) = Default::default();
        GoalSearch { real, taken, own, touched_seen: 0, last_found: None, is_shared }
    }

    fn search_for<P: Pricer>(
        &self,
        goal: &mut GoalSearch,
        pricer: &P,
    ) -> Option<(NodeId, P::Found)> {
        let (has_chosen, mut has_met_refusal) = (!self.touched.is_empty(), false);
        loop {
            let entry = goal.least()?;
            let (is_real, node) = (goal.real.heap.pop_if(entry), entry.span.first);
            goal.own.pop_if(entry);
            if entry.span.width() > 1 {
                if has_met_refusal && pricer.needs_too_many(entry.span) {
                    goal.taken.push(entry);
                } else {
                    push_bounds(&mut goal.real.heap, entry.span.parts(), pricer);
                }
                continue;
            }
            if is_real && has_chosen {
                goal.taken.push(entry);
            }
            let Some((price, found)) = pricer.price(node) else {
                has_met_refusal = true;
                continue;
            };
            let priced = Entry { price, span: entry.span };
            if price <= entry.price || goal.least().is_none_or(|next| priced < next) {
                goal.taken.extend((!has_chosen).then_some(priced));
                return Some((node, found));
            }
            let heap = if has_chosen { &mut goal.own } else { &mut goal.real.heap };
            heap.push(price, entry.span);
        }
    }
}

impl GoalSearch {
    fn least(&self) -> Option<Entry> {
        self.real.heap.least().into_iter().chain(self.own.least()).min()
    }
}

fn push_bounds(heap: &mut Heap, spans: impl Iterator<Item = Span>, pricer: &impl Pricer) {
    for span in spans {
        if let Some(price) = pricer.lower_bound(span) {
            heap.push(price, span);
        }
    }
}

impl Drop for PlanPrices<'_> {
    fn drop(&mut self) {
        let nodes = self.search.survey.node_count();
        for (goal, GoalSearch { mut real, taken, is_shared, .. }) in self.by_goal.take() {
            if is_shared {
                real.heap.0.extend(taken.into_iter().map(Reverse));
                self.search.prices.borrow_mut().keep(self.key(goal), real, nodes);
            }
        }
    }
}
