//! What has happened since the last round, and which parked lanes it can help.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::line::{Berth, Lane, LaneId};
use super::nodes::fit;
use super::state::Partition;
use crate::model::{AppOrder, NodeId, Room, ShapeId, Time};

/// `responsive` ranks drift with time. They are worked out again no more often than this.
const RERANK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct News {
    pub freed: FxHashSet<NodeId>,
    /// The nodes or the rules have changed.
    pub upheaval: bool,
    /// Something else that a parked lane or a reservation may care about.
    pub stirred: bool,
}

impl Partition {
    pub fn wants_round(&self) -> bool {
        self.line.has_ready() || self.news.upheaval || self.news.stirred
    }

    /// Whether a round may have to plan, which needs the index and the books to agree.
    pub fn is_contended(&self) -> bool {
        self.line.has_parked() || self.preemptions.any_reserved()
    }

    pub(super) fn stir(&mut self) {
        self.preemptions.note_change();
        self.news.stirred |= self.is_contended();
    }

    pub(super) fn note_room(&mut self, node: NodeId) {
        self.fleet.freed(node);
        self.stir();
        if self.is_contended() {
            self.news.freed.insert(node);
        }
    }

    /// Brings quotas and ranks up to date.
    pub(super) fn catch_up(&mut self, now: Time) {
        let upheaval = self.news.upheaval;
        if upheaval {
            self.books.set_capacity(self.fleet.capacity());
            self.line.start_afresh();
            self.preemptions.forgive();
            // A plan that failed under the old rules may succeed under the new.
            self.preemptions.note_change();
        }
        if upheaval || now.since(self.ranked_at) >= RERANK_INTERVAL {
            self.ranked_at = now;
            self.review_all(now, |dossier| match dossier.order {
                AppOrder::Fifo => false,
                AppOrder::Fair => upheaval,
                AppOrder::Responsive => true,
            });
        }
    }

    /// Wakes the lanes that the news can help, and those that have waited long enough to hold or
    /// to evict, since each round weighs that anew in its turn.
    pub(super) fn wake(&mut self, now: Time) {
        let news = std::mem::take(&mut self.news);
        let mut freed = Freed { ids: &news.freed, rooms: None, helps: FxHashMap::default() };
        let mut woken: Vec<LaneId> = Vec::new();
        let mut alarm = self.alarm;
        for (id, lane) in self.line.parked() {
            let meters = &self.books.meters;
            let wakes = match lane.berth().expect("the lane is parked") {
                Berth::Never => false,
                Berth::Held => true,
                Berth::Apps(meter) => meters[meter].admits_an_app(),
                Berth::Quota(meter) => {
                    self.is_ripe(lane, now, &mut alarm) || meters[meter].admits(&lane.ask.total)
                }
                Berth::Room => self.is_ripe(lane, now, &mut alarm) || freed.helps(self, lane),
            };
            woken.extend(wakes.then_some(id));
        }
        self.alarm = alarm;
        woken.into_iter().for_each(|id| self.line.wake(id));
    }
}

/// The freed nodes, each read once and tried once against each shape.
struct Freed<'a> {
    ids: &'a FxHashSet<NodeId>,
    rooms: Option<Vec<(NodeId, Room)>>,
    helps: FxHashMap<ShapeId, bool>,
}

impl Freed<'_> {
    fn helps(&mut self, partition: &Partition, lane: &Lane) -> bool {
        let fleet = &partition.fleet;
        let read = || self.ids.iter().filter_map(|&id| Some((id, fleet.room(id)?))).collect();
        let rooms = self.rooms.get_or_insert_with(read);
        lane.ask.kinds.iter().any(|(shape, _)| {
            let fits = |(id, room): &(NodeId, Room)| {
                fleet.node(*id).is_some_and(|node| fit(shape, node, room).is_ok())
            };
            *self.helps.entry(shape.id).or_insert_with(|| rooms.iter().any(fits))
        })
    }
}
