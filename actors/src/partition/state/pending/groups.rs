//! What an app's waiting tasks with one preference share, whichever classes they are in.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::runs::LocalityPreference;
use super::{AppRequests, ClassId, Pending};
use crate::model::{AppId, ShapeId, Time};

/// It starts when one of a group's tasks could first be placed somewhere, and lasts while any waits.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct DelayClock {
    pub started: Time,
    pub turns_declined: u32,
    pub last_declined: Option<Time>,
}

/// Those of one app.
#[derive(Clone, Debug, Default)]
pub(super) struct PreferenceGroups {
    by_shape: FxHashMap<ShapeId, PreferenceGroup>,
    /// For each group with a class to itself: its plain shape, a node that it prefers, and its shape.
    aside: BTreeSet<(ShapeId, Arc<str>, ShapeId)>,
    /// Of the last run that has come.
    pub last_end: u32,
}

#[derive(Clone, Debug, Default)]
struct PreferenceGroup {
    requests: usize,
    clock: Option<DelayClock>,
}

impl PreferenceGroups {
    pub fn join(
        &mut self,
        preference: &LocalityPreference,
        tasks: &Range<u32>,
        clock: Option<DelayClock>,
    ) {
        let group = self.by_shape.entry(preference.shape.id).or_default();
        group.requests += tasks.len();
        group.clock = group.clock.or(clock);
        self.last_end = self.last_end.max(tasks.end);
    }

    /// Takes one request out, and returns its clock.
    pub fn leave(&mut self, preference: &LocalityPreference) -> Option<DelayClock> {
        let group = self.by_shape.get_mut(&preference.shape.id).expect("the request has joined");
        group.requests -= 1;
        if group.requests > 0 {
            group.clock
        } else {
            self.by_shape.remove(&preference.shape.id)?.clock
        }
    }

    pub fn are_several(&self) -> bool {
        self.by_shape.len() > 1
    }

    /// Notes whether the group has a class to itself.
    pub fn note_aside(&mut self, preference: &LocalityPreference, aside: bool) {
        for node in preference.nodes() {
            let entry = (preference.shape.plain().id, Arc::clone(node), preference.shape.id);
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

impl Pending {
    /// Of the member's next request.
    pub fn clock(&self, member: &AppRequests) -> Option<DelayClock> {
        let shape = member.preference()?.shape.id;
        self.groups(member.app.id).by_shape[&shape].clock
    }

    /// For a class whose first request has a preference. A clock that runs already runs on.
    pub fn start_clock(&mut self, id: ClassId, now: Time) -> &mut DelayClock {
        let first = self[id].first();
        let (app, shape) =
            (first.app.id, first.preference().expect("the request has a preference").shape.id);
        let group = self.groups_mut(app).by_shape.get_mut(&shape).expect("the request has joined");
        group.clock.get_or_insert(DelayClock {
            started: now,
            turns_declined: 0,
            last_declined: None,
        })
    }

    pub(super) fn groups(&self, app: AppId) -> &PreferenceGroups {
        self.waiting_apps[&app].groups.as_ref().expect("the app has a preference")
    }

    pub(super) fn groups_mut(&mut self, app: AppId) -> &mut PreferenceGroups {
        self.waiting_apps
            .get_mut(&app)
            .expect("a class's apps are waiting")
            .groups
            .get_or_insert_default()
    }
}
