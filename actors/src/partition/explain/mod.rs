//! Says why work waits, from the reasons that the checks return, under the holds of the last round.

mod blockers;
mod locality;
mod outlook;
mod remedies;

pub(super) use self::blockers::{Censuses, first_blocker};
use self::blockers::{node_blocker, quota_blockers};
use self::locality::delay_blocker;
use self::outlook::{expected_start, occupants, place_in_line};
use self::remedies::remedies_for_nodes;
use super::actions::preempt;
use super::checks::admission;
use super::placement::delay;
use super::state::{Nomination, OpenGang, Partition, RequestClass};
use crate::model::{
    AppId, Blocker, Explanation, NoLoan, QueuePosition, Remedy, ResourceId, Resources, TaskId, Time,
};

/// Nodes that one question about many apps may look at. Scheduling waits meanwhile.
const CENSUS_READS_MAX: usize = 200_000;

/// The first blocker of each app's next request.
pub(crate) fn blockers(state: &Partition, apps: &[AppId], now: Time) -> Vec<Option<Blocker>> {
    let mut censuses = Censuses::with_budget(CENSUS_READS_MAX);
    let blocker = |&app| {
        transition(state, app).or_else(|| {
            let (_, class, requests) = state.pending.first_of(app)?;
            first_blocker(state, class, requests, &mut censuses, now)
        })
    };
    apps.iter().map(blocker).collect()
}

/// As [`blockers`], for single tasks.
pub(crate) fn task_blockers(
    state: &Partition,
    tasks: &[(AppId, TaskId)],
    now: Time,
) -> Vec<Option<Blocker>> {
    let mut censuses = Censuses::with_budget(CENSUS_READS_MAX);
    let blocker = |&(app, mut task): &(AppId, TaskId)| {
        let gangs = state.accounting.open_gangs();
        if gangs.has_changed(app) {
            // The next round may well start the task.
            return None;
        } else if let Some(gang) = gangs.get(app)
            && gang.role_of_waiting(task).is_some_and(|role| gang.withholds(role))
        {
            let Some(first) = gang.request_task() else { return Some(without_request(gang)) };
            task = first;
        }
        let Some((id, rank)) = state.pending.class_with(app, task) else {
            return transition(state, app);
        };
        let class = &state.pending[id];
        first_blocker(state, class, class.requests_of(rank), &mut censuses, now)
    };
    tasks.iter().map(blocker).collect()
}

pub(crate) fn explain(state: &Partition, app: AppId, now: Time) -> Option<Explanation> {
    if let Some(blocker) = transition(state, app) {
        let request = nomination_of(state, app).map(|nomination| &nomination.request);
        return Some(Explanation {
            tasks: request.map_or(0, |request| request.ask.tasks),
            asked: request.map_or(Resources::ZERO, |request| *request.ask.total.resources()),
            waiting_since: request.map_or(now, |request| request.since),
            blockers: vec![blocker],
            occupants: Vec::new(),
            place: QueuePosition::default(),
            remedies: Vec::new(),
            expected_start: None,
            holds: request.is_some(),
            may_evict_from: None,
            no_loan: None,
        });
    }
    let (place, class, requests) = state.pending.first_of(app)?;
    let mut blockers: Vec<_> = quota_blockers(state, class, now).collect();
    let on_nodes = node_blocker(state, class, now);
    let mut remedies: Vec<_> =
        blockers.iter().map(|blocker| remedies::for_quota(blocker, class, now)).collect();
    remedies.extend(
        on_nodes
            .iter()
            .map(|(blocker, shape)| remedies_for_nodes(state, blocker, shape, class, now)),
    );
    let occupants = occupants(state, class, on_nodes.as_ref().map(|&(_, shape)| shape));
    let holds_out =
        on_nodes.is_none().then(|| delay_blocker(state, class, requests, now)).flatten();
    remedies.extend(holds_out.iter().map(|_| vec![Remedy::SkipLocalityDelay]));
    let expected_start = holds_out.is_none().then(|| expected_start(state, app, place, class, now));
    remedies::agree_on_less(&mut remedies);
    blockers.extend(on_nodes.map(|(blocker, _)| blocker).or(holds_out));
    let hold = state
        .holds
        .iter()
        .find(|(_, hold)| hold.app.id == app && hold.ask.total == class.ask.total);
    let patient_until = delay::holds_out_until(state, class, now).unwrap_or(Time::ZERO);
    Some(Explanation {
        tasks: class.ask.tasks,
        asked: *class.ask.total.resources(),
        waiting_since: requests.since,
        blockers,
        occupants,
        place: place_in_line(state, class.terms.leaf, place.0),
        remedies,
        expected_start: expected_start.flatten(),
        holds: hold.is_some(),
        no_loan: no_loan(state, class, now),
        may_evict_from: preempt::may_evict_from(state, class, requests)
            .map(|from| from.max(patient_until)),
    })
}

fn nomination_of(state: &Partition, app: AppId) -> Option<&Nomination> {
    state.preemptions.nominations().iter().find(|nomination| nomination.request.app.id == app)
}

/// Why an open gang has not asked for its minimum.
fn without_request(gang: &OpenGang) -> Blocker {
    if gang.can_ask() {
        // The minimum adds up to more than can be counted.
        return Blocker::NoNodeFits(None);
    }
    let members = gang.groups.iter().map(|group| group.waiting_members.len().min(group.min)).sum();
    let min = gang.groups.iter().fold(0, |sum: u32, group| sum.saturating_add(group.min));
    Blocker::TooFewMembers { members, min }
}

/// For an app that waits only for tasks to stop, or for more members.
fn transition(state: &Partition, app: AppId) -> Option<Blocker> {
    if let Some(nomination) = nomination_of(state, app) {
        let mut nodes: Vec<_> =
            nomination.assignments.iter().map(|assignment| assignment.node.id).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let on_nodes = nodes
            .into_iter()
            .map(|node| state.accounting.running().stopping_on(node).count() as i64)
            .sum();
        let accounts = state.accounting.accounts().of(state.accounting.app(app).chain);
        let over = accounts.filter(|(_, account)| {
            admission::exceeds_max_with_loans(account, &nomination.request.ask.total)
        });
        let stopping = over
            .map(|(_, account)| {
                account.leaving[ResourceId::SLOTS] + account.loans.leaving[ResourceId::SLOTS]
            })
            .fold(on_nodes, i64::max);
        return Some(Blocker::Reclaiming { stopping: stopping as u32 });
    }
    if let Some(gang) = state.accounting.open_gangs().get(app) {
        return (gang.withheld_count() > 0 && !state.pending.has(app))
            .then(|| without_request(gang));
    }
    let info = state.accounting.find_app(app)?;
    let regrouping =
        info.gang.as_ref().is_some_and(|gang| gang.members.is_empty()) && !state.pending.has(app);
    regrouping.then_some(Blocker::Regrouping { stopping: info.charged })
}

fn no_loan(state: &Partition, class: &RequestClass, now: Time) -> Option<NoLoan> {
    class.ask.is_opportunistic().then(|| {
        if !state.accounting.tree().overcommits(class.terms.leaf) {
            return NoLoan::QueueOptsOut;
        }
        let fresh = state.node_cache.nodes().filter(|node| state.idle.is_fresh(node.id, now));
        NoLoan::NoIdleCapacity { measured: fresh.count() as u32 }
    })
}
