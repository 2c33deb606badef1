//! Says why work waits, by the same tests and the same holds that the last round applied.

mod blockers;
mod delay;
mod outlook;
mod remedies;

pub(super) use self::blockers::Censuses;
use super::preemption::Reservation;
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
                let (_, lane, member) = self.line.first_of(app)?;
                self.first_blocker((lane, member), &mut censuses, now)
            })
        };
        apps.iter().map(blocker).collect()
    }

    /// As [`Partition::blockers`], for single tasks.
    pub fn task_blockers(&self, tasks: &[(AppId, TaskId)], now: Time) -> Vec<Option<Blocker>> {
        let mut censuses = Censuses::with_budget(CENSUS_READS_MAX);
        let blocker = |&(app, task): &(AppId, TaskId)| match self.line.lane_with(app, task) {
            Some((id, rank)) => {
                self.first_blocker((&self.line[id], self.line[id].member(rank)), &mut censuses, now)
            }
            None => self.transition(app),
        };
        tasks.iter().map(blocker).collect()
    }

    pub fn explain(&self, app: AppId, now: Time) -> Option<Explanation> {
        if let Some(blocker) = self.transition(app) {
            let request = self.reservation_of(app).map(|reservation| &reservation.request);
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
        let (place, lane, member) = self.line.first_of(app)?;
        let mut blockers: Vec<_> = self.quota_blockers(lane, now).collect();
        let room = self.room_blocker(lane, now);
        let mut remedies: Vec<_> =
            blockers.iter().map(|blocker| remedies::for_quota(blocker, lane, now)).collect();
        remedies.extend(
            room.iter().map(|(blocker, shape)| self.remedies_for_room(blocker, shape, lane, now)),
        );
        let occupants = self.occupants(lane, room.as_ref().map(|&(_, shape)| shape));
        let holds_out = room.is_none().then(|| self.delay_blocker(lane, member, now)).flatten();
        remedies.extend(holds_out.iter().map(|_| vec![Remedy::StopHoldingOut]));
        let expected_start =
            holds_out.is_none().then(|| self.expected_start(app, place, lane, now));
        remedies::agree_on_less(&mut remedies);
        blockers.extend(room.map(|(blocker, _)| blocker).or(holds_out));
        let hold = self
            .holds
            .all()
            .iter()
            .find(|hold| hold.app.id == app && hold.ask.total == lane.ask.total);
        let patient_until = self.holds_out_until(lane, now).unwrap_or(Time::ZERO);
        Some(Explanation {
            tasks: lane.ask.tasks,
            asked: *lane.ask.total.resources(),
            waiting_since: member.since,
            blockers,
            occupants,
            place: self.place_in_line(lane.terms.leaf, place.0),
            remedies,
            expected_start: expected_start.flatten(),
            holds: hold.is_some(),
            no_loan: self.no_loan(lane, now),
            may_evict_from: self.may_evict_from(lane, member).map(|from| from.max(patient_until)),
        })
    }

    fn reservation_of(&self, app: AppId) -> Option<&Reservation> {
        self.preemptions.reservations().iter().find(|reservation| reservation.request.app.id == app)
    }

    /// For an app that waits only for tasks to stop.
    fn transition(&self, app: AppId) -> Option<Blocker> {
        if let Some(reservation) = self.reservation_of(app) {
            let mut nodes: Vec<_> = reservation.seats.iter().map(|seat| seat.node.id).collect();
            nodes.sort_unstable();
            nodes.dedup();
            let on_nodes = nodes
                .into_iter()
                .map(|node| self.books.roster.stopping_on(node).count() as i64)
                .sum();
            let meters = self.books.meters.of(self.books.dossiers[&app].payer);
            let over = meters.filter(|(_, meter)| {
                let is_over = |(r, _)| meter.headroom(r) < meter.loans.used[r];
                reservation.request.ask.total.amounts().any(is_over)
                    || !meter.admits_apps_beside_loans(0)
            });
            let stopping = over
                .map(|(_, meter)| {
                    meter.leaving[ResourceId::SLOTS] + meter.loans.leaving[ResourceId::SLOTS]
                })
                .fold(on_nodes, i64::max);
            return Some(Blocker::Reclaiming { stopping: stopping as u32 });
        }
        let dossier = self.books.dossiers.get(&app)?;
        let regrouping = dossier.gang.as_ref().is_some_and(|gang| gang.members.is_empty())
            && !self.line.has(app);
        regrouping.then_some(Blocker::Regrouping { stopping: dossier.charged })
    }
}
