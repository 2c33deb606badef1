//! The waiting requests, in lanes.
//!
//! Only a lane's first request is ever tried, so a backlog costs one try for each lane, however
//! long it is.

mod ask;
mod groups;
mod holdouts;
mod lane;
mod parking;
mod runs;
mod siblings;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

pub(super) use self::ask::Ask;
pub(crate) use self::ask::{GangOffer, Run};
pub(super) use self::groups::Clock;
use self::groups::Groups;
pub(super) use self::holdouts::Cue;
use self::holdouts::Holdouts;
use self::lane::{Class, Sharing};
pub(super) use self::lane::{Lane, Member, Place, Request, Terms};
pub(super) use self::parking::Berth;
use self::runs::{Runs, Wish};
pub(super) use self::siblings::{Sibling, Siblings};
use super::books::Tree;
use crate::model::{App, AppId, QueueId, Shape, TaskId, Time};
use crate::policy::app_order::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId(usize);

/// An app as it joins the line.
#[derive(Clone, Copy)]
pub(super) struct Entrant<'a> {
    pub app: &'a Arc<App>,
    pub terms: Terms,
    pub rank: Rank,
    pub since: Time,
    /// If its tasks have been holding out already.
    pub clock: Option<Clock>,
}

#[derive(Clone, Debug)]
struct Waiter {
    terms: Terms,
    rank: Rank,
    lanes: FxHashSet<LaneId>,
    /// If any of its tasks has had a preference.
    groups: Option<Box<Groups>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Line {
    lanes: Slab<Lane>,
    by_class: FxHashMap<Class, LaneId>,
    waiters: FxHashMap<AppId, Waiter>,
    /// For each leaf that has any, the lanes that are not parked.
    ready: FxHashMap<QueueId, BTreeSet<(Place, LaneId)>>,
    parked: BTreeSet<LaneId>,
    pub holdouts: Holdouts,
}

impl Line {
    pub fn add_tasks(
        &mut self,
        tree: &mut Tree,
        entrant: Entrant,
        shape: &Arc<Shape>,
        tasks: Range<u32>,
    ) {
        let class =
            Class { terms: entrant.terms, shape: shape.plain().id, sharing: Sharing::Everyone };
        let id = self.lane_of(class, || Arc::new(Ask::task(Arc::clone(shape.plain()))));
        self.add(tree, entrant, id, tasks, Wish::of(shape));
    }

    pub fn add_gang(&mut self, tree: &mut Tree, entrant: Entrant, ask: Arc<Ask>) {
        let class = Class {
            terms: entrant.terms,
            shape: ask.kinds[0].0.id,
            sharing: Sharing::Gang(entrant.app.id),
        };
        let lowest =
            ask.core_runs().map(|(_, tasks)| tasks.start).min().expect("a gang has a core");
        let wish = ask.core_runs().find_map(|(shape, _)| Wish::of(shape));
        let id = self.lane_of(class, || ask);
        self.add(tree, entrant, id, lowest..lowest + 1, wish);
    }

    fn lane_of(&mut self, class: Class, ask: impl FnOnce() -> Arc<Ask>) -> LaneId {
        *self.by_class.entry(class).or_insert_with(|| {
            LaneId(self.lanes.insert(Lane {
                terms: class.terms,
                ask: ask(),
                class,
                members: BTreeMap::new(),
                place: None,
                berth: None,
                holds_ahead: 0,
                oldest: Time::NEVER,
                tried: Default::default(),
                shut_out: None,
                viable: false,
                hunts: Default::default(),
            }))
        })
    }

    fn add(
        &mut self,
        tree: &mut Tree,
        entrant: Entrant,
        id: LaneId,
        tasks: Range<u32>,
        wish: Option<Box<Wish>>,
    ) {
        let Entrant { app, terms, rank, since, clock } = entrant;
        let waiter = self.waiters.entry(app.id).or_insert_with(|| {
            tree.set_waiting(terms.leaf, app.id, true);
            Waiter { terms, rank, lanes: FxHashSet::default(), groups: None }
        });
        if let Some(wish) = &wish {
            waiter.groups.get_or_insert_default().join(wish, &tasks, clock);
        }
        let member = self.lanes[id.0].members.entry(waiter.rank).or_insert_with(|| {
            waiter.lanes.insert(id);
            Member::new(Arc::clone(app), since)
        });
        member.add(tasks, wish, since);
        self[id].oldest = self[id].oldest.min(since);
        self.refile(id);
    }

    pub fn withdraw(&mut self, tree: &mut Tree, app: AppId) {
        let Some(waiter) = self.waiters.remove(&app) else { return };
        tree.set_waiting(waiter.terms.leaf, app, false);
        for id in waiter.lanes {
            self.lanes[id.0].members.remove(&waiter.rank);
            self.refile(id);
        }
    }

    /// Moves an app's requests to where they belong under new terms or with a new rank.
    pub fn amend(&mut self, app: AppId, terms: Terms, rank: Rank) {
        let Some(waiter) = self.waiters.get_mut(&app) else { return };
        if (waiter.terms, waiter.rank) == (terms, rank) {
            return;
        }
        let old_rank = std::mem::replace(&mut waiter.rank, rank);
        let lanes = std::mem::take(&mut waiter.lanes);
        waiter.terms = terms;
        // Every lane is left before any is dropped, so that no id is reused on the way.
        let moves: Vec<_> = lanes
            .iter()
            .map(|&from| (from, self.move_member(from, old_rank, terms, rank)))
            .collect();
        for &(from, to) in &moves {
            self.refile(to);
            self.refile(from);
        }
        self.waiters
            .get_mut(&app)
            .expect("it was just found")
            .lanes
            .extend(moves.iter().map(|&(_, to)| to));
    }

    fn move_member(&mut self, from: LaneId, old_rank: Rank, terms: Terms, rank: Rank) -> LaneId {
        let lane = &mut self.lanes[from.0];
        let member = lane.members.remove(&old_rank).expect("a waiter is in its lanes");
        let to = if lane.terms == terms {
            from
        } else {
            let (class, ask) = (Class { terms, ..lane.class }, Arc::clone(&lane.ask));
            self.lane_of(class, || ask)
        };
        self[to].oldest = self[to].oldest.min(member.since);
        self.lanes[to.0].members.insert(rank, member);
        to
    }

    /// Takes a member's next request out of the line: the first member's, unless one is named.
    pub fn pop(&mut self, tree: &mut Tree, id: LaneId, rank: Option<Rank>) -> Request {
        self.pop_by(tree, id, rank, Runs::pop_lowest)
    }

    /// As [`Line::pop`], for a first task that has no wish.
    pub fn pop_plain(&mut self, tree: &mut Tree, id: LaneId) -> (Arc<App>, TaskId) {
        let member = self[id].first_mut();
        if let Some(task) = member.tasks.pop_within_run() {
            member.holds = None;
            return (Arc::clone(&member.app), task);
        }
        let Request { app, task, .. } = self.pop(tree, id, None);
        (app, task)
    }

    pub fn pop_task(&mut self, tree: &mut Tree, id: LaneId, rank: Rank, task: TaskId) -> Request {
        self.pop_by(tree, id, Some(rank), |tasks| tasks.take(task))
    }

    /// Returns whether it was in line.
    pub fn remove_task(&mut self, tree: &mut Tree, app: AppId, task: TaskId) -> bool {
        let found = self.lane_with(app, task);
        found.map(|(id, rank)| self.pop_task(tree, id, rank, task)).is_some()
    }

    /// Where the task waits. A gang's lane stands for all its tasks.
    pub fn lane_with(&self, app: AppId, task: TaskId) -> Option<(LaneId, Rank)> {
        let Waiter { rank, lanes, .. } = self.waiters.get(&app)?;
        let has_it = |&&id: &&LaneId| {
            self[id].ask.gang.is_some() || self[id].task_from(*rank, task) == Some(task)
        };
        lanes.iter().find(has_it).map(|&id| (id, *rank))
    }

    fn pop_by(
        &mut self,
        tree: &mut Tree,
        id: LaneId,
        rank: Option<Rank>,
        take: impl FnOnce(&mut Runs) -> Option<(TaskId, Option<Box<Wish>>)>,
    ) -> Request {
        let lane = &mut self.lanes[id.0];
        let mut entry = match rank.map(|rank| lane.members.entry(rank)) {
            Some(Entry::Occupied(entry)) => entry,
            Some(Entry::Vacant(_)) => unreachable!("the member is in this lane"),
            None => lane.members.first_entry().expect("no lane is empty"),
        };
        let member = entry.get_mut();
        let (task, wish) = take(&mut member.tasks).expect("the member has the task");
        member.holds = None;
        let clock = wish.as_ref().and_then(|wish| {
            let groups = self.waiters.get_mut(&member.app.id)?.groups.as_mut()?;
            if member.tasks.is_empty() && matches!(lane.class.sharing, Sharing::Aside(_)) {
                groups.note_aside(wish, false);
            }
            groups.leave(wish)
        });
        let request = Request {
            app: Arc::clone(&member.app),
            ask: Arc::clone(&lane.ask),
            task,
            wish,
            clock,
            since: member.since,
        };
        if member.tasks.is_empty() {
            entry.remove();
            let waiter = self.waiters.get_mut(&request.app.id).expect("a member is a waiter");
            waiter.lanes.remove(&id);
            if waiter.lanes.is_empty() {
                self.withdraw(tree, request.app.id);
            }
        }
        self.refile(id);
        request
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn ready_leaves(&self) -> impl Iterator<Item = QueueId> {
        self.ready.keys().copied()
    }

    /// The leaf's lanes that are not parked, in order.
    pub fn ready_in(&self, leaf: QueueId) -> impl Iterator<Item = (Place, LaneId)> {
        self.ready.get(&leaf).into_iter().flatten().copied()
    }

    pub fn has_ready_in(&self, leaf: QueueId) -> bool {
        self.ready.contains_key(&leaf)
    }

    pub fn has(&self, app: AppId) -> bool {
        self.waiters.contains_key(&app)
    }

    pub fn get(&self, id: LaneId) -> Option<&Lane> {
        self.lanes.get(id.0)
    }

    pub fn rank_of(&self, app: AppId) -> Option<Rank> {
        self.waiters.get(&app).map(|waiter| waiter.rank)
    }

    /// Each app with a request in line, with its leaf and rank.
    pub fn waiters(&self) -> impl Iterator<Item = (QueueId, Rank)> {
        self.waiters.values().map(|waiter| (waiter.terms.leaf, waiter.rank))
    }

    /// The app's next request.
    pub fn first_of(&self, app: AppId) -> Option<(Place, &Lane, &Member)> {
        let Waiter { rank, lanes, .. } = self.waiters.get(&app)?;
        let entry = |&id: &LaneId| {
            let member = &self[id].members[rank];
            Some(((*rank, member.tasks.first_end()?), &self[id], member))
        };
        lanes.iter().filter_map(entry).min_by_key(|&(place, ..)| place)
    }

    pub fn lanes(&self) -> impl ExactSizeIterator<Item = &Lane> + Clone {
        self.lanes.iter().map(|(_, lane)| lane)
    }

    /// Brings the leaf's order up to date with a lane that has changed, and drops it if it is empty.
    fn refile(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        let first = lane.members.first_key_value();
        let place = first.and_then(|(&rank, member)| Some((rank, member.tasks.first_end()?)));
        let place = place.filter(|_| lane.berth.is_none());
        if place != lane.place {
            let ready = self.ready.entry(lane.terms.leaf).or_default();
            ready.extend(place.map(|place| (place, id)));
            if let Some(old) = std::mem::replace(&mut lane.place, place) {
                ready.remove(&(old, id));
            }
            if ready.is_empty() {
                self.ready.remove(&lane.terms.leaf);
            }
        }
        if lane.members.is_empty() {
            self.unpark(id);
            self.by_class.remove(&self.lanes.remove(id.0).class);
        }
    }
}

impl Index<LaneId> for Line {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id.0]
    }
}

impl IndexMut<LaneId> for Line {
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.0]
    }
}
