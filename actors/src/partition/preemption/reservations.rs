//! Requests whose room is booked, until their victims have left.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{AppId, Nomination, Resources, TaskId, Time};
use crate::partition::books::{Books, Meter, MeterId};
use crate::partition::line::Request;
use crate::partition::nodes::{Base, Seat, Sketch, Standing};
use crate::partition::round::{Pass, Seats};
use crate::partition::state::Partition;

#[derive(Clone, Debug)]
pub(in crate::partition) struct Reservation {
    pub request: Request,
    pub seats: Seats,
}

impl Reservation {
    fn meters<'a>(&self, books: &'a Books) -> impl Iterator<Item = (MeterId, &'a Meter)> {
        books.meters.of(books.dossiers[&self.request.app.id].payer)
    }
}

/// What has become of a reservation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Ready,
    LacksRoom,
    LacksQuota,
}

impl Partition {
    /// Books seats for a request that has been charged for, once its guaranteed victims have been told.
    pub(in crate::partition) fn reserve(
        &mut self,
        request: Request,
        seats: Seats,
        pass: &mut Pass,
    ) {
        seats.iter().for_each(|seat| self.fleet.book(seat, Standing::Reserved));
        self.books
            .tree
            .update_booked(request.app.queue_id, |booked| request.ask.total.add_to(booked));
        let follows = |seat: &Seat| {
            self.fleet.neighbours.supports(&seat.shape, seat.node.id).next().is_some()
        };
        self.preemptions.any_follows &= self.preemptions.any_reserved();
        self.preemptions.any_follows |= seats.iter().any(follows);
        self.preemptions.reservations.push(Reservation { request, seats });
        self.recall_from(self.preemptions.reservations.len() - 1, pass);
    }

    fn recall_from(&mut self, first: usize, pass: &mut Pass) {
        if self.books.roster.has_loans() {
            (first..self.preemptions.reservations.len()).for_each(|one| self.recall_for(one, pass));
        }
    }

    /// Starts those whose room has come, and gives up those whose room never will.
    pub(in crate::partition) fn tend_reservations(&mut self, pass: &mut Pass) {
        if !self.preemptions.any_reserved() {
            return;
        }
        let mut reservations = self.preemptions.reservations.iter();
        let is_fragile = |one: &Reservation| {
            self.would_pass_max_apps(one)
                || one.seats.iter().any(|seat| self.fleet.neighbours.binds(&seat.shape))
        };
        if self.news.upheaval || self.news.intruded || reservations.any(is_fragile) {
            self.abandon_the_hopeless(pass.now);
        }
        self.recall_from(0, pass);
        let progress = self.progress_of_reservations();
        let mut lacking_room = Vec::new();
        for (reservation, progress) in
            std::mem::take(&mut self.preemptions.reservations).into_iter().zip(progress)
        {
            if progress == Progress::Ready {
                self.settle(&reservation.request);
                reservation.seats.iter().for_each(|seat| self.fleet.confirm(seat));
                self.start(reservation.request, reservation.seats, pass);
            } else {
                self.preemptions.reservations.push(reservation);
                lacking_room.push(progress == Progress::LacksRoom);
            }
        }
        self.start_elsewhere(&lacking_room, pass);
    }

    /// Judges each as if no later one were booked, so that none waits for another's victims.
    fn progress_of_reservations(&self) -> Vec<Progress> {
        let reservations = &self.preemptions.reservations;
        let mut sketch = Sketch::new(&self.fleet, Base::Now);
        let mut unstarted: FxHashMap<MeterId, Resources> = FxHashMap::default();
        for reservation in reservations {
            reservation.seats.iter().for_each(|seat| sketch.unreserve(seat));
            let total = &reservation.request.ask.total;
            reservation
                .meters(&self.books)
                .for_each(|(id, _)| total.add_to(unstarted.entry(id).or_default()));
        }
        let judge = |reservation: &Reservation| {
            let (total, seats) = (&reservation.request.ask.total, &reservation.seats);
            let admits = |(id, meter): (MeterId, &Meter)| {
                let room = |r| meter.headroom(r) + unstarted[&id][r] - meter.loans.used[r];
                total.amounts().all(|(r, amount)| amount <= room(r))
                    && meter.admits_apps_beside_loans(0)
            };
            if !reservation.meters(&self.books).all(admits) {
                return Progress::LacksQuota;
            }
            // It keeps the quota even without its room, since it may yet start elsewhere.
            reservation
                .meters(&self.books)
                .for_each(|(id, _)| total.take_from(unstarted.entry(id).or_default()));
            seats.iter().for_each(|seat| sketch.book(seat));
            if seats.iter().all(|seat| sketch.honours(seat)) && sketch.obeys(seats.iter()) {
                return Progress::Ready;
            }
            seats.iter().for_each(|seat| sketch.unbook(seat));
            Progress::LacksRoom
        };
        reservations.iter().map(judge).collect()
    }

    /// Other room may free before slow victims do.
    fn start_elsewhere(&mut self, lacking_room: &[bool], pass: &mut Pass) {
        if self.news.freed.is_empty() {
            return;
        }
        for (reservation, &lacks_room) in
            std::mem::take(&mut self.preemptions.reservations).into_iter().zip(lacking_room)
        {
            match lacks_room.then(|| self.claim_at_once(&reservation.request)).flatten() {
                Some(seats) => {
                    self.unbook(&reservation.seats);
                    self.settle(&reservation.request);
                    self.start(reservation.request, seats, pass);
                    // What it leaves may be what another lacks.
                    pass.again = true;
                }
                None => self.preemptions.reservations.push(reservation),
            }
        }
    }

    /// A node may have gone, shrunk or been drained, a maximum been lowered, or a task ended that
    /// the request had to be near.
    fn abandon_the_hopeless(&mut self, now: Time) {
        for position in (0..self.preemptions.reservations.len()).rev() {
            let reservation = &self.preemptions.reservations[position];
            let mut sketch = Sketch::new(&self.fleet, Base::AfterStops(&self.books.roster));
            let admits = |(_, meter): (MeterId, &Meter)| {
                reservation
                    .request
                    .ask
                    .total
                    .amounts()
                    .all(|(r, _)| meter.headroom(r) + meter.leaving[r] >= 0)
            };
            if !(reservation.meters(&self.books).all(admits)
                && !self.would_pass_max_apps(reservation)
                && reservation.seats.iter().all(|seat| sketch.honours(seat))
                && self.will_obey(position, sketch))
            {
                let reservation = self.preemptions.reservations.remove(position);
                let app = reservation.request.app.id;
                let request = self.undo(reservation);
                // The app's other requests move to their new terms before this one joins them.
                if self.line.has(app) {
                    self.review(app, now);
                }
                self.requeue(request, now);
            }
        }
    }

    /// Whether a reservation is within its rules once the victims have gone. It cannot count on later
    /// ones, which may be counting on it.
    fn will_obey(&self, position: usize, mut sketch: Sketch) -> bool {
        let from_here = &self.preemptions.reservations[position..];
        let seats = &from_here[0].seats;
        if !seats.iter().any(|seat| self.fleet.neighbours.binds(&seat.shape)) {
            return true;
        }
        from_here.iter().flat_map(|one| &one.seats).for_each(|seat| sketch.unreserve(seat));
        seats.iter().for_each(|seat| sketch.book(seat));
        sketch.obeys(seats.iter())
    }

    /// Under a `max_apps` that was lowered, an app whose last task has gone may not start again.
    fn would_pass_max_apps(&self, reservation: &Reservation) -> bool {
        let app = reservation.request.app.id;
        let reserved = self.preemptions.reservations.iter().map(|other| &other.request);
        let booked = reserved.filter(|other| other.app.id == app).map(|other| other.ask.tasks);
        let mut meters = reservation.meters(&self.books);
        meters.any(|(_, meter)| meter.has_too_many_apps())
            && booked.sum::<u32>() == self.books.dossiers[&app].charged
    }

    pub(in crate::partition) fn drop_reservations_of(&mut self, app: AppId) {
        let of_app = |reservation: &mut Reservation| reservation.request.app.id == app;
        for reservation in self.preemptions.reservations.extract_if(.., of_app).collect::<Vec<_>>()
        {
            self.undo(reservation);
        }
    }

    /// Returns whether the task had one.
    pub(in crate::partition) fn drop_reservation_for(&mut self, app: AppId, task: TaskId) -> bool {
        let is_it = |one: &Reservation| (one.request.app.id, one.request.task) == (app, task);
        let position = self.preemptions.reservations.iter().position(is_it);
        let reservation = position.map(|position| self.preemptions.reservations.remove(position));
        reservation.map(|reservation| self.undo(reservation)).is_some()
    }

    pub fn nominations(&self) -> Vec<Nomination> {
        let nominate = |Reservation { request, seats }: &Reservation| {
            let tasks = request.ask.core_tasks().map(|(task, _)| task).chain([request.task]);
            let nomination = |(task, seat): (_, &Seat)| Nomination {
                app: Arc::clone(request.app.name()),
                task,
                node: Arc::clone(&seat.node.name),
            };
            tasks.zip(seats).map(nomination).collect::<Vec<_>>()
        };
        self.preemptions.reservations.iter().flat_map(nominate).collect()
    }

    fn undo(&mut self, Reservation { request, seats }: Reservation) -> Request {
        self.unbook(&seats);
        self.settle(&request);
        self.books.credit(request.app.id, &request.ask.total, request.ask.tasks);
        request
    }

    /// The request no longer has a reservation, whether it starts or not.
    fn settle(&mut self, Request { app, ask, .. }: &Request) {
        self.books.tree.update_booked(app.queue_id, |booked| ask.total.take_from(booked));
        self.preemptions.note_change();
    }

    fn unbook(&mut self, seats: &Seats) {
        for seat in seats {
            self.fleet.unbook(seat, Standing::Reserved);
            self.news.freed.insert(seat.node.id);
        }
        self.stir();
    }
}
