//! The waiting tasks, in lanes.
//!
//! A lane holds the tasks of one leaf that the same things block. Only its first is ever tried, so
//! a backlog costs one try for each lane, however long it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::parking::{Berth, Parking};
use super::runs::Runs;
use super::tree::Tree;
use crate::model::{App, AppId, QueueId, Shape, ShapeId, TaskId};
use crate::policy::app_order::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId(usize);

/// What the tasks of a lane have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Class {
    leaf: QueueId,
    shape: ShapeId,
}

/// Where a lane's first task stands in its leaf: by its app's rank, then by its number.
type Place = (Rank, u32);

#[derive(Debug)]
pub(super) struct Lane {
    pub leaf: QueueId,
    pub shape: Arc<Shape>,
    members: BTreeMap<Rank, Member>,
    /// As filed in its leaf, if it is not parked.
    place: Option<Place>,
    berth: Option<Berth>,
}

#[derive(Debug)]
struct Member {
    app: Arc<App>,
    tasks: Runs,
}

#[derive(Debug)]
struct Waiter {
    rank: Rank,
    leaf: QueueId,
    lanes: FxHashSet<LaneId>,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    lanes: Slab<Lane>,
    by_class: FxHashMap<Class, LaneId>,
    waiters: FxHashMap<AppId, Waiter>,
    /// For each leaf that has any, the lanes that are not parked.
    ready: FxHashMap<QueueId, BTreeSet<(Place, LaneId)>>,
    pub parking: Parking,
}

impl Line {
    pub fn add(
        &mut self,
        tree: &mut Tree,
        app: Arc<App>,
        rank: Rank,
        shape: Arc<Shape>,
        tasks: Range<u32>,
    ) {
        let leaf = app.queue_id;
        let id = *self.by_class.entry(Class { leaf, shape: shape.id }).or_insert_with(|| {
            let members = BTreeMap::new();
            LaneId(self.lanes.insert(Lane { leaf, shape, members, place: None, berth: None }))
        });
        let member = self.lanes[id.0].members.entry(rank).or_insert_with(|| {
            let waiter = self.waiters.entry(app.id).or_insert_with(|| {
                tree.start_waiting(leaf, app.id);
                Waiter { rank, leaf, lanes: FxHashSet::default() }
            });
            waiter.lanes.insert(id);
            Member { app, tasks: Runs::default() }
        });
        member.tasks.insert(tasks);
        self.refile(id);
    }

    pub fn withdraw(&mut self, tree: &mut Tree, app: AppId) {
        let Some(waiter) = self.waiters.remove(&app) else { return };
        tree.stop_waiting(waiter.leaf, app);
        for id in waiter.lanes {
            self.lanes[id.0].members.remove(&waiter.rank);
            self.refile(id);
        }
    }

    /// Takes the lane's first task out of the line.
    pub fn pop(&mut self, tree: &mut Tree, id: LaneId) -> (Arc<App>, TaskId) {
        let mut member = self.lanes[id.0].members.first_entry().expect("no lane is empty");
        let task = member.get_mut().tasks.pop_lowest().expect("no member is empty");
        let app = if member.get().tasks.is_empty() {
            let app = member.remove().app;
            let waiter = self.waiters.get_mut(&app.id).expect("a member is a waiter");
            waiter.lanes.remove(&id);
            if waiter.lanes.is_empty() {
                self.withdraw(tree, app.id);
            }
            app
        } else {
            Arc::clone(&member.get().app)
        };
        self.refile(id);
        (app, task)
    }

    pub fn park(&mut self, id: LaneId, berth: Berth) {
        self.lanes[id.0].berth = Some(berth);
        self.parking.add(berth, id);
        self.refile(id);
    }

    pub fn wake(&mut self, id: LaneId) {
        if let Some(berth) = self.lanes[id.0].berth.take() {
            self.parking.remove(berth, id);
            self.refile(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn ready_leaves(&self) -> impl Iterator<Item = QueueId> {
        self.ready.keys().copied()
    }

    pub fn first_ready(&self, leaf: QueueId) -> Option<LaneId> {
        self.ready.get(&leaf)?.first().map(|&(_, id)| id)
    }

    /// The lane of the app's lowest waiting task.
    pub fn first_lane_of(&self, app: AppId) -> Option<LaneId> {
        let waiter = self.waiters.get(&app)?;
        let lowest = |id: &LaneId| self.lanes[id.0].members[&waiter.rank].tasks.first_end();
        waiter.lanes.iter().copied().min_by_key(lowest)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|(_, lane)| lane)
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    /// Brings the leaf's order up to date with a lane that has changed, and drops it if it is empty.
    fn refile(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        let first = lane.members.first_key_value();
        let place = first.and_then(|(&rank, member)| Some((rank, member.tasks.first_end()?)));
        let place = place.filter(|_| lane.berth.is_none());
        if place != lane.place {
            let ready = self.ready.entry(lane.leaf).or_default();
            if let Some(old) = std::mem::replace(&mut lane.place, place) {
                ready.remove(&(old, id));
            }
            ready.extend(place.map(|place| (place, id)));
            if ready.is_empty() {
                self.ready.remove(&lane.leaf);
            }
        }
        if lane.members.is_empty() {
            let lane = self.lanes.remove(id.0);
            self.by_class.remove(&Class { leaf: lane.leaf, shape: lane.shape.id });
            if let Some(berth) = lane.berth {
                self.parking.remove(berth, id);
            }
        }
    }
}

impl Index<LaneId> for Line {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id.0]
    }
}

impl Lane {
    pub fn is_parked(&self) -> bool {
        self.berth.is_some()
    }

    /// How many tasks each app has in it.
    pub fn waiting(&self) -> impl Iterator<Item = (AppId, u64)> {
        self.members.values().map(|member| (member.app.id, member.tasks.len()))
    }
}
