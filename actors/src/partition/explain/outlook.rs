//! Who is in a request's way, who is ahead of it, and when it may start.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    AppId, Misfit, Occupant, PlaceInLine, QueueId, Resources, Shape, TenantId, Time,
};
use crate::partition::holds::Forecast;
use crate::partition::line::{Ask, Berth, Lane, Place, Terms};
use crate::partition::nodes::{Base, Sketch, Unfit};
use crate::partition::state::Partition;
use crate::policy::app_order::Rank;

const OCCUPANTS_MAX: usize = 5;
const QUEUES_AHEAD_MAX: usize = 20;

/// Requests ahead, times nodes, that a forecast may play through. Further back, no start is given.
const FORECAST_READS_MAX: usize = 2_000_000;
const FORECAST_REQUESTS_MAX: usize = 10_000;

impl Partition {
    /// The apps that count towards a maximum that blocks the lane, or that hold what `crowded_out`
    /// lacks on nodes that are large enough for it, or that a rule keeps it away from.
    pub(super) fn occupants(&self, lane: &Lane, crowded_out: Option<&Shape>) -> Vec<Occupant> {
        let (books, total) = (&self.books, &lane.ask.total);
        let mut in_the_way: FxHashSet<TenantId> = FxHashSet::default();
        for (id, meter) in books.meters.of(lane.terms.payer) {
            let (excesses, full): (Vec<_>, _) =
                (meter.excesses(total).collect(), lane.terms.adds_an_app && !meter.admits_an_app());
            let tenants = books.roster.iter().take_while(|_| full || !excesses.is_empty());
            let counted = tenants.filter(|(_, tenant)| {
                let task = &tenant.allocation;
                (full || excesses.iter().any(|&r| task.shape.demand.resources()[r] > 0))
                    && books.meters.charges(books.dossiers[&task.app.id].payer, id)
            });
            in_the_way.extend(counted.map(|(id, _)| id));
        }
        if let Some(shape) = crowded_out {
            let sketch = Sketch::new(&self.fleet, Base::Now);
            for (node, room) in sketch.survey() {
                let fit = sketch.fit(shape, node, &room);
                if let Err(Unfit::Rule(_)) = fit {
                    let tenants = books.roster.on(node.id);
                    let counted = tenants
                        .filter(|(_, t)| self.fleet.neighbours.affects(&t.allocation.shape, shape));
                    in_the_way.extend(counted.map(|(id, _)| id));
                } else if let Err(Unfit::Room(Misfit::Short(_))) = fit {
                    let tenants = books.roster.on(node.id);
                    let crowding = tenants.filter(|(_, t)| {
                        t.allocation
                            .shape
                            .demand
                            .amounts()
                            .any(|(r, _)| room.lacks(r, &shape.demand))
                    });
                    in_the_way.extend(crowding.map(|(id, _)| id));
                }
            }
        }
        self.largest_apps(in_the_way)
    }

    fn largest_apps(&self, tenants: FxHashSet<TenantId>) -> Vec<Occupant> {
        let mut apps: FxHashMap<AppId, Occupant> = FxHashMap::default();
        for task in tenants.into_iter().map(|id| &self.books.roster[id].allocation) {
            let empty = || Occupant { app: Arc::clone(&task.app), tasks: 0, used: Resources::ZERO };
            let occupant = apps.entry(task.app.id).or_insert_with(empty);
            occupant.tasks += 1;
            task.shape.demand.add_to(&mut occupant.used);
        }
        let mut apps: Vec<_> = apps.into_values().collect();
        apps.sort_by_cached_key(|o| {
            (Reverse(self.books.capacity.dominant_share(&o.used, &Resources::ZERO, 1.0)), o.app.id)
        });
        apps.truncate(OCCUPANTS_MAX);
        apps
    }

    pub(super) fn place_in_line(&self, leaf: QueueId, rank: Rank) -> PlaceInLine {
        let tree = &self.books.tree;
        let ranks =
            || self.line.waiters().filter(|&(queue, _)| queue == leaf).map(|(_, rank)| rank);
        let mut path: Vec<_> = tree.path(leaf).filter(|&queue| queue != QueueId::ROOT).collect();
        path.reverse();
        let ahead_of = |own: QueueId| {
            let rivals = tree.branches().filter(|(_, branch)| {
                branch.parent == tree[own].parent && !branch.waiting.is_empty()
            });
            let mut ahead: Vec<_> =
                rivals.map(|(id, branch)| (self.books.standing(id), &branch.config.path)).collect();
            ahead.retain(|&(standing, _)| standing < self.books.standing(own));
            ahead.sort();
            ahead.into_iter().map(|(_, path)| path.clone())
        };
        PlaceInLine {
            position: ranks().filter(|&other| other <= rank).count() as u32,
            waiting_apps: ranks().count() as u32,
            queues_ahead: path.into_iter().flat_map(ahead_of).take(QUEUES_AHEAD_MAX).collect(),
        }
    }

    pub(super) fn expected_start(
        &self,
        app: AppId,
        place: Place,
        lane: &Lane,
        now: Time,
    ) -> Option<Time> {
        let leaf = lane.terms.leaf;
        let most = FORECAST_REQUESTS_MAX.min(FORECAST_READS_MAX / self.fleet.size().max(1));
        let mut ahead: Vec<(Place, AppId, Terms, &Ask)> = Vec::new();
        for other in self
            .line
            .lanes()
            .filter(|other| other.terms.leaf == leaf && other.berth() != Some(Berth::Never))
        {
            let requests =
                other.requests().take_while(|&(theirs, _)| theirs < place).take(most + 1);
            ahead.extend(
                requests.map(|(theirs, member)| (theirs, member.app.id, other.terms, &*other.ask)),
            );
            (ahead.len() <= most).then_some(())?;
        }
        ahead.sort_by_key(|&(place, ..)| place);
        ahead.retain(|&(_, _, terms, ask)| self.could_ever_start(terms, ask));

        let holds = self.holds.all().iter().take(lane.holds_ahead);
        let holders = holds.filter(|hold| {
            hold.terms.leaf != leaf && !hold.seats.is_empty() && self.line.has(hold.app.id)
        });
        let first = holders.map(|hold| (hold.app.id, hold.terms, &*hold.ask));
        let then = ahead.into_iter().map(|(_, app, terms, ask)| (app, terms, ask));
        let mut forecast = Forecast::new(&self.books, &self.fleet, now);
        for (app, terms, ask) in first.chain(then).chain([(app, lane.terms, &*lane.ask)]) {
            let seats = forecast.wait_for_room(app, terms, ask)?;
            forecast.start(app, terms, seats);
        }
        Some(forecast.at)
    }
}
