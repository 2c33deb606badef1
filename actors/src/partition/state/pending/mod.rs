//! The waiting requests, in classes.
//!
//! Only a class's first request is ever tried, so a backlog costs one try for each class, however
//! long it is.

mod ask;
mod backlog;
mod borrowers;
mod class;
mod filing;
mod groups;
mod guarantee_left;
mod history;
mod locality_waiters;
mod needs;
mod parking;
mod runs;
mod siblings;
mod sizing;
mod splitting;
mod users;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

pub(in crate::partition) use self::ask::Ask;
pub(in crate::partition) use self::backlog::{ChainBacklog, Denied};
pub(in crate::partition) use self::class::{
    AdmissionTerms, AppRequests, Place, Request, RequestClass,
};
use self::class::{ClassKey, Sharing};
pub(in crate::partition) use self::groups::DelayClock;
use self::groups::PreferenceGroups;
pub(in crate::partition) use self::guarantee_left::GuaranteeLeft;
use self::history::ClassHistory;
pub(in crate::partition) use self::history::{FailedPlan, HoldHistory, PlanHistory};
use self::locality_waiters::LocalityWaiters;
pub(in crate::partition) use self::locality_waiters::WakeEvent;
pub(in crate::partition) use self::needs::Needs;
pub(in crate::partition) use self::parking::BlockedOn;
use self::parking::Parked;
use self::runs::{LocalityPreference, TaskRanges};
use self::sizing::Sizing;
pub(in crate::partition) use self::sizing::{SizeChoices, SizeRange, ViableSizes};
use self::users::{UserKey, WaitingUser};
use super::accounting::QueueTree;
use crate::model::{App, AppId, QueueId, Shape, TaskId, Time};
use crate::policy::app_order::{Rank, UserShare};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::partition) struct ClassId(usize);

#[cfg(test)]
impl ClassId {
    pub const FIRST: Self = Self(0);
}

/// An app whose requests become pending.
#[derive(Clone, Copy)]
pub(in crate::partition) struct PendingApp<'a> {
    pub app: &'a Arc<App>,
    pub terms: AdmissionTerms,
    pub rank: Rank,
    /// That of its user, in a `fair` leaf.
    pub user_share: UserShare,
    pub eligible_since: Time,
    pub since: Time,
    /// If its tasks have been holding out already.
    pub clock: Option<DelayClock>,
}

#[derive(Clone, Debug)]
struct WaitingApp {
    terms: AdmissionTerms,
    rank: Rank,
    eligible_since: Time,
    classes: FxHashSet<ClassId>,
    /// If any of its tasks has had a preference.
    groups: Option<Box<PreferenceGroups>>,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Pending {
    classes: Slab<RequestClass>,
    by_key: FxHashMap<ClassKey, ClassId>,
    waiting_apps: FxHashMap<AppId, WaitingApp>,
    users: FxHashMap<UserKey, WaitingUser>,
    /// For each leaf that has any, the classes that are not parked. In a `fair` leaf, each user's first.
    ready: FxHashMap<QueueId, BTreeSet<(Place, ClassId)>>,
    parked: Parked,
    locality_waiters: LocalityWaiters,
    /// The time as of which `responsive` leaves are in order.
    ranked_at: Time,
    node_changes: u64,
}

impl Pending {
    pub(super) fn add_tasks(
        &mut self,
        tree: &mut QueueTree,
        pending_app: PendingApp,
        shape: &Arc<Shape>,
        tasks: Range<u32>,
    ) {
        let key = ClassKey {
            terms: pending_app.terms.with_external_limit(shape.external_limit),
            shape: shape.plain().id,
            sharing: Sharing::Everyone,
        };
        let id = self.class_of(key, || Arc::new(Ask::task(Arc::clone(shape.plain()))));
        self.add(tree, pending_app, id, tasks, LocalityPreference::of(shape));
    }

    pub(super) fn add_gang(
        &mut self,
        tree: &mut QueueTree,
        pending_app: PendingApp,
        ask: Arc<Ask>,
    ) {
        let key = ClassKey {
            terms: pending_app.terms.with_external_limit(ask.external_limit()),
            shape: ask.kinds[0].0.id,
            sharing: Sharing::Gang(pending_app.app.id),
        };
        let lowest =
            ask.core_runs().map(|(_, tasks)| tasks.start).min().expect("a gang has a core");
        let preference = ask.core_runs().find_map(|(shape, _)| LocalityPreference::of(shape));
        let id = self.class_of(key, || ask);
        self.add(tree, pending_app, id, lowest..lowest + 1, preference);
    }

    fn class_of(&mut self, key: ClassKey, ask: impl FnOnce() -> Arc<Ask>) -> ClassId {
        *self.by_key.entry(key).or_insert_with(|| {
            let ask = ask();
            ClassId(self.classes.insert(RequestClass {
                terms: key.terms,
                sizing: Sizing::of(&ask),
                ask,
                key,
                members: BTreeMap::new(),
                place: None,
                blocked_on: None,
                filing: None,
                oldest: Time::NEVER,
                history: ClassHistory::default(),
            }))
        })
    }

    fn add(
        &mut self,
        tree: &mut QueueTree,
        pending_app: PendingApp,
        id: ClassId,
        tasks: Range<u32>,
        preference: Option<Box<LocalityPreference>>,
    ) {
        let PendingApp { app, terms, rank, user_share, eligible_since, since, clock } = pending_app;
        if let Some(user) = terms.user_key() {
            self.add_users_app(user, app.id, user_share);
        }
        let waiting_app = self.waiting_apps.entry(app.id).or_insert_with(|| {
            tree.set_waiting(terms.leaf, app.id, true);
            WaitingApp { terms, rank, eligible_since, classes: FxHashSet::default(), groups: None }
        });
        if let Some(preference) = &preference {
            waiting_app.groups.get_or_insert_default().join(preference, &tasks, clock);
        }
        let member = self.classes[id.0].members.entry(waiting_app.rank).or_insert_with(|| {
            waiting_app.classes.insert(id);
            AppRequests::new(Arc::clone(app), since, waiting_app.eligible_since)
        });
        member.add(tasks, preference, since);
        self.classes[id.0].oldest = self[id].oldest.min(since);
        self.refile(id);
    }

    pub(super) fn withdraw(&mut self, tree: &mut QueueTree, app: AppId) {
        let Some(waiting_app) = self.waiting_apps.remove(&app) else { return };
        tree.set_waiting(waiting_app.terms.leaf, app, false);
        for id in waiting_app.classes {
            self.classes[id.0].members.remove(&waiting_app.rank);
            self.refile(id);
        }
        if let Some(user) = waiting_app.terms.user_key() {
            self.remove_users_app(user, app);
        }
    }

    /// Has the app's requests start under its new terms. [`Pending::amend`] must follow.
    pub(super) fn replace_app(&mut self, app: &Arc<App>) {
        let Some(waiting_app) = self.waiting_apps.get(&app.id) else { return };
        for id in &waiting_app.classes {
            self.classes[id.0].requests_of_mut(waiting_app.rank).app = Arc::clone(app);
        }
    }

    /// Moves an app's requests to where they belong under new terms or with a new rank.
    pub(super) fn amend(
        &mut self,
        app: AppId,
        terms: AdmissionTerms,
        rank: Rank,
        user_share: UserShare,
    ) {
        let Some(waiting_app) = self.waiting_apps.get(&app) else { return };
        if (waiting_app.terms, waiting_app.rank) == (terms, rank) {
            return;
        }
        let (old_user, user) = (waiting_app.terms.user_key(), terms.user_key());
        if old_user != user {
            old_user.inspect(|&user| self.remove_users_app(user, app));
            user.inspect(|&user| self.add_users_app(user, app, user_share));
        }
        let waiting_app = self.waiting_apps.get_mut(&app).expect("it was just found");
        let old_rank = std::mem::replace(&mut waiting_app.rank, rank);
        let classes = std::mem::take(&mut waiting_app.classes);
        waiting_app.terms = terms;
        // Every class is left before any is dropped, so that no id is reused on the way.
        let moves: Vec<_> = classes
            .iter()
            .map(|&from| (from, self.move_member(from, old_rank, terms, rank)))
            .collect();
        for &(from, to) in &moves {
            self.refile(to);
            self.refile(from);
        }
        self.waiting_apps
            .get_mut(&app)
            .expect("it was just found")
            .classes
            .extend(moves.iter().map(|&(_, to)| to));
    }

    fn move_member(
        &mut self,
        from: ClassId,
        old_rank: Rank,
        terms: AdmissionTerms,
        rank: Rank,
    ) -> ClassId {
        let class = &mut self.classes[from.0];
        let member = class.members.remove(&old_rank).expect("a waiting app is in its classes");
        let terms = terms.with_external_limit(class.ask.external_limit());
        let to = if class.terms == terms {
            from
        } else {
            let (key, ask) = (ClassKey { terms, ..class.key }, Arc::clone(class.asked()));
            self.class_of(key, || ask)
        };
        self.classes[to.0].oldest = self[to].oldest.min(member.since);
        self.classes[to.0].members.insert(rank, member);
        to
    }

    /// Takes out an app's next request: the first app's, unless one is named.
    pub(super) fn pop(&mut self, tree: &mut QueueTree, id: ClassId, rank: Option<Rank>) -> Request {
        self.pop_by(tree, id, rank, TaskRanges::pop_lowest)
    }

    /// As [`Pending::pop`], for a first task that has no preference.
    pub(super) fn pop_plain(&mut self, tree: &mut QueueTree, id: ClassId) -> (Arc<App>, TaskId) {
        let member = self.classes[id.0].first_mut();
        if let Some(task) = member.tasks.pop_within_run() {
            member.holds = None;
            return (Arc::clone(&member.app), task);
        }
        let Request { app, task, .. } = self.pop(tree, id, None);
        (app, task)
    }

    pub(super) fn pop_task(
        &mut self,
        tree: &mut QueueTree,
        id: ClassId,
        rank: Rank,
        task: TaskId,
    ) -> Request {
        self.pop_by(tree, id, Some(rank), |tasks| tasks.take(task))
    }

    /// Where the task waits. A gang's class stands for its elastic tasks too.
    pub fn class_with(&self, app: AppId, task: TaskId) -> Option<(ClassId, Rank)> {
        let WaitingApp { rank, classes, .. } = self.waiting_apps.get(&app)?;
        let has_it = |&&id: &&ClassId| match &self[id].ask.gang {
            Some(gang) => {
                gang.core.iter().chain(&gang.elastic).any(|(_, run)| run.contains(&task.0))
            }
            None => self[id].task_from(*rank, task) == Some(task),
        };
        classes.iter().find(has_it).map(|&id| (id, *rank))
    }

    fn pop_by(
        &mut self,
        tree: &mut QueueTree,
        id: ClassId,
        rank: Option<Rank>,
        take: impl FnOnce(&mut TaskRanges) -> Option<(TaskId, Option<Box<LocalityPreference>>)>,
    ) -> Request {
        let class = &mut self.classes[id.0];
        let mut entry = match rank.map(|rank| class.members.entry(rank)) {
            Some(Entry::Occupied(entry)) => entry,
            Some(Entry::Vacant(_)) => unreachable!("the app is in this class"),
            None => class.members.first_entry().expect("no class is empty"),
        };
        let member = entry.get_mut();
        let (task, preference) = take(&mut member.tasks).expect("the app has the task");
        member.holds = None;
        let clock = preference.as_ref().and_then(|preference| {
            let groups = self.waiting_apps.get_mut(&member.app.id)?.groups.as_mut()?;
            if member.tasks.is_empty() && matches!(class.key.sharing, Sharing::Aside(_)) {
                groups.note_aside(preference, false);
            }
            groups.leave(preference)
        });
        let mut request = Request {
            app: Arc::clone(&member.app),
            ask: Arc::clone(&class.ask),
            task,
            preference,
            clock,
            since: member.since,
        };
        request.size_preference();
        if member.tasks.is_empty() {
            entry.remove();
            let waiting_app =
                self.waiting_apps.get_mut(&request.app.id).expect("a class's apps are waiting");
            waiting_app.classes.remove(&id);
            if waiting_app.classes.is_empty() {
                self.withdraw(tree, request.app.id);
            }
        }
        self.refile(id);
        request
    }

    pub fn locality_waiters(&self) -> &LocalityWaiters {
        &self.locality_waiters
    }

    pub fn history_mut(&mut self, id: ClassId) -> &mut ClassHistory {
        &mut self.classes[id.0].history
    }

    pub fn hold_history_mut(&mut self, id: ClassId, rank: Rank) -> &mut Option<Box<HoldHistory>> {
        &mut self.classes[id.0].requests_of_mut(rank).holds
    }

    /// `None` if the app has no request in the class, or has never held for it.
    pub fn find_hold_history(&mut self, id: ClassId, app: AppId) -> Option<&mut HoldHistory> {
        let rank = self.waiting_apps.get(&app)?.rank;
        self.classes.get_mut(id.0)?.members.get_mut(&rank)?.holds.as_deref_mut()
    }

    /// The class's first app that has waited this long. Newcomers ahead of it do not stop it from
    /// holding or evicting.
    pub fn first_waiting_for(&mut self, id: ClassId, wait: Duration, now: Time) -> Option<Rank> {
        self.classes[id.0].first_waiting_for(wait, now)
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn ready_leaves(&self) -> impl Iterator<Item = QueueId> {
        self.ready.keys().copied()
    }

    /// The leaf's classes that are not parked, in order.
    pub fn ready_in(&self, leaf: QueueId) -> impl Iterator<Item = (Place, ClassId)> {
        self.ready.get(&leaf).into_iter().flatten().copied()
    }

    pub fn has_ready_in(&self, leaf: QueueId) -> bool {
        self.ready.contains_key(&leaf)
    }

    pub fn has(&self, app: AppId) -> bool {
        self.waiting_apps.contains_key(&app)
    }

    /// Above the position of every class.
    pub fn class_bound(&self) -> usize {
        self.classes.capacity()
    }

    pub fn classes_at(
        &self,
        positions: std::ops::Range<usize>,
    ) -> impl Iterator<Item = &RequestClass> {
        positions.filter_map(|position| self.classes.get(position))
    }

    pub fn get(&self, id: ClassId) -> Option<&RequestClass> {
        self.classes.get(id.0)
    }

    pub fn ranked_at(&self) -> Time {
        self.ranked_at
    }

    /// Parked classes cost nothing here, since a search works out their ranks as it meets them.
    pub fn rank_at(&mut self, now: Time) {
        self.ranked_at = now;
        let ready = self.ready.values().filter(|classes| {
            classes.first().is_some_and(|&(_, id)| self[id].terms.predicted.is_some())
        });
        for id in ready.flatten().map(|&(_, id)| id).collect::<Vec<_>>() {
            self.file_if_ready(id);
        }
    }

    /// The app's rank in its leaf, which may not be the one that it is filed under in its classes.
    pub fn rank_of(&self, app: AppId) -> Option<Rank> {
        self.waiting_apps.get(&app).map(|waiting_app| self.present_rank(waiting_app))
    }

    pub fn leaf_and_rank_of(&self, app: AppId) -> Option<(QueueId, Rank)> {
        let waiting_app = self.waiting_apps.get(&app)?;
        Some((waiting_app.terms.leaf, self.present_rank(waiting_app)))
    }

    /// Each of a waiting app's classes, with the places of its requests there, in order.
    pub fn places_of(
        &self,
        app: AppId,
    ) -> impl Iterator<Item = (&RequestClass, impl Iterator<Item = Place>)> {
        let waiting_app = &self.waiting_apps[&app];
        let rank = self.present_rank(waiting_app);
        waiting_app.classes.iter().map(move |&id| {
            let ends = self[id].members[&waiting_app.rank].tasks.ends();
            (&self[id], ends.map(move |end| (rank, end)))
        })
    }

    fn present_rank(&self, app: &WaitingApp) -> Rank {
        self.with_user(
            app.terms,
            app.terms.present_rank(app.rank, app.eligible_since, self.ranked_at),
        )
    }

    /// Each of the class's requests in order, with its place in the leaf.
    pub fn requests_in<'a>(
        &self,
        class: &'a RequestClass,
    ) -> impl Iterator<Item = (Place, &'a AppRequests)> + use<'a> {
        let (ranked_at, user) = (self.ranked_at, self.user_rank(class.terms).unwrap_or_default());
        class.members.iter().flat_map(move |(&rank, member)| {
            let rank =
                class.terms.present_rank(rank, member.eligible_since, ranked_at).with_user(user);
            member.tasks.ends().map(move |end| ((rank, end), member))
        })
    }

    /// Of the class's first request, in its leaf.
    pub fn place_of(&self, class: &RequestClass) -> Place {
        let (rank, end) = class.first_place();
        let rank = class.terms.present_rank(rank, class.first().eligible_since, self.ranked_at);
        (self.with_user(class.terms, rank), end)
    }

    /// Each app with a pending request, with its leaf and rank.
    pub fn waiting_apps(&self) -> impl Iterator<Item = (QueueId, Rank)> {
        self.waiting_apps
            .values()
            .map(|waiting_app| (waiting_app.terms.leaf, self.present_rank(waiting_app)))
    }

    /// The app's next request.
    pub fn first_of(&self, app: AppId) -> Option<(Place, &RequestClass, &AppRequests)> {
        let waiting_app @ WaitingApp { rank, classes, .. } = self.waiting_apps.get(&app)?;
        let entry = |&id: &ClassId| {
            let member = &self[id].members[rank];
            Some(((self.present_rank(waiting_app), member.tasks.first_end()?), &self[id], member))
        };
        classes.iter().filter_map(entry).min_by_key(|&(place, ..)| place)
    }

    pub fn classes(&self) -> impl ExactSizeIterator<Item = &RequestClass> + Clone {
        self.classes.iter().map(|(_, class)| class)
    }

    /// For a class whose requests have changed. Drops it if it is empty.
    fn refile(&mut self, id: ClassId) {
        let class = &self.classes[id.0];
        if class.history.has_held {
            self.parked.changes.holders.insert(id);
        }
        if class.blocked_on.is_some() {
            self.note_parked_change(id);
        }
        self.file_if_ready(id);
        if self[id].members.is_empty() {
            self.unpark(id);
            self.by_key.remove(&self.classes.remove(id.0).key);
        }
    }

    /// Brings the order of the leaf's classes that are not parked up to date with this one.
    fn file_if_ready(&mut self, id: ClassId) {
        let class = &self[id];
        let (leaf, user) = (class.terms.leaf, class.terms.user_key());
        let place = (class.blocked_on.is_none() && !class.members.is_empty())
            .then(|| if user.is_some() { class.first_place() } else { self.place_of(class) });
        if place == class.place {
            return;
        }
        let old = std::mem::replace(&mut self.classes[id.0].place, place);
        match user {
            Some(user) => self.refile_users_class(user, id, [old, place]),
            None => self.replace_ready(leaf, old.map(|old| (old, id)), place.map(|new| (new, id))),
        }
    }

    fn replace_ready(
        &mut self,
        leaf: QueueId,
        old: Option<(Place, ClassId)>,
        new: Option<(Place, ClassId)>,
    ) {
        if old == new {
            return;
        }
        let ready = self.ready.entry(leaf).or_default();
        ready.extend(new);
        if let Some(old) = old {
            ready.remove(&old);
        }
        if ready.is_empty() {
            self.ready.remove(&leaf);
        }
    }
}

impl Index<ClassId> for Pending {
    type Output = RequestClass;

    fn index(&self, id: ClassId) -> &RequestClass {
        &self.classes[id.0]
    }
}
