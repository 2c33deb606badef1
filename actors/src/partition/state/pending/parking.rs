//! Takes classes out of the order until something can help them.

use std::sync::Arc;

use super::class::{ClassKey, Sharing};
use super::{AppRequests, ClassId, Pending, Place, RequestClass, WakeEvent};
use crate::partition::state::accounting::{AccountId, QuotaAccounts};

/// What a parked class waits for. It costs nothing until that changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum BlockedOn {
    /// Resources on nodes that its rules allow.
    Resources,
    /// Headroom under this account's maximum.
    Quota(AccountId),
    /// One of the apps that this account counts to end.
    Apps(AccountId),
    /// A hold ahead of it to end or change.
    BackfillHold,
    /// Opportunistic tasks to give back quota, which it may not evict them for.
    Lent,
    /// One of its [`WakeEvent`]s: it has declined a node, and a tier is still to open.
    LocalityDelay,
    /// Other nodes or maximums: it would not fit if nothing ran.
    Never,
}

impl Pending {
    pub fn park(&mut self, id: ClassId, blocked_on: BlockedOn) {
        self.unpark(id);
        self.classes[id.0].blocked_on = Some(blocked_on);
        self.parked.insert(id);
        self.refile(id);
    }

    pub fn hold_out(&mut self, id: ClassId, wake_events: Vec<WakeEvent>) {
        self.unpark(id);
        self.classes[id.0].blocked_on = Some(BlockedOn::LocalityDelay);
        self.locality_waiters.insert(id, wake_events);
        self.refile(id);
    }

    pub fn wake(&mut self, id: ClassId) {
        self.unpark(id);
        self.refile(id);
    }

    pub(super) fn unpark(&mut self, id: ClassId) {
        match self.classes[id.0].blocked_on.take() {
            Some(BlockedOn::LocalityDelay) => self.locality_waiters.remove(id),
            Some(_) => _ = self.parked.remove(&id),
            None => {}
        }
    }

    /// Wakes every class, and forgets what was learnt under the old nodes or rules.
    pub fn wake_all(&mut self) {
        for (_, class) in &mut self.classes {
            (class.history.viable, class.history.shut_out) = (false, None);
        }
        let asleep: Vec<_> =
            self.parked.iter().copied().chain(self.locality_waiters.all()).collect();
        asleep.into_iter().for_each(|id| self.wake(id));
    }

    /// Wakes the classes that are charged to an account whose maximum has changed.
    pub fn wake_under(&mut self, accounts: &QuotaAccounts, account: AccountId) {
        let mut asleep = Vec::new();
        for (id, class) in &mut self.classes {
            if accounts.charges(class.terms.chain, account) {
                class.history.viable = false;
                asleep.extend(class.blocked_on.map(|_| ClassId(id)));
            }
        }
        for id in asleep {
            self.wake(id);
        }
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty() || !self.locality_waiters.is_empty()
    }

    /// Without those that hold out.
    pub fn parked(&self) -> impl Iterator<Item = (ClassId, &RequestClass)> {
        self.parked.iter().map(|&id| (id, &self[id]))
    }

    /// Gives the class's first run, which has a preference, its group's own class, so that it blocks nobody.
    pub fn split_off_first(&mut self, id: ClassId) -> ClassId {
        self.split_off(id, self.first_run(id))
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
        let (class, run) = (&self[id], self.first_run(id));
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
            .then(|| self.move_run(id, self.first_run(id), key))
    }

    fn first_run(&self, id: ClassId) -> Place {
        (
            self[id].first_rank(),
            self[id].first().tasks.first_end().expect("no app in a class is empty"),
        )
    }

    fn move_run(&mut self, from: ClassId, (rank, end): Place, key: ClassKey) -> ClassId {
        let class = &mut self.classes[from.0];
        let ask = Arc::clone(&class.ask);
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
        let classes =
            &mut self.waiting_apps.get_mut(&app.id).expect("a class's apps are waiting").classes;
        if emptied {
            classes.remove(&from);
        }
        classes.insert(to);
        self.classes[to.0].oldest = self[to].oldest.min(since);
        let members = &mut self.classes[to.0].members;
        members
            .entry(rank)
            .or_insert_with(|| AppRequests::new(app, since))
            .add(tasks, preference, since);
        self.refile(to);
        self.refile(from);
        to
    }
}
