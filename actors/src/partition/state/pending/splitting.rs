//! Moves the runs that hold out for a preference to classes of their own, and back.

use std::sync::Arc;

use super::class::{ClassKey, Sharing};
use super::{AppRequests, ClassId, Pending, Place};

impl Pending {
    /// Gives the class's first run, which has a preference, its group's own class, so that it blocks nobody.
    pub fn split_off_first(&mut self, id: ClassId) -> ClassId {
        self.split_off(id, self[id].first_place())
    }

    pub(super) fn split_off(&mut self, id: ClassId, (rank, end): Place) -> ClassId {
        let class = &self[id];
        if matches!(class.key.sharing, Sharing::Gang(_) | Sharing::Aside(_)) {
            return id;
        }
        let shape = class
            .requests_of(rank)
            .tasks
            .preference_of(end)
            .expect("the run has a preference")
            .shape
            .id;
        let key = ClassKey { shape, sharing: Sharing::Aside(rank.app), ..class.key };
        self.move_run(id, (rank, end), key)
    }

    /// Moves the class's first run, which holds out but fits no node, away from those that may
    /// hold or evict. Returns whether it was not there yet.
    ///
    /// An app may have thousands that prefer nodes. They share a class, so that a freed node costs
    /// one try, and their waits end in about their order. Those of `delay_or` may end in any.
    pub fn park_without_contending(&mut self, id: ClassId) -> bool {
        let (class, run) = (&self[id], self[id].first_place());
        if matches!(class.key.sharing, Sharing::Gang(_) | Sharing::Resting(_)) {
            return false;
        }
        let to =
            if class.first().preference().is_some_and(|preference| preference.nodes().is_empty()) {
                self.split_off_first(id)
            } else {
                self.move_run(
                    id,
                    run,
                    ClassKey { sharing: Sharing::Resting(run.0.app), ..class.home() },
                )
            };
        self.wake(to);
        to != id
    }

    /// Puts the first run of a class that was set aside back among its identical tasks, and returns their class.
    pub fn rejoin(&mut self, id: ClassId) -> Option<ClassId> {
        let key = self[id].home();
        matches!(self[id].key.sharing, Sharing::Aside(_) | Sharing::Resting(_))
            .then(|| self.move_run(id, self[id].first_place(), key))
    }

    fn move_run(&mut self, from: ClassId, (rank, end): Place, key: ClassKey) -> ClassId {
        let class = &mut self.classes[from.0];
        let ask = Arc::clone(class.asked());
        let member = class.requests_of_mut(rank);
        let (tasks, preference) = member.tasks.remove_run(end).expect("the app has this run");
        let (app, since, emptied) =
            (Arc::clone(&member.app), member.since, member.tasks.is_empty());
        if emptied {
            class.members.remove(&rank);
        }
        let [leaves, enters] = [class.key, key].map(|key| matches!(key.sharing, Sharing::Aside(_)));
        if let Some(preference) = preference.as_ref().filter(|_| enters || leaves && emptied) {
            self.groups_mut(app.id).note_aside(preference, enters);
        }
        let to = self.class_of(key, || ask);
        let waiting_app = self.waiting_apps.get_mut(&app.id).expect("a class's apps are waiting");
        let (classes, eligible_since) = (&mut waiting_app.classes, waiting_app.eligible_since);
        if emptied {
            classes.remove(&from);
        }
        classes.insert(to);
        self.classes[to.0].oldest = self[to].oldest.min(since);
        let members = &mut self.classes[to.0].members;
        members
            .entry(rank)
            .or_insert_with(|| AppRequests::new(app, since, eligible_since))
            .add(tasks, preference, since);
        self.refile(to);
        self.refile(from);
        to
    }
}
