//! Says why work waits, from the reasons that the checks return, under the holds of the last round.
//!
//! A question is answered in slices, and scheduling goes on between them. So it keeps nothing that refers
//! into the state, and the parts of a long answer may be of different instants.

mod blockers;
mod budget;
mod census;
mod expected_start;
mod locality;
mod occupants;
mod position;
mod quotas;
mod reached_limits;
mod remedies;

use std::sync::Arc;
use std::task::{Poll, ready};

use self::blockers::resume_first_blocker;
pub(super) use self::blockers::{Censuses, first_blocker};
pub(crate) use self::budget::Budget;
use self::census::NodeCount;
use self::expected_start::{ExpectedStart, PendingRequest, requests_foreseen_max};
use self::locality::delay_blocker;
use self::occupants::Occupants;
use self::position::Position;
use self::quotas::quota_blockers;
pub(crate) use self::reached_limits::{limit_bound, reached_limits};
use self::remedies::{RemediesOnOneNode, remedies_for_nodes};
use super::actions::preempt;
use super::checks::admission;
use super::placement::delay;
use super::state::{AppRequests, Ask, Nomination, OpenGang, Partition, Place, RequestClass};
use crate::model::{
    AppId, Blocker, Explanation, NoLoan, Remedy, ResourceId, Shape, TaskId, Time, Wait,
};
use crate::partition::actions::preempt::recall;

/// Nodes that one question about many apps may look at in all.
const CENSUS_READS_MAX: usize = 200_000;

/// About what it costs to check an app's quotas, in reads of a node.
const READS_PER_APP: usize = 16;

/// A search for the first blocker of some tasks, or of their apps' next requests.
#[derive(Debug)]
pub(crate) struct BlockerSearch {
    subjects: Vec<(AppId, Option<TaskId>)>,
    /// For the first of the subjects.
    found: Vec<Option<Wait>>,
    censuses: Censuses,
}

impl BlockerSearch {
    pub fn new() -> Self {
        let censuses = Censuses::with_budget(CENSUS_READS_MAX);
        Self { subjects: Vec::new(), found: Vec::new(), censuses }
    }

    pub fn add(&mut self, app: AppId, task: Option<TaskId>) {
        self.subjects.push((app, task));
    }

    /// Gives a blocker or none for each subject, in the order that they were added.
    pub fn resume(
        &mut self,
        state: &Partition,
        now: Time,
        budget: &mut Budget,
    ) -> Poll<Vec<Option<Wait>>> {
        while let Some(&(app, task)) = self.subjects.get(self.found.len()) {
            ready!(budget.check());
            let (blocker, is_behind) = match request_of(state, app, task) {
                Subject::Request(class, requests) => {
                    let censuses = &mut self.censuses;
                    let blocker =
                        resume_first_blocker(state, class, requests, censuses, now, budget);
                    (ready!(blocker), class.first().app.id != app)
                }
                Subject::Settled(blocker) => (blocker, false),
            };
            self.found.push(blocker.map(|blocker| Wait { blocker, is_behind }));
            budget.spend(READS_PER_APP);
        }
        Poll::Ready(std::mem::take(&mut self.found))
    }
}

enum Subject<'a> {
    Request(&'a RequestClass, &'a AppRequests),
    /// No request is pending, and this is the answer.
    Settled(Option<Blocker>),
}

/// The request that the task waits in, or without a task the app's next.
fn request_of(state: &Partition, app: AppId, task: Option<TaskId>) -> Subject<'_> {
    let Some(mut task) = task else {
        return match (transition(state, app), state.pending.first_of(app)) {
            (None, Some((_, class, requests))) => Subject::Request(class, requests),
            (blocker, _) => Subject::Settled(blocker),
        };
    };
    let gangs = state.accounting.open_gangs();
    if gangs.has_changed(app) {
        // The next round may well start the task.
        return Subject::Settled(None);
    } else if let Some(gang) = gangs.get(app)
        && gang.role_of_waiting(task).is_some_and(|role| gang.withholds(role))
    {
        let Some(first) = gang.request_task() else {
            return Subject::Settled(Some(without_request(state, gang)));
        };
        task = first;
    }
    let Some((id, rank)) = state.pending.class_with(app, task) else {
        return Subject::Settled(transition(state, app));
    };
    let class = &state.pending[id];
    Subject::Request(class, class.requests_of(rank))
}

/// Works out the full explanation of the request that a task waits in, or of an app's next.
#[derive(Debug)]
pub(crate) struct Explainer {
    app: AppId,
    task: Option<TaskId>,
    findings: Option<Box<Findings>>,
    /// How often the app has had another next request than in the slice before.
    restarts: u32,
}

impl Explainer {
    pub fn new(app: AppId, task: Option<TaskId>) -> Self {
        Self { app, task, findings: None, restarts: 0 }
    }

    pub fn resume(
        &mut self,
        state: &Partition,
        now: Time,
        budget: &Budget,
    ) -> Poll<Option<Explanation>> {
        let (class, requests) = match request_of(state, self.app, self.task) {
            Subject::Request(class, requests) => (class, requests),
            Subject::Settled(blocker) => {
                return Poll::Ready(blocker.map(|it| explain_transition(state, self.app, it, now)));
            }
        };
        let Some((mut place, ..)) = state.pending.first_of(self.app) else {
            return Poll::Ready(None);
        };
        // A task that is asked about may have others of its app ahead of it.
        let mut ahead_in_run = 0;
        if let Some(position) = self.task.and_then(|task| requests.position_of(task)) {
            (place.1, ahead_in_run) = position;
        } else if self.task.is_some() {
            place.1 = requests.next_task().0 + 1;
        }
        if self.findings.take_if(|findings| !Arc::ptr_eq(&findings.ask, &class.ask)).is_some() {
            self.restarts += 1;
        }
        // Slices double at each restart, so that an app whose requests keep starting gets its answer.
        let budget =
            &mut Budget::new(budget.left().saturating_mul(2usize.saturating_pow(self.restarts)));
        let findings = self.findings.get_or_insert_with(|| Box::new(Findings::new(class)));
        findings.ahead_in_run = ahead_in_run as usize;
        findings.resume(state, place, class, requests, now, budget).map(Some)
    }
}

/// The parts of an explanation that take long, in the order that they are worked out.
#[derive(Debug)]
struct Findings {
    ask: Arc<Ask>,
    /// `None` once it has given the next two.
    count: Option<NodeCount>,
    on_nodes: Option<(Blocker, Arc<Shape>)>,
    locality_delay: Option<Blocker>,
    on_one_node: RemediesOnOneNode,
    occupants: Occupants,
    position: Position,
    /// The identical tasks of its app that have the same place, and come first.
    ahead_in_run: usize,
    expected_start: Option<ExpectedStart>,
}

impl Findings {
    fn new(class: &RequestClass) -> Self {
        let ask = &class.ask;
        Self {
            ask: Arc::clone(ask),
            count: Some(NodeCount::new(ask)),
            on_nodes: None,
            locality_delay: None,
            on_one_node: RemediesOnOneNode::default(),
            occupants: Occupants::default(),
            position: Position::new(class.history.awaits_maintenance),
            ahead_in_run: 0,
            expected_start: None,
        }
    }

    fn resume(
        &mut self,
        state: &Partition,
        place: Place,
        class: &RequestClass,
        requests: &AppRequests,
        now: Time,
        budget: &mut Budget,
    ) -> Poll<Explanation> {
        if let Some(count) = &mut self.count {
            self.on_nodes = ready!(count.resume(state, class, now, budget));
            self.count = None;
            if self.on_nodes.is_none() {
                self.locality_delay = delay_blocker(state, class, requests, now, budget);
            }
        }
        let crowded_out = self.on_nodes.as_ref().map(|(_, shape)| &**shape);
        if let Some(shape) = crowded_out {
            ready!(self.on_one_node.resume(state, shape, class, now, budget));
        }
        ready!(self.occupants.resume(state, class, crowded_out, budget));
        ready!(self.position.resume(state, class.terms.leaf, place, budget));
        if let Some(mut ahead) = self.position.take_requests_ahead()
            && ahead.len() + self.ahead_in_run <= requests_foreseen_max(state)
            && self.locality_delay.is_none()
            && !quota_blockers(state, class, now).any(|one| matches!(one, Blocker::Budget { .. }))
        {
            let (app, terms) = (requests.app.id, class.terms);
            let identical = |_| PendingRequest { app, terms, ask: Arc::clone(&class.ask) };
            ahead.extend((0..self.ahead_in_run).map(identical));
            self.expected_start = Some(ExpectedStart::new(state, class, ahead, now));
        }
        let expected_start = match &mut self.expected_start {
            Some(forecast) => ready!(forecast.resume(state, requests.app.id, class, budget)),
            None => None,
        };
        Poll::Ready(Explanation { expected_start, ..self.explanation(state, class, requests, now) })
    }

    fn explanation(
        &self,
        state: &Partition,
        class: &RequestClass,
        requests: &AppRequests,
        now: Time,
    ) -> Explanation {
        let mut blockers: Vec<_> = quota_blockers(state, class, now).collect();
        let mut remedies: Vec<_> =
            blockers.iter().map(|blocker| remedies::for_quota(blocker, class, now)).collect();
        if let Some((blocker, shape)) = &self.on_nodes {
            remedies.push(remedies_for_nodes(blocker, shape, class, &self.on_one_node, now));
            blockers.push(blocker.clone());
        }
        if let Some(blocker) = &self.locality_delay {
            remedies.push(vec![Remedy::SkipLocalityDelay]);
            blockers.push(blocker.clone());
        }
        if class.ask.is_exclusive() {
            // It would be charged for its whole node all the same.
            for choices in &mut remedies {
                choices.retain(|remedy| !matches!(remedy, Remedy::AskForLess(_)));
            }
        }
        remedies::agree_on_less(&mut remedies);
        let lacked =
            ResourceId::all().filter(|&r| blockers.iter().any(|one| lacks(one, r))).collect();
        let mut holds = state.holds.iter().map(|(_, hold)| hold);
        let patient_until = delay::holds_out_until(state, class, now).unwrap_or(Time::ZERO);
        Explanation {
            tasks: class.ask.tasks,
            asked: *class.ask.total.resources(),
            waiting_since: requests.since,
            blockers,
            occupants: self.occupants.found(),
            place: self.position.found(state, class.terms),
            remedies,
            expected_start: None,
            holds: holds
                .any(|hold| hold.app.id == requests.app.id && hold.ask.total == class.ask.total),
            no_loan: no_loan(state, class, now),
            may_evict_from: preempt::may_evict_for(state, class, requests, lacked)
                .map(|from| from.max(patient_until)),
        }
    }
}

fn lacks(blocker: &Blocker, lacked: ResourceId) -> bool {
    match blocker {
        Blocker::Max { resource, .. } => *resource == lacked,
        Blocker::NoNodeFits(Some(census)) | Blocker::GangDoesNotFit { census, .. } => {
            census.short[lacked.index()] > 0 || census.in_use > 0
        }
        _ => false,
    }
}

fn explain_transition(state: &Partition, app: AppId, blocker: Blocker, now: Time) -> Explanation {
    let explanation = Explanation::without_request(vec![blocker], now);
    let Some(Nomination { request, .. }) = nomination_of(state, app) else { return explanation };
    Explanation {
        tasks: request.ask.tasks,
        asked: *request.ask.total.resources(),
        waiting_since: request.since,
        holds: true,
        ..explanation
    }
}

fn nomination_of(state: &Partition, app: AppId) -> Option<&Nomination> {
    let nominations = state.preemptions.nominations();
    nominations.of_app(app).min().map(|id| &nominations[id])
}

/// Why an open gang has not asked for its minimum.
fn without_request(state: &Partition, gang: &OpenGang) -> Blocker {
    if gang.can_ask() && state.accounting.open_gangs().must_let_others_finish(gang) {
        return Blocker::BehindGang;
    } else if gang.can_ask() {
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
            .map(|node| {
                let running = state.accounting.running();
                let loans = if nomination.request.ask.is_exclusive()
                    || recall::are_slots_lent(state, node)
                {
                    running.stopping_loans_on(node)
                } else {
                    0
                };
                (running.stopping_on(node).count() + loans) as i64
            })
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
            .then(|| without_request(state, gang));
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
