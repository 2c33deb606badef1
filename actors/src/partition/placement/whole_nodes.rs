//! Nodes for exclusive requests.
//!
//! What such a request is charged depends on its nodes. So it is first given their sizes, and from then on it is
//! an ordinary request for those amounts, which fits only empty nodes of exactly those capacities. Quotas, holds and
//! plans to evict never see any other amounts than those that are charged.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::compact::{CompactSearch, Levels};
use super::gang;
use super::overlay::{Base, ClusterOverlay};
use crate::model::{Demand, Node, NodeId, ResourceSet, Resources, Time};
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::checks::{admission, filter};
use crate::partition::state::{
    Ask, Assignment, Assignments, BackfillHolds, Binding, Occupancy, Partition, RequestClass,
    SizeChoices, SizeRange, SizeRank, size_rank,
};

/// A gang that a quota denies chooses again so often, each time by the resource that it lacked. The best mix under
/// several bounds is a knapsack problem.
const GANG_RETRIES_MAX: usize = 3;

/// A request plans evictions for no more sizes than this.
const SIZES_TO_EVICT_MAX: usize = 8;

/// What becomes of opportunistic tasks on a node that an exclusive task gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::partition) enum Loans {
    /// The caller recalls them. Nodes that have none are taken first.
    AreRecalled,
    RuleItOut,
}

/// Claims empty nodes for a request that has its sizes.
pub(in crate::partition) fn claim(
    state: &mut Partition,
    ask: &Ask,
    binding: &Binding,
    loans: Loans,
) -> Option<Assignments> {
    state.node_cache.catch_up_free();
    let assignments = find(state, ask, binding, loans)?;
    for assignment in &assignments {
        state.book(assignment, Occupancy::Placed);
    }
    Some(assignments.into())
}

/// What [`claim`] would give. The free nodes must have caught up.
pub(super) fn find(
    state: &Partition,
    ask: &Ask,
    binding: &Binding,
    loans: Loans,
) -> Option<Vec<Assignment>> {
    let ranks = || ask.kinds.iter().map(|(shape, _)| size_rank(shape.demand.resources()));
    let sizes = ranks().min().filter(|_| !ask.lacks_sizes())?..=ranks().max()?;
    let (empty, running) = (state.node_cache.free().empty_nodes(sizes), state.accounting.running());
    let unlent = empty.clone().filter(|&id| !running.has_loans_on(id));
    let lent = empty
        .take_while(|_| loans == Loans::AreRecalled && running.has_loans())
        .filter(|&id| running.has_loans_on(id));
    gang::unheld_overlay(state, binding)
        .assign(ask, unlent.chain(lent).filter_map(|id| state.node_cache.node(id)))
}

/// How the quotas stand to a size. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Admitted,
    /// A hold or an eviction could get it the quota.
    LacksQuota,
    /// By a budget that will renew, or by a limit on apps.
    Denied,
    Never,
}

/// A node that is large enough for one of the request's tasks.
struct Candidate<'a> {
    node: &'a Arc<Node>,
    size: &'a Resources,
    standing: Standing,
    is_barred: bool,
    /// When time limits and maintenance windows would let the request start there.
    ready_at: Time,
    /// These three are about its tasks that have not been told to stop.
    tasks: usize,
    has_unevictable_task: bool,
    has_protected_task: bool,
}

/// Chooses the sizes for a class's first request. It changes nothing.
pub(in crate::partition) struct Sizer<'a> {
    state: &'a Partition,
    class: &'a RequestClass,
    now: Time,
    was_denied: Cell<bool>,
}

impl<'a> Sizer<'a> {
    pub fn new(state: &'a Partition, class: &'a RequestClass, now: Time) -> Self {
        Self { state, class, now, was_denied: Cell::new(false) }
    }

    /// Whether a quota has denied any size that it has weighed.
    pub fn was_denied(&self) -> bool {
        self.was_denied.get()
    }

    pub fn range(&self) -> SizeRange {
        let (asked, sizes) = (self.class.asked(), self.state.node_cache.sizes());
        let mut least = Resources::ZERO;
        for (shape, count) in &asked.kinds {
            let fitting = sizes.clone().filter(|size| shape.demand.is_within(size)).copied();
            let smallest = fitting
                .reduce(|least, size| least.min_each(&size))
                .unwrap_or(*shape.demand.resources());
            let all =
                smallest.iter().map(|(r, amount)| (r, amount.saturating_mul((*count).into())));
            least = least.saturating_add(&all.collect());
        }
        let fits =
            |size| asked.kinds.iter().filter(|(shape, _)| shape.demand.is_within(size)).count();
        let mut useful = sizes.filter(|size| fits(size) > 0);
        let only =
            useful.next().filter(|size| useful.next().is_none() && fits(size) == asked.kinds.len());
        let only = only.and_then(|size| {
            asked.on_whole_nodes(
                asked.runs().map(|(shape, tasks)| (shape, tasks, size)),
                self.device_kinds(),
            )
        });
        SizeRange { least, only: only.map(Arc::new) }
    }

    /// The smallest empty nodes that the quotas allow, behind these holds. The free nodes must have caught up.
    pub fn for_empty_nodes(&self, least: &Resources, holds: &BackfillHolds) -> Option<Arc<Ask>> {
        let Partition { accounting, node_cache, .. } = self.state;
        if self.denial(&Demand::new(*least, ResourceSet::EMPTY), holds).is_some() {
            return None;
        }
        let binding = holds.binding(accounting, node_cache, self.class, self.now);
        let unheld = ClusterOverlay::unheld(node_cache, &holds.spares(&binding));
        let last_verdict = Cell::new(None);
        let is_admitted = |node: &&Arc<Node>| {
            let size = self.size_of(node);
            let known =
                last_verdict.get().filter(|&(last, _)| last == size).map(|(_, verdict)| verdict);
            let verdict =
                known.unwrap_or_else(|| self.denial(&self.demand_for(size), holds).is_none());
            last_verdict.set(Some((size, verdict)));
            verdict
        };
        let ranks =
            self.class.asked().kinds.iter().map(|(shape, _)| size_rank(shape.demand.resources()));
        let empty =
            node_cache.free().empty_nodes(ranks.min()?..=SizeRank::default().map(|_| i64::MAX));
        let nodes = empty.filter_map(|id| node_cache.node(id)).filter(is_admitted);
        let mut ask = self.assign(&unheld, nodes.clone())?;
        let compact = self.more_compact(&unheld, nodes.clone());
        if let Some(compact) = compact.filter(|ask| self.denial(&ask.total, holds).is_none()) {
            return Some(compact);
        }
        for _ in 0..GANG_RETRIES_MAX {
            let Some(DenialReason::Max { resource, .. } | DenialReason::Budget { resource, .. }) =
                self.denial(&ask.total, holds).map(|denial| denial.reason)
            else {
                break;
            };
            let mut nodes: Vec<_> = nodes.clone().collect();
            nodes.sort_by_key(|node| self.size_of(node)[resource]);
            ask = self.assign(&unheld, nodes.into_iter())?;
        }
        Some(ask)
    }

    /// For a request that cannot start. `waited_in_vain` counts its holds that have lapsed on each node.
    pub fn to_contend(&self, waited_in_vain: &FxHashMap<NodeId, u32>) -> SizeChoices {
        let (mut nodes, state) = (self.candidates(), self.state);
        let held: FxHashSet<_> = state.holds.assignments().map(|one| one.node.id).collect();
        let outlook =
            |one: &Candidate| (one.standing == Standing::Never, one.is_barred, one.standing);
        nodes.sort_by_key(|one| {
            let id = one.node.id;
            (
                outlook(one),
                held.contains(&id),
                waited_in_vain.get(&id),
                one.ready_at,
                one.tasks,
                size_rank(one.size),
            )
        });
        let soonest = self.assign_when_empty(nodes.iter());
        // Nodes that a gang may have one by one may be too large together.
        let smallest = soonest.as_ref().filter(|ask| ask.tasks > 1).and_then(|_| {
            nodes.sort_by_key(|one| (outlook(one), size_rank(one.size)));
            self.assign_when_empty(nodes.iter())
        });
        let to_hold =
            soonest.into_iter().chain(smallest).min_by_key(|ask| self.standing(&ask.total));
        let terms = self.class.terms;
        let may_evict =
            !terms.never_preempts && state.accounting.tree().gives_a_right_to_evict(terms.leaf);
        SizeChoices {
            to_hold: to_hold.unwrap_or_else(|| Arc::clone(self.class.asked())),
            to_evict: if may_evict { self.to_evict(nodes) } else { Vec::new() },
            made_at: self.now,
            windows: state.overlap_of(terms, self.now),
        }
    }

    /// The nodes that seem cheapest to clear, and then each size by itself.
    fn to_evict(&self, mut nodes: Vec<Candidate<'a>>) -> Vec<Arc<Ask>> {
        nodes.retain(|one| one.standing <= Standing::LacksQuota && !one.is_barred);
        nodes.sort_by_key(|one| {
            (
                one.has_unevictable_task,
                one.has_protected_task,
                one.standing,
                one.tasks,
                size_rank(one.size),
            )
        });
        let mut seen = FxHashSet::default();
        let sizes = nodes
            .iter()
            .map(|one| one.size)
            .filter(|&size| seen.insert(size))
            .take(SIZES_TO_EVICT_MAX);
        let alike = sizes
            .filter_map(|size| self.assign_when_empty(nodes.iter().filter(|one| one.size == size)));
        let mut asks: Vec<_> =
            self.assign_when_empty(nodes.iter()).into_iter().chain(alike).collect();
        asks.dedup_by(|later, first| later.has_sizes_of(first));
        asks
    }

    fn candidates(&self) -> Vec<Candidate<'a>> {
        let (Partition { accounting, node_cache, .. }, terms) = (self.state, self.class.terms);
        let (running, windows) = (accounting.running(), self.state.overlap_of(terms, self.now));
        let priority = self.class.first().app.request.priority;
        let mut standings = FxHashMap::default();
        let candidate = |node: &'a Arc<Node>| {
            let size = self.size_of(node);
            let mut kinds = self.class.asked().kinds.iter();
            kinds.find(|(shape, _)| {
                shape.demand.is_within(size) && filter::eligible(node_cache, shape, node.id).is_ok()
            })?;
            let staying = || running.on(node.id).filter(|(_, task)| !task.stopping);
            let ends =
                staying().map(|(id, _)| running.end_of(id).map_or(Time::NEVER, |(end, _)| end));
            Some(Candidate {
                node,
                size,
                standing: *standings
                    .entry(size)
                    .or_insert_with(|| self.standing(&self.demand_for(size))),
                is_barred: node_cache.maintenance().bars(windows, node.id),
                ready_at: node_cache.maintenance().first_start_on(
                    node.id,
                    ends.fold(self.now, Time::max),
                    terms.time_limit,
                ),
                tasks: staying().count(),
                has_unevictable_task: staying().any(|(_, task)| match &task.allocation.app {
                    app if app.queue_id == terms.leaf => priority <= app.request.priority,
                    app => !accounting.is_above_guarantee(app.queue_id),
                }),
                has_protected_task: staying().any(|(_, task)| !task.allocation.shape.preemptible),
            })
        };
        node_cache.nodes().filter_map(candidate).collect()
    }

    /// With the tasks that run counting for affinity rules, if the request fits so.
    fn assign_when_empty<'c>(
        &self,
        nodes: impl Iterator<Item = &'c Candidate<'a>> + Clone,
    ) -> Option<Arc<Ask>>
    where
        'a: 'c,
    {
        let mut bases = [Base::Vacated(self.state.accounting.running()), Base::Empty].into_iter();
        bases.find_map(|base| {
            self.assign(
                &ClusterOverlay::new(&self.state.node_cache, base),
                nodes.clone().map(|one| one.node),
            )
        })
    }

    /// The request with the sizes of the earliest of these nodes that take it.
    fn assign(
        &self,
        overlay: &ClusterOverlay<'a>,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
    ) -> Option<Arc<Ask>> {
        self.with_sizes_of(&overlay.assign(self.class.asked(), nodes)?)
    }

    /// As [`Sizer::assign`], if later nodes would leave a compact request in fewer domains than the earliest.
    fn more_compact(
        &self,
        overlay: &ClusterOverlay<'a>,
        nodes: impl Iterator<Item = &'a Arc<Node>> + Clone,
    ) -> Option<Arc<Ask>> {
        let asked = self.class.asked();
        let levels = Levels::of(&self.state.node_cache, asked)?;
        let search = CompactSearch::beside(&self.state.accounting, self.class.first().app.id);
        let (earliest, used) = (overlay.assign(asked, nodes.clone())?, search.used(&levels));
        let compact =
            search.assign(overlay, asked, &nodes.map(|node| node.id).collect::<Vec<_>>())?;
        (levels.spans(&compact, &used) < levels.spans(&earliest, &used)).then_some(())?;
        self.with_sizes_of(&compact)
    }

    fn with_sizes_of(&self, assignments: &[Assignment]) -> Option<Arc<Ask>> {
        let asked = self.class.asked();
        let tasks = asked.runs().flat_map(|(shape, tasks)| tasks.map(move |task| (shape, task)));
        let runs = tasks
            .zip(assignments)
            .map(|((shape, task), one)| (shape, task..task + 1, self.size_of(&one.node)));
        asked.on_whole_nodes(runs, self.device_kinds()).map(Arc::new)
    }

    fn standing(&self, total: &Demand) -> Standing {
        let mut accounts = self.state.accounting.accounts().of(self.class.terms.chain);
        if !accounts.all(|(_, account)| admission::fits_with(account, total, |_| 0)) {
            return Standing::Never;
        }
        match self.denial(total, &BackfillHolds::default()).map(|denial| denial.reason) {
            None => Standing::Admitted,
            Some(DenialReason::Max { .. } | DenialReason::Held { .. }) => Standing::LacksQuota,
            Some(DenialReason::Budget { renews_at: None, .. }) => Standing::Never,
            Some(DenialReason::Budget { .. } | DenialReason::MaxApps { .. }) => Standing::Denied,
        }
    }

    pub fn denial(&self, demand: &Demand, holds: &BackfillHolds) -> Option<Denial> {
        let (app, terms) = (self.class.first().app.id, self.class.terms);
        let applicant = Applicant { app, terms, demand, counts_loans: false, has_begun: false };
        let denial = admission::admit(&self.state.accounting, holds, applicant, self.now).err()?;
        self.was_denied.set(true);
        if let Some(at) = denial.renews_at() {
            self.state.await_renewal(at);
        }
        Some(denial)
    }

    fn size_of(&self, node: &Node) -> &'a Resources {
        &self.state.node_cache.cached(node.id).expect("the node is there").capacity
    }

    fn demand_for(&self, size: &Resources) -> Demand {
        Demand::whole_node(size, self.device_kinds())
    }

    fn device_kinds(&self) -> ResourceSet {
        self.state.accounting.tree().device_kinds()
    }
}
