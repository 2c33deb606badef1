//! What has happened since the last round, and which parked lanes it can help.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::line::{Berth, Cue, Lane, LaneId};
use super::nodes::Domain;
use super::state::Partition;
use crate::model::{AppOrder, NodeId, Room, ShapeId, Time};

/// `responsive` ranks drift with time. They are worked out again no more often than this.
const RERANK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(super) struct News {
    pub freed: FxHashSet<NodeId>,
    /// The nodes or the rules have changed.
    pub upheaval: bool,
    /// A task that no round placed has been taken in.
    pub intruded: bool,
    /// Something else that a parked lane or a reservation may care about.
    pub stirred: bool,
}

impl Partition {
    pub fn wants_round(&self) -> bool {
        self.wants_first_pass() || self.lending.stirred && self.line.has_parked()
    }

    pub(super) fn wants_first_pass(&self) -> bool {
        self.line.has_ready() || self.news.upheaval || self.news.stirred || !self.strays.is_empty()
    }

    /// Whether a round may have to plan, which needs the index and the books to agree.
    pub fn is_contended(&self) -> bool {
        self.line.has_parked()
            || self.preemptions.any_reserved()
            || !self.lending.promising.is_empty()
    }

    pub(super) fn stir(&mut self) {
        self.preemptions.note_change();
        self.news.stirred |= self.is_contended();
    }

    pub(super) fn note_room(&mut self, node: NodeId) {
        self.fleet.freed(node);
        self.note_lendable(node);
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
                Berth::Never | Berth::HoldsOut => false,
                Berth::Held | Berth::Lent => true,
                Berth::Apps(meter) => meters[meter].admits_an_app(),
                Berth::Quota(meter) => {
                    self.is_ripe(lane, now, &mut alarm) || meters[meter].admits(&lane.ask.total)
                }
                Berth::Room => self.is_ripe(lane, now, &mut alarm) || freed.helps(self, lane),
            };
            woken.extend(wakes.then_some(id));
        }
        self.alarm = alarm;
        let holdouts = &self.line.holdouts;
        if !holdouts.is_empty() {
            woken.extend(holdouts.timers().take_while(|&(at, _)| at <= now).map(|(_, id)| id));
            let around =
                |&node: &NodeId| [Domain::Node(node)].into_iter().chain(self.fleet.rack_of(node));
            let cues: BTreeSet<_> = news.freed.iter().flat_map(around).map(Cue::Freed).collect();
            let cued =
                cues.into_iter().chain([Cue::Anywhere]).flat_map(|cue| holdouts.awaiting(cue));
            woken.extend(cued.filter(|&id| freed.helps(self, &self.line[id])));
        }
        woken.into_iter().for_each(|id| self.line.wake(id));
    }

    /// Wakes the lanes that may be near a task which has just started. Returns whether there were any.
    pub(super) fn wake_followers(&mut self) -> bool {
        let lacking_room = self
            .line
            .parked()
            .filter(|(_, lane)| matches!(lane.berth(), Some(Berth::Room | Berth::Held)));
        let asleep =
            lacking_room.map(|(id, _)| id).chain(self.line.holdouts.awaiting(Cue::Anywhere));
        // One that holds would hold twice. It is ripe, and so has its turn in the next round.
        let holds =
            |lane: &Lane| self.holds.all().iter().any(|hold| Arc::ptr_eq(&hold.ask, &lane.ask));
        let (holders, woken): (Vec<_>, Vec<_>) = asleep
            .filter(|&id| self.has_widened(&self.line[id]))
            .partition(|&id| holds(&self.line[id]));
        self.news.stirred |= !holders.is_empty();
        woken.iter().for_each(|&id| self.line.wake(id));
        !woken.is_empty()
    }

    fn has_widened(&self, lane: &Lane) -> bool {
        lane.ask
            .kinds
            .iter()
            .any(|(shape, _)| self.fleet.neighbours.widened_since(shape, lane.tried))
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
        partition.has_widened(lane)
            || lane.ask.kinds.iter().any(|(shape, _)| {
                let fits = |(id, room): &(NodeId, Room)| {
                    fleet.node(*id).is_some_and(|node| fleet.fit(shape, node, room).is_ok())
                };
                *self.helps.entry(shape.id).or_insert_with(|| rooms.iter().any(fits))
            })
    }
}
