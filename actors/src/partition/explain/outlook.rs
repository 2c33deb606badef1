//! Who is in a request's way, who is ahead of it, and when it may start.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::blockers::is_ahead;
use crate::model::{
    AppId, Misfit, Occupant, QueueId, QueuePosition, Resources, RunningTaskId, Shape, Time,
};
use crate::partition::checks::admission;
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::checks::filter::Unfit;
use crate::partition::placement::forecast::Forecast;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::placement::request;
use crate::partition::state::{
    AdmissionTerms, Ask, BackfillHolds, BlockedOn, Partition, Place, RequestClass,
};
use crate::policy::app_order::Rank;

const OCCUPANTS_MAX: usize = 5;
const QUEUES_AHEAD_MAX: usize = 20;

/// Requests ahead, times nodes, that a forecast may play through. Further back, no start is given.
const FORECAST_READS_MAX: usize = 2_000_000;
const FORECAST_REQUESTS_MAX: usize = 10_000;

/// The apps that count towards a maximum that blocks the class, or that hold what `crowded_out`
/// lacks on nodes that are large enough for it, or that a rule keeps it away from.
pub(super) fn occupants(
    state: &Partition,
    class: &RequestClass,
    crowded_out: Option<&Shape>,
) -> Vec<Occupant> {
    let accounting = &state.accounting;
    let mut in_the_way: FxHashSet<RunningTaskId> = FxHashSet::default();
    let applicant = Applicant {
        app: class.first().app.id,
        terms: class.terms,
        demand: &class.ask.total,
        counts_loans: false,
    };
    for Denial { account, reason, .. } in
        admission::denials(accounting, &BackfillHolds::default(), applicant, Time::ZERO)
    {
        let counted = accounting.running().iter().filter(|(_, running_task)| {
            let task = &running_task.allocation;
            let uses_it = match reason {
                DenialReason::Max { resource, .. } => task.shape.demand.resources()[resource] > 0,
                DenialReason::MaxApps { .. } | DenialReason::Held { .. } => true,
            };
            uses_it && accounting.accounts().charges(accounting.app(task.app.id).chain, account)
        });
        in_the_way.extend(counted.map(|(id, _)| id));
    }
    if let Some(shape) = crowded_out {
        let overlay = ClusterOverlay::new(&state.node_cache, Base::Now);
        for (node, resources) in overlay.scan() {
            let fit = overlay.fit(shape, node, &resources);
            if let Err(Unfit::Affinity(_)) = fit {
                let running_tasks = accounting.running().on(node.id);
                let counted = running_tasks.filter(|(_, task)| {
                    state.node_cache.affinity_index().affects(&task.allocation.shape, shape)
                });
                in_the_way.extend(counted.map(|(id, _)| id));
            } else if let Err(Unfit::Resources(Misfit::Short(_))) = fit {
                let running_tasks = accounting.running().on(node.id);
                let crowding = running_tasks.filter(|(_, task)| {
                    task.allocation
                        .shape
                        .demand
                        .amounts()
                        .any(|(r, _)| resources.lacks(r, &shape.demand))
                });
                in_the_way.extend(crowding.map(|(id, _)| id));
            }
        }
    }
    largest_apps(state, in_the_way)
}

fn largest_apps(state: &Partition, running_tasks: FxHashSet<RunningTaskId>) -> Vec<Occupant> {
    let mut apps: FxHashMap<AppId, Occupant> = FxHashMap::default();
    for task in running_tasks.into_iter().map(|id| &state.accounting.running()[id].allocation) {
        let empty = || Occupant { app: Arc::clone(&task.app), tasks: 0, used: Resources::ZERO };
        let occupant = apps.entry(task.app.id).or_insert_with(empty);
        occupant.tasks += 1;
        task.shape.demand.add_to(&mut occupant.used);
    }
    let mut apps: Vec<_> = apps.into_values().collect();
    apps.sort_by_cached_key(|o| {
        (
            Reverse(state.accounting.capacity().dominant_share(&o.used, &Resources::ZERO, 1.0)),
            o.app.id,
        )
    });
    apps.truncate(OCCUPANTS_MAX);
    apps
}

pub(super) fn place_in_line(state: &Partition, leaf: QueueId, rank: Rank) -> QueuePosition {
    let tree = state.accounting.tree();
    let ranks =
        || state.pending.waiting_apps().filter(|&(queue, _)| queue == leaf).map(|(_, rank)| rank);
    let mut path: Vec<_> = tree.path(leaf).filter(|&queue| queue != QueueId::ROOT).collect();
    path.reverse();
    let ahead_of = |own: QueueId| {
        let rivals = tree
            .queues()
            .filter(|(_, queue)| queue.parent == tree[own].parent && !queue.waiting.is_empty());
        let mut ahead: Vec<_> = rivals
            .map(|(id, queue)| (state.accounting.queue_rank(id), &queue.config.path))
            .collect();
        ahead.retain(|&(queue_rank, _)| queue_rank < state.accounting.queue_rank(own));
        ahead.sort();
        ahead.into_iter().map(|(_, path)| path.clone())
    };
    QueuePosition {
        position: ranks().filter(|&other| other <= rank).count() as u32,
        waiting_apps: ranks().count() as u32,
        queues_ahead: path.into_iter().flat_map(ahead_of).take(QUEUES_AHEAD_MAX).collect(),
    }
}

pub(super) fn expected_start(
    state: &Partition,
    app: AppId,
    place: Place,
    class: &RequestClass,
    now: Time,
) -> Option<Time> {
    let leaf = class.terms.leaf;
    let most = FORECAST_REQUESTS_MAX.min(FORECAST_READS_MAX / state.node_cache.size().max(1));
    let mut ahead: Vec<(Place, AppId, AdmissionTerms, &Ask)> = Vec::new();
    for other in state
        .pending
        .classes()
        .filter(|other| other.terms.leaf == leaf && other.blocked_on() != Some(BlockedOn::Never))
    {
        let requests = state
            .pending
            .requests_in(other)
            .take_while(|&(theirs, _)| theirs < place)
            .take(most + 1);
        ahead.extend(
            requests.map(|(theirs, requests)| (theirs, requests.app.id, other.terms, &*other.ask)),
        );
        (ahead.len() <= most).then_some(())?;
    }
    ahead.sort_by_key(|&(place, ..)| place);
    ahead.retain(|&(_, _, terms, ask)| request::could_ever_start(state, terms, ask));

    let holds =
        state.holds.numbers_on_nodes().iter().filter(|&&number| is_ahead(state, number, class));
    let holders = holds
        .map(|&number| &state.holds[number])
        .filter(|hold| hold.terms.leaf != leaf && state.pending.has(hold.app.id));
    let first = holders.map(|hold| (hold.app.id, hold.terms, &*hold.ask));
    let then = ahead.into_iter().map(|(_, app, terms, ask)| (app, terms, ask));
    let mut forecast = Forecast::new(&state.accounting, &state.node_cache, now);
    for (app, terms, ask) in first.chain(then).chain([(app, class.terms, &*class.ask)]) {
        let assignments = forecast.wait_for_nodes(app, terms, ask)?;
        forecast.start(app, terms, assignments);
    }
    Some(forecast.at)
}
