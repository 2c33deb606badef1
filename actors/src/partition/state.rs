//! The Partition's state, and how news from the other actors changes it.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::fleet::{Fleet, fit};
use super::line::{LaneId, Line};
use super::parking::Berth;
use super::tree::Tree;
use crate::index::NodeIndex;
use crate::model::{
    Allocation, App, AppId, Node, NodeId, PartitionConfig, QueueId, Resources, Shape,
};
use crate::policy::app_order::Rank;

/// A change in what a Queue has waiting.
#[derive(Debug)]
pub(crate) enum Offer {
    Tasks { app: Arc<App>, rank: Rank, shape: Arc<Shape>, tasks: Range<u32> },
    Withdrawn(AppId),
}

pub(crate) struct Partition {
    pub(super) tree: Tree,
    pub(super) line: Line,
    pub(super) fleet: Fleet,
    news: News,
}

/// What has happened since the last round that might let a parked lane move.
#[derive(Debug, Default)]
struct News {
    freed: FxHashSet<NodeId>,
    credited: FxHashSet<QueueId>,
    capacity_changed: bool,
}

impl Partition {
    pub fn new(config: &PartitionConfig, index: Arc<NodeIndex>) -> Self {
        let (tree, fleet) = (Tree::new(config.queues()), Fleet::new(index));
        Self { tree, line: Line::default(), fleet, news: News::default() }
    }

    pub fn offer(&mut self, offer: Offer) {
        match offer {
            Offer::Tasks { app, rank, shape, tasks } => {
                self.line.add(&mut self.tree, app, rank, shape, tasks);
            }
            Offer::Withdrawn(app) => self.line.withdraw(&mut self.tree, app),
        }
    }

    /// The quota is credited last, when the room is already free, so it never undercounts.
    pub fn freed(&mut self, allocation: &Allocation) {
        let leaf = allocation.app.queue_id;
        self.tree.credit(leaf, &allocation.shape.demand);
        self.note_room(allocation.node.id);
        if !self.line.parking.is_empty() {
            self.news.credited.extend(self.tree.path(leaf));
        }
    }

    pub fn node_changed(&mut self, node: Arc<Node>, capacity: Option<Box<Resources>>) {
        self.note_room(node.id);
        self.fleet.update(node, capacity);
        self.news.capacity_changed = true;
    }

    pub fn wants_round(&self) -> bool {
        self.line.has_ready() || self.news.capacity_changed || !self.news.freed.is_empty()
    }

    /// Wakes the lanes that the news can help, and no others.
    pub(super) fn take_news(&mut self) {
        let news = std::mem::take(&mut self.news);
        if news.capacity_changed {
            self.tree.set_capacity(self.fleet.capacity());
        }
        let mut woken: Vec<LaneId> = Vec::new();
        let mut short_of_room = Vec::new();
        for (berth, lanes) in self.line.parking.berths() {
            match berth {
                Berth::Room(_) => {
                    short_of_room
                        .extend(lanes.iter().next().map(|&id| (&self.line[id].shape, lanes)));
                }
                Berth::Quota(queue) if news.capacity_changed || news.credited.contains(&queue) => {
                    let fits = |id: &&LaneId| {
                        self.tree[queue].excess(&self.line[**id].shape.demand).is_none()
                    };
                    woken.extend(lanes.iter().filter(fits));
                }
                Berth::Quota(_) => {}
            }
        }
        for &id in &news.freed {
            if short_of_room.is_empty() {
                break;
            }
            let Some((node, room)) = self.fleet.look_at(id) else { continue };
            let fitting =
                short_of_room.extract_if(.., |(shape, _)| fit(shape, node, &room).is_ok());
            woken.extend(fitting.flat_map(|(_, lanes)| lanes));
        }
        woken.into_iter().for_each(|id| self.line.wake(id));
    }

    fn note_room(&mut self, node: NodeId) {
        self.fleet.freed(node);
        if !self.line.parking.is_empty() {
            self.news.freed.insert(node);
        }
    }
}
