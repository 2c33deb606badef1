//! Evicts the opportunistic tasks that alone keep a guaranteed request from its quota, or by a rule
//! from its nodes. The request is booked meanwhile, as one that preempts is.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{AppId, Eviction, Stop, TenantId};
use crate::partition::books::{MeterId, PayerId};
use crate::partition::line::{LaneId, Request};
use crate::partition::nodes::{Base, Seat, Sketch, Standing};
use crate::partition::round::{Miss, Pass, Seats};
use crate::partition::state::Partition;

impl Partition {
    /// For a request that has its seats. Fails if it must wait for opportunistic tasks to leave, but
    /// could not count on what it has to be near until then.
    pub(in crate::partition) fn check_recall(
        &mut self,
        id: LaneId,
        seats: Seats,
    ) -> Result<Seats, Miss> {
        let lane = &self.line[id];
        if self.books.admits_beside_loans(lane.first().app.id, &lane.ask.total)
            || Sketch::new(&self.fleet, Base::AfterStops(&self.books.roster)).obeys(seats.iter())
        {
            return Ok(seats);
        }
        self.give_back(&seats);
        Err(Miss::Lent)
    }

    /// Starts a request that has been charged for, or books it if its quota is still lent out.
    pub(in crate::partition) fn start_or_recall(
        &mut self,
        request: Request,
        seats: Seats,
        pass: &mut Pass,
    ) {
        if !self.books.is_overlent(self.books.dossiers[&request.app.id].payer, &request.ask.total) {
            return self.start(request, seats, pass);
        }
        self.give_back(&seats);
        self.reserve(request, seats, pass);
    }

    /// Books a request that would have seats but for opportunistic tasks' part in the rules.
    pub(in crate::partition) fn displace(&mut self, id: LaneId, pass: &mut Pass) -> bool {
        let (lane, roster, neighbours) =
            (&self.line[id], &self.books.roster, &self.fleet.neighbours);
        if lane.ask.is_opportunistic()
            || !lane.ask.kinds.iter().any(|(shape, _)| neighbours.binds(shape))
        {
            return false;
        }
        let lent = roster.leaving_in_company().filter(|task| task.is_opportunistic());
        let affects =
            |shape| lane.ask.kinds.iter().any(|(kind, _)| neighbours.affects(shape, kind));
        let mut sketch = self.unheld_room(&self.holds_on(lane, pass.now));
        let mut any = false;
        for task in lent.filter(|task| affects(&task.shape)) {
            sketch.crowd.add(neighbours, (&task.shape, task.node.id), Standing::Lent, -1);
            any = true;
        }
        let Some(seats) = any.then(|| sketch.seat(&lane.ask, self.fleet.nodes())).flatten() else {
            return false;
        };
        let mut later = Sketch::new(&self.fleet, Base::AfterStops(roster));
        seats.iter().for_each(|seat| later.book(seat));
        if !later.obeys(seats.iter()) {
            return false;
        }
        let terms = lane.terms;
        seats.iter().for_each(|seat| self.holds.debit_room(terms, seat, pass.now));
        let request = self.take(id, None, pass);
        self.reserve(request, seats.into(), pass);
        true
    }

    /// Stops those that are in the way of a reservation, and have not been told yet.
    pub(in crate::partition) fn recall_for(&mut self, position: usize, pass: &mut Pass) {
        let reservation = &self.preemptions.reservations()[position];
        let (app, ask) =
            (Arc::clone(&reservation.request.app), Arc::clone(&reservation.request.ask));
        let stop = Stop::from(Eviction::Recalled { app: Arc::clone(app.name()) });
        for id in self.clashing_with(position) {
            self.stop(id, stop.clone(), &mut pass.decided);
        }
        let payer = self.books.dossiers[&app.id].payer;
        for meter in self.books.meters.of(payer).map(|(meter, _)| meter).collect::<Vec<_>>() {
            for id in self.beyond_max_apps(meter) {
                self.stop(id, stop.clone(), &mut pass.decided);
            }
            for (resource, _) in ask.total.amounts() {
                let kept = &self.books.meters[meter];
                let room = kept.headroom(resource).saturating_add(kept.leaving[resource]);
                let mut excess =
                    kept.loans.used[resource] - kept.loans.leaving[resource] - room.max(0);
                let amount = |id: TenantId| {
                    self.books.roster[id].allocation.shape.demand.resources()[resource]
                };
                let mut counted = self.loans_under(meter).filter(|&id| amount(id) > 0);
                let next =
                    || (excess > 0).then(|| counted.next().inspect(|&id| excess -= amount(id)))?;
                let mut victims: Vec<_> = std::iter::from_fn(next).collect();
                // A large one that came last may have made newer ones needless.
                victims.retain(|&id| {
                    amount(id) + excess > 0 || {
                        excess += amount(id);
                        false
                    }
                });
                drop(counted);
                victims.into_iter().for_each(|id| self.stop(id, stop.clone(), &mut pass.decided));
            }
        }
    }

    /// Those that stay, newest first.
    fn loans_under(&self, meter: MeterId) -> impl Iterator<Item = TenantId> {
        let payer = |id: TenantId| -> PayerId {
            self.books.dossiers[&self.books.roster[id].allocation.app.id].payer
        };
        self.books
            .roster
            .loans()
            .rev()
            .filter(move |&id| self.books.meters.charges(payer(id), meter))
    }

    /// All the tasks of as many apps with none guaranteed as are too many.
    fn beyond_max_apps(&self, id: MeterId) -> Vec<TenantId> {
        let meter = &self.books.meters[id];
        let Some(max) = meter.max_apps.filter(|_| !meter.admits_apps_beside_loans(0)) else {
            return Vec::new();
        };
        let app = |id: TenantId| self.books.roster[id].allocation.app.id;
        let mut tasks: Vec<_> =
            self.loans_under(id).filter(|&id| self.books.dossiers[&app(id)].charged == 0).collect();
        let mut staying: FxHashSet<AppId> = FxHashSet::default();
        for &id in tasks.iter().rev() {
            if meter.apps as usize + staying.len() < max as usize {
                staying.insert(app(id));
            }
        }
        tasks.retain(|&id| !staying.contains(&app(id)));
        tasks
    }

    /// Those with which the reservation's seats would break a rule. The older of two stays if it can.
    fn clashing_with(&self, position: usize) -> Vec<TenantId> {
        let (roster, neighbours) = (&self.books.roster, &self.fleet.neighbours);
        let from_here = &self.preemptions.reservations()[position..];
        let seats: &[Seat] = &from_here[0].seats;
        if !seats.iter().any(|seat| neighbours.binds(&seat.shape)) {
            return Vec::new();
        }
        let mut sketch = Sketch::new(&self.fleet, Base::AfterStops(roster));
        from_here.iter().flat_map(|one| &one.seats).for_each(|seat| sketch.unreserve(seat));
        seats.iter().for_each(|seat| sketch.book(seat));
        let is_hopeful = sketch.obeys(seats.iter());
        let clashes = |&id: &TenantId| {
            let task = &roster[id].allocation;
            if !seats.iter().any(|seat| neighbours.affects(&task.shape, &seat.shape)) {
                return false;
            }
            sketch.crowd.add(neighbours, (&task.shape, task.node.id), Standing::Lent, 1);
            let clashes = !sketch.obeys(seats.iter());
            if clashes {
                sketch.crowd.add(neighbours, (&task.shape, task.node.id), Standing::Lent, -1);
            }
            clashes
        };
        roster.loans().take_while(|_| is_hopeful).filter(clashes).collect()
    }
}
