//! Says why work waits, by the same tests and the same holds that the last round applied.

mod blockers;
mod delay;
mod outlook;
mod remedies;

pub(super) use self::blockers::Censuses;
use super::preemption::Nomination;
use super::state::Partition;
use crate::model::{
    AppId, Blocker, Explanation, PlaceInLine, Remedy, ResourceId, Resources, TaskId, Time,
};

/// Nodes that one question about many apps may look at. Scheduling waits meanwhile.
const CENSUS_READS_MAX: usize = 200_000;

impl Partition {
    /// The first blocker of each app's next request.
    pub fn blockers(&self, apps: &[AppId], now: Time) -> Vec<Option<Blocker>> {
        let mut censuses = Censuses::with_budget(CENSUS_READS_MAX);
        let blocker = |&app| {
            self.transition(app).or_else(|| {
                let (_, class, member) = self.pending.first_of(app)?;
                self.first_blocker((class, member), &mut censuses, now)
            })
        };
        apps.iter().map(blocker).collect()
    }

    /// As [`Partition::blockers`], for single tasks.
    pub fn task_blockers(&self, tasks: &[(AppId, TaskId)], now: Time) -> Vec<Option<Blocker>> {
        let mut censuses = Censuses::with_budget(CENSUS_READS_MAX);
        let blocker = |&(app, task): &(AppId, TaskId)| match self.pending.class_with(app, task) {
            Some((id, rank)) => self.first_blocker(
                (&self.pending[id], self.pending[id].member(rank)),
                &mut censuses,
                now,
            ),
            None => self.transition(app),
        };
        tasks.iter().map(blocker).collect()
    }

    pub fn explain(&self, app: AppId, now: Time) -> Option<Explanation> {
        if let Some(blocker) = self.transition(app) {
            let request = self.nomination_of(app).map(|nomination| &nomination.request);
            return Some(Explanation {
                tasks: request.map_or(0, |request| request.ask.tasks),
                asked: request.map_or(Resources::ZERO, |request| *request.ask.total.resources()),
                waiting_since: request.map_or(now, |request| request.since),
                blockers: vec![blocker],
                occupants: Vec::new(),
                place: PlaceInLine::default(),
                remedies: Vec::new(),
                expected_start: None,
                holds: request.is_some(),
                may_evict_from: None,
                no_loan: None,
            });
        }
        let (place, class, member) = self.pending.first_of(app)?;
        let mut blockers: Vec<_> = self.quota_blockers(class, now).collect();
        let resources = self.node_blocker(class, now);
        let mut remedies: Vec<_> =
            blockers.iter().map(|blocker| remedies::for_quota(blocker, class, now)).collect();
        remedies.extend(
            resources
                .iter()
                .map(|(blocker, shape)| self.remedies_for_nodes(blocker, shape, class, now)),
        );
        let occupants = self.occupants(class, resources.as_ref().map(|&(_, shape)| shape));
        let holds_out =
            resources.is_none().then(|| self.delay_blocker(class, member, now)).flatten();
        remedies.extend(holds_out.iter().map(|_| vec![Remedy::StopHoldingOut]));
        let expected_start =
            holds_out.is_none().then(|| self.expected_start(app, place, class, now));
        remedies::agree_on_less(&mut remedies);
        blockers.extend(resources.map(|(blocker, _)| blocker).or(holds_out));
        let hold = self
            .holds
            .all()
            .iter()
            .find(|hold| hold.app.id == app && hold.ask.total == class.ask.total);
        let patient_until = self.holds_out_until(class, now).unwrap_or(Time::ZERO);
        Some(Explanation {
            tasks: class.ask.tasks,
            asked: *class.ask.total.resources(),
            waiting_since: member.since,
            blockers,
            occupants,
            place: self.place_in_line(class.terms.leaf, place.0),
            remedies,
            expected_start: expected_start.flatten(),
            holds: hold.is_some(),
            no_loan: self.no_loan(class, now),
            may_evict_from: self.may_evict_from(class, member).map(|from| from.max(patient_until)),
        })
    }

    fn nomination_of(&self, app: AppId) -> Option<&Nomination> {
        self.preemptions.nominations().iter().find(|nomination| nomination.request.app.id == app)
    }

    /// For an app that waits only for tasks to stop.
    fn transition(&self, app: AppId) -> Option<Blocker> {
        if let Some(nomination) = self.nomination_of(app) {
            let mut nodes: Vec<_> =
                nomination.assignments.iter().map(|assignment| assignment.node.id).collect();
            nodes.sort_unstable();
            nodes.dedup();
            let on_nodes = nodes
                .into_iter()
                .map(|node| self.accounting.running.stopping_on(node).count() as i64)
                .sum();
            let accounts = self.accounting.accounts.of(self.accounting.apps[&app].chain);
            let over = accounts.filter(|(_, account)| {
                let is_over = |(r, _)| account.headroom(r) < account.loans.used[r];
                nomination.request.ask.total.amounts().any(is_over)
                    || !account.admits_apps_beside_loans(0)
            });
            let stopping = over
                .map(|(_, account)| {
                    account.leaving[ResourceId::SLOTS] + account.loans.leaving[ResourceId::SLOTS]
                })
                .fold(on_nodes, i64::max);
            return Some(Blocker::Reclaiming { stopping: stopping as u32 });
        }
        let info = self.accounting.apps.get(&app)?;
        let regrouping = info.gang.as_ref().is_some_and(|gang| gang.members.is_empty())
            && !self.pending.has(app);
        regrouping.then_some(Blocker::Regrouping { stopping: info.charged })
    }
}
