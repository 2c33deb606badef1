//! Holds: room and quota kept for a waiting request as they free, against the work behind it.
//!
//! Each round starts with none. A request takes its hold when its turn comes and it cannot start,
//! so a hold binds exactly the work that is behind it in fair order, and is always planned afresh.

mod fences;
mod forecast;
mod nearest;
mod take;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::fences::Fence;
pub(super) use self::forecast::Forecast;
pub(super) use self::take::HoldHistory;
use super::books::{Books, MeterId};
use super::line::{Ask, Terms};
use super::nodes::{Seat, Spares};
use crate::model::{App, Demand, Holder, NodeId, Resources, Room, Time};

#[derive(Clone, Debug)]
pub(super) struct Hold {
    pub app: Arc<App>,
    pub terms: Terms,
    pub ask: Arc<Ask>,
    /// When time limits will have freed what it needs.
    pub start: Option<Time>,
    /// None if it holds only quota, or is a fence.
    pub seats: Vec<Seat>,
    /// What it will leave of its nodes, and under its maximums. Others may keep that for good.
    spare_rooms: FxHashMap<NodeId, Room>,
    spare_quota: Vec<(MeterId, Resources)>,
}

impl Hold {
    pub fn holder(&self) -> Holder {
        Holder { app: Arc::clone(self.app.name()), start: self.start }
    }

    pub fn spare_room(&self, node: NodeId) -> Option<&Room> {
        self.spare_rooms.get(&node)
    }

    /// Whether a task that starts now may still be there when the holder could start.
    fn is_outlasted_by(&self, terms: Terms, now: Time) -> bool {
        self.start.zip(terms.time_limit).is_none_or(|(start, limit)| now + limit > start)
    }

    /// A hold gives way to work that a guarantee covers, unless that guarantee is the holder's too.
    fn binds(&self, books: &Books, terms: Terms, total: &Demand, now: Time) -> bool {
        self.is_outlasted_by(terms, now)
            && books
                .covering(terms.leaf, total)
                .all(|queue| books.tree.is_within(self.terms.leaf, queue))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Holds {
    /// In fair order.
    all: Vec<Hold>,
    on_nodes: Vec<usize>,
    fences: Vec<Fence>,
    by_meter: FxHashMap<MeterId, SmallVec<[usize; 1]>>,
    /// A hold has lapsed in this round. Nothing behind it holds until the next, or holders
    /// could pass the room around for ever, and the work behind them would get no turn.
    lapsed: bool,
    round: u64,
}

impl Holds {
    pub fn next_round(&mut self) {
        self.clear();
        self.round += 1;
    }

    pub fn clear(&mut self) {
        self.all.clear();
        self.on_nodes.clear();
        self.fences.clear();
        self.by_meter.clear();
        self.lapsed = false;
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> &[Hold] {
        &self.all
    }

    fn add(&mut self, hold: Hold) {
        let number = self.all.len();
        self.on_nodes.extend((!hold.seats.is_empty()).then_some(number));
        hold.spare_quota
            .iter()
            .for_each(|&(meter, _)| self.by_meter.entry(meter).or_default().push(number));
        self.all.push(hold);
    }

    /// The holds on nodes that bind a request.
    pub fn on_nodes(
        &self,
        books: &Books,
        terms: Terms,
        total: &Demand,
        now: Time,
    ) -> SmallVec<[usize; 2]> {
        self.on_nodes
            .iter()
            .copied()
            .filter(|&number| self.all[number].binds(books, terms, total, now))
            .collect()
    }

    pub fn spares(&self, binding: &[usize]) -> Spares<'_> {
        binding.iter().map(|&number| (number, &self.all[number].spare_rooms)).collect()
    }

    /// The holds that keep quota which a request needs, each with the meter.
    pub fn on_quota(
        &self,
        books: &Books,
        terms: Terms,
        total: &Demand,
        now: Time,
    ) -> impl Iterator<Item = (usize, MeterId)> {
        let meters = books.meters.of(terms.payer).take_while(|_| !self.by_meter.is_empty());
        let sharing = meters.flat_map(|(meter, _)| {
            self.by_meter.get(&meter).into_iter().flatten().map(move |&number| (number, meter))
        });
        sharing.filter(move |&(number, meter)| {
            let hold = &self.all[number];
            let mut spare = hold.spare_quota.iter().filter(|(held, _)| *held == meter);
            spare.any(|(_, spare)| total.amounts().any(|(r, amount)| amount > spare[r]))
                && hold.binds(books, terms, total, now)
        })
    }

    /// Notes work that starts behind the holds, and keeps what it takes past their starts.
    pub fn debit_quota(&mut self, books: &Books, terms: Terms, total: &Demand, now: Time) {
        for (meter, _) in books.meters.of(terms.payer).take_while(|_| !self.by_meter.is_empty()) {
            for &number in self.by_meter.get(&meter).into_iter().flatten() {
                let hold = &mut self.all[number];
                if hold.is_outlasted_by(terms, now) {
                    let spare = hold.spare_quota.iter_mut().filter(|(held, _)| *held == meter);
                    spare.for_each(|(_, spare)| {
                        total
                            .amounts()
                            .for_each(|(r, amount)| spare[r] = spare[r].saturating_sub(amount))
                    });
                }
            }
        }
    }

    /// As [`Holds::debit_quota`], for a node.
    pub fn debit_room(&mut self, terms: Terms, seat: &Seat, now: Time) {
        let outlasted = |&number: &usize| self.all[number].is_outlasted_by(terms, now);
        let outlasted: SmallVec<[usize; 2]> =
            self.on_nodes.iter().copied().filter(outlasted).collect();
        self.book(&outlasted, seat);
    }

    pub fn book(&mut self, holds: &[usize], seat: &Seat) {
        self.edit_spares(holds, seat.node.id, |room| room.take(&seat.shape.demand, &seat.devices));
    }

    pub fn unbook(&mut self, holds: &[usize], seat: &Seat) {
        self.edit_spares(holds, seat.node.id, |room| room.give(&seat.shape.demand, &seat.devices));
    }

    fn edit_spares(&mut self, holds: &[usize], node: NodeId, edit: impl Fn(&mut Room)) {
        for &number in holds {
            self.all[number].spare_rooms.get_mut(&node).into_iter().for_each(&edit);
        }
    }
}
