//! The tests that a class fails, with their numbers.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::locality::delay_blocker;
use crate::model::{Blocker, Misfit, Node, NodeCensus, Obstacle, Shape, ShapeId, Time};
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::checks::filter::Unfit;
use crate::partition::checks::{admission, filter};
use crate::partition::placement::gang;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{
    AppRequests, BindingHolds, BlockedOn, Partition, RequestClass, Violation,
};

/// What one question has found out about the nodes, for single tasks.
pub(in crate::partition) struct Censuses {
    reads_left: usize,
    known: FxHashMap<(ShapeId, BindingHolds), Option<Blocker>>,
}

impl Censuses {
    pub fn with_budget(reads: usize) -> Self {
        Self { reads_left: reads, known: FxHashMap::default() }
    }
}

pub(in crate::partition) fn first_blocker(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
    censuses: &mut Censuses,
    now: Time,
) -> Option<Blocker> {
    let quota = quota_blockers(state, class, now).next();
    quota
        .or_else(|| counted_node_blocker(state, class, censuses, now))
        .or_else(|| delay_blocker(state, class, requests, now))
}

fn counted_node_blocker(
    state: &Partition,
    class: &RequestClass,
    censuses: &mut Censuses,
    now: Time,
) -> Option<Blocker> {
    let key =
        class.ask.gang.is_none().then(|| (class.ask.kinds[0].0.id, binding(state, class, now)));
    if let Some(known) = key.as_ref().and_then(|key| censuses.known.get(key)) {
        return known.clone();
    }
    if censuses.reads_left == 0 {
        return class
            .blocked_on()
            .filter(|&blocked_on| blocked_on != BlockedOn::LocalityDelay)
            .map(|_| Blocker::NoNodeFits(None));
    }
    censuses.reads_left =
        censuses.reads_left.saturating_sub(state.node_cache.size() * class.ask.kinds.len());
    let blocker = node_blocker(state, class, now).map(|(blocker, _)| blocker);
    censuses.known.extend(key.map(|key| (key, blocker.clone())));
    blocker
}

/// What the admission check has against the class's first request, given the holds that were ahead of it.
fn denials(state: &Partition, class: &RequestClass, now: Time) -> Vec<Denial> {
    // Any other request would evict the opportunistic tasks.
    let counts_loans = class.ask.is_opportunistic() || class.blocked_on() == Some(BlockedOn::Lent);
    let applicant = Applicant {
        app: class.first().app.id,
        terms: class.terms,
        demand: &class.ask.total,
        counts_loans,
    };
    let mut denials = admission::denials(&state.accounting, &state.holds, applicant, now);
    denials.retain(|denial| !matches!(denial.reason, DenialReason::Held { hold } if !is_ahead(state, hold, class)));
    denials
}

pub(super) fn quota_blockers(
    state: &Partition,
    class: &RequestClass,
    now: Time,
) -> impl Iterator<Item = Blocker> {
    denials(state, class, now).into_iter().map(|denial| {
        let account = &state.accounting.accounts()[denial.account];
        let limit = account.name.clone();
        match denial.reason {
            DenialReason::MaxApps { running, max } => Blocker::MaxApps { limit, running, max },
            DenialReason::Max { resource, used } => Blocker::Max {
                limit,
                resource,
                asked: class.ask.total.resources()[resource],
                used,
                max: account.max[resource],
            },
            DenialReason::Held { hold } => {
                Blocker::QuotaHeld { limit, holder: state.holds[hold].holder() }
            }
        }
    })
}

/// Whether the hold's turn came before the class's, or would have if the class had needed one.
pub(super) fn is_ahead(state: &Partition, number: usize, class: &RequestClass) -> bool {
    if let Some(is_ahead) = state.holds.was_taken_before(number, class.history.turn) {
        return is_ahead;
    }
    let (hold, tree) = (&state.holds[number], state.accounting.tree());
    let (theirs, own) = (hold.terms.leaf, class.terms.leaf);
    if theirs == own {
        let is_own = Arc::ptr_eq(&hold.ask, &class.ask) && hold.terms == class.terms;
        return !is_own && state.holds.turn_of(number).place < state.pending.place_of(class);
    }
    // The two are ranked where their paths part. A parent's own apps come before its children's.
    let rank = |leaf, other| {
        let apart = tree.path(leaf).take_while(|&queue| !tree.is_within(other, queue)).last();
        apart.map(|queue| state.accounting.queue_rank(queue))
    };
    !tree[theirs].waiting.is_empty() && rank(theirs, own) < rank(own, theirs)
}

/// The holds that are ahead of the class and bind it.
pub(super) fn binding(state: &Partition, class: &RequestClass, now: Time) -> BindingHolds {
    let mut binding = state.holds.binding(&state.accounting, &state.node_cache, class, now);
    binding.retain(|number| is_ahead(state, *number, class));
    binding
}

/// With the shape that it is about.
pub(super) fn node_blocker<'a>(
    state: &Partition,
    class: &'a RequestClass,
    now: Time,
) -> Option<(Blocker, &'a Shape)> {
    let binding = binding(state, class, now);
    let unheld = gang::unheld_overlay(state, &binding);
    if class.ask.gang.is_some() && unheld.can_fit(&class.ask) {
        return None;
    }
    let count = |(shape, needed): &'a (Arc<Shape>, u32)| {
        let (census, mut fitting) = census(state, shape, &binding);
        if class.ask.gang.is_some() && state.node_cache.affinity_index().constrains(shape) {
            fitting = unheld.most(shape, *needed, class.ask.kinds.len() > 1);
        }
        (&**shape, *needed, fitting, Box::new(census))
    };
    let part_fitting = |needed: u32, fitting: u32| f64::from(fitting) / f64::from(needed);
    let kinds = class.ask.kinds.iter().map(count);
    let (shape, needed, fitting, census) =
        kinds.min_by(|a, b| part_fitting(a.1, a.2).total_cmp(&part_fitting(b.1, b.2)))?;
    match class.ask.gang {
        Some(_) => Some((
            Blocker::GangDoesNotFit { tasks: class.ask.tasks, needed, fitting, census },
            shape,
        )),
        None => (fitting == 0).then_some((Blocker::NoNodeFits(Some(census)), shape)),
    }
}

/// Why each node that takes no task of the shape refuses it, and how many the others take.
fn census(state: &Partition, shape: &Shape, binding: &[usize]) -> (NodeCensus, u32) {
    let mut census = NodeCensus::default();
    let mut held = vec![0; binding.len()];
    let mut fitting: u32 = 0;
    let (overlay, node_cache) =
        (ClusterOverlay::new(&state.node_cache, Base::Now), &state.node_cache);
    for (node, mut resources) in overlay.scan() {
        census.nodes += 1;
        if let Err(unfit) = overlay.fit(shape, node, &resources) {
            *tally(&mut census, shape, node, unfit) += 1;
            continue;
        }
        for (&number, held) in binding.iter().zip(&mut held) {
            let before = filter::copies(node_cache, shape, node.id, &resources);
            state.holds[number].spare_resources(node.id).inspect(|spare| resources.narrow(spare));
            *held += u32::from(filter::copies(node_cache, shape, node.id, &resources) < before);
        }
        fitting = fitting.saturating_add(filter::copies(node_cache, shape, node.id, &resources));
    }
    let holders = binding.iter().map(|&number| state.holds[number].holder());
    census.held = holders.zip(held).filter(|&(_, nodes)| nodes > 0).collect();
    (census, fitting)
}

/// For a node that fails the shape's selector, or else a rule.
pub(super) fn obstacle(shape: &Shape, node: &Node, violation: Option<Violation>) -> Obstacle {
    let failure = shape.require.as_ref().and_then(|require| require.first_failure(&node.labels));
    let rule = violation
        .and_then(|Violation(position)| shape.affinity_terms.as_ref()?.rules.get(position?));
    let own = failure.cloned().map(Obstacle::Require).or_else(|| rule.cloned().map(Obstacle::Rule));
    own.unwrap_or(Obstacle::Avoided)
}

fn tally<'a>(census: &'a mut NodeCensus, shape: &Shape, node: &Node, unfit: Unfit) -> &'a mut u32 {
    let count = |obstacles: &'a mut Vec<(Obstacle, u32)>, violation| {
        let obstacle = obstacle(shape, node, violation);
        let position =
            obstacles.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
                obstacles.push((obstacle, 0));
                obstacles.len() - 1
            });
        &mut obstacles[position].1
    };
    match unfit {
        Unfit::Unselected => count(&mut census.obstacles, None),
        Unfit::Affinity(violation) => count(&mut census.obstacles, Some(violation)),
        Unfit::SetAside => &mut census.set_aside,
        Unfit::Managed => &mut census.managed,
        Unfit::RunsCommands => &mut census.run_commands,
        Unfit::Resources(Misfit::Closed) => &mut census.drained,
        Unfit::Resources(Misfit::TooSmall(resource)) => &mut census.too_small[resource.index()],
        Unfit::Resources(Misfit::Short(resource)) => &mut census.short[resource.index()],
    }
}
