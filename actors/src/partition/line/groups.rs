//! What an app's waiting tasks with one preference share, whichever lanes they are in.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::runs::Wish;
use super::{LaneId, Line, Member};
use crate::model::{AppId, ShapeId, Time};

/// It starts when one of a group's tasks could first be placed somewhere, and lasts while any waits.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Clock {
    pub started: Time,
    pub turns_declined: u32,
    pub last_declined: Option<Time>,
}

/// Those of one app.
#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    by_shape: FxHashMap<ShapeId, Group>,
    /// For each group with a lane to itself: its plain shape, a node that it prefers, and its shape.
    aside: BTreeSet<(ShapeId, Arc<str>, ShapeId)>,
    /// Of the last run that has come.
    pub last_end: u32,
}

#[derive(Clone, Debug, Default)]
struct Group {
    requests: usize,
    clock: Option<Clock>,
}

impl Groups {
    pub fn join(&mut self, wish: &Wish, tasks: &Range<u32>, clock: Option<Clock>) {
        let group = self.by_shape.entry(wish.shape.id).or_default();
        group.requests += tasks.len();
        group.clock = group.clock.or(clock);
        self.last_end = self.last_end.max(tasks.end);
    }

    /// Takes one request out, and returns its clock.
    pub fn leave(&mut self, wish: &Wish) -> Option<Clock> {
        let group = self.by_shape.get_mut(&wish.shape.id).expect("the request has joined");
        group.requests -= 1;
        if group.requests > 0 { group.clock } else { self.by_shape.remove(&wish.shape.id)?.clock }
    }

    pub fn are_several(&self) -> bool {
        self.by_shape.len() > 1
    }

    /// Notes whether the group has a lane to itself.
    pub fn note_aside(&mut self, wish: &Wish, aside: bool) {
        for node in wish.nodes() {
            let entry = (wish.shape.plain().id, Arc::clone(node), wish.shape.id);
            _ = if aside { self.aside.insert(entry) } else { self.aside.remove(&entry) };
        }
    }

    pub fn aside_preferring(
        &self,
        plain: ShapeId,
        node: &Arc<str>,
    ) -> impl Iterator<Item = ShapeId> {
        let [first, last] = [0, u64::MAX].map(|id| (plain, Arc::clone(node), ShapeId(id)));
        self.aside.range(first..=last).map(|&(.., shape)| shape)
    }
}

impl Line {
    /// Of the member's next request.
    pub fn clock(&self, member: &Member) -> Option<Clock> {
        let shape = member.wish()?.shape.id;
        self.groups(member.app.id).by_shape[&shape].clock
    }

    /// For a lane whose first request has a wish. A clock that runs already runs on.
    pub fn start_clock(&mut self, id: LaneId, now: Time) -> &mut Clock {
        let first = self[id].first();
        let (app, shape) = (first.app.id, first.wish().expect("the request has a wish").shape.id);
        let group = self.groups_mut(app).by_shape.get_mut(&shape).expect("the request has joined");
        group.clock.get_or_insert(Clock { started: now, turns_declined: 0, last_declined: None })
    }

    pub(super) fn groups(&self, app: AppId) -> &Groups {
        self.waiters[&app].groups.as_ref().expect("the app has a wish")
    }

    pub(super) fn groups_mut(&mut self, app: AppId) -> &mut Groups {
        self.waiters.get_mut(&app).expect("a member is a waiter").groups.get_or_insert_default()
    }
}
