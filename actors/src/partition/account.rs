//! What the Partition tells the audit.

use rustc_hash::FxHashMap;

use super::books::Meter;
use super::explain::Censuses;
use super::nodes::Standing;
use super::state::Partition;
use crate::audit::{Booking, MeterAccount, PartitionAccount};
use crate::model::{AppId, Time};

impl Partition {
    pub fn account(&self, now: Time) -> PartitionAccount {
        let mut waiting: FxHashMap<AppId, u64> = FxHashMap::default();
        for lane in self.line.lanes() {
            lane.members().for_each(|member| {
                *waiting.entry(member.app.id).or_default() += lane.ask.tasks_behind(member.len())
            });
        }
        let mut bookings = Vec::new();
        for reservation in self.preemptions.reservations() {
            let app = &reservation.request.app;
            *waiting.entry(app.id).or_default() += reservation.request.ask.tasks_behind(1);
            bookings.extend(reservation.seats.iter().map(|seat| Booking {
                app: app.id,
                node: seat.node.id,
                shape: seat.shape.clone(),
                devices: seat.devices.clone(),
            }));
        }
        let settled = !self.wants_round() && now < self.alarm().next();
        let mut censuses = Censuses::with_budget(usize::MAX);
        let mut lanes = self.line.lanes().filter(|_| settled);
        let overlooked = lanes
            .find(|lane| self.first_blocker((lane, lane.first()), &mut censuses, now).is_none());
        let meter = |meter: &Meter| MeterAccount {
            name: meter.name.clone(),
            used: meter.used,
            leaving: meter.leaving,
            apps: meter.apps,
            loans: meter.loans.clone(),
            borrowers: meter.borrowers,
        };
        let running = self.books.roster.iter().map(|(_, tenant)| &tenant.allocation);
        let running = running.map(|task| (&*task.shape, task.node.id, Standing::of(task)));
        let reserved = bookings.iter().map(|seat| (&*seat.shape, seat.node, Standing::Reserved));
        PartitionAccount {
            miscounted: !self.fleet.neighbours.agree_with(running.chain(reserved)),
            meters: self.books.meters.iter().map(meter).collect(),
            waiting,
            bookings,
            tenants: self.books.roster.len(),
            capacity: if settled { self.books.capacity.total } else { self.fleet.capacity() },
            overlooked: overlooked.map(|lane| lane.first().app.id),
        }
    }
}
