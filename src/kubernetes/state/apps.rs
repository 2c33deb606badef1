//! The apps that stand for groups of pods, and which task stands for which pod. Each app is open,
//! and lasts while it has pods.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{AppRequest, Command, Identity, QueuePath, TaskId, Time};

use super::batch::{Batch, Subject};
use super::pod_state::{Membership, PodState, RETRY_AFTER, Task};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::{AppKey, GangKey, GangSpec, PodCondition};

/// The scheduler remembers each task that an app ever had, so once this many have ended, its pods
/// move to a new app.
const ENDED_TASKS_MAX: usize = 100_000;

#[derive(Debug, Default)]
pub struct Apps {
    open: HashMap<Name, App>,
    by_key: HashMap<AppKey, Name>,
    /// Each with the time at which it is submitted again.
    refused: HashMap<AppKey, (PodCondition, Time)>,
    /// The names that the scheduler knows. It keeps those of ended apps for a while.
    names: HashSet<Name>,
    names_made: u64,
    maybe_empty: Vec<Name>,
    /// The apps whose co-owners the next batch sends.
    with_new_co_owners: HashSet<Name>,
}

#[derive(Debug, Default)]
struct App {
    /// The first is the one that it was submitted with.
    keys: Vec<AppKey>,
    queue: Option<QueuePath>,
    pod_count: usize,
    next_task: u32,
    pods_by_task: HashMap<TaskId, Name>,
    /// Each with the number of their pods.
    co_owners: HashMap<Arc<Identity>, usize>,
    /// As the scheduler has it.
    gang: Option<(GangKey, GangSpec)>,
    gangs_ended: u32,
    /// How many placeholders it was last given, which may not have ended.
    placeholders: u32,
}

impl App {
    fn must_be_replaced(&self) -> bool {
        (self.next_task - self.placeholders) as usize - self.pods_by_task.len() >= ENDED_TASKS_MAX
    }
}

impl Apps {
    /// The app for the key, or why it was refused. `None` if it has to be submitted.
    pub fn find(&self, key: &AppKey, now: Time) -> Option<Result<Name, PodCondition>> {
        let refused = self.refused.get(key).filter(|(_, until)| *until > now);
        let open = self.by_key.get(key).filter(|&app| !self.open[app].must_be_replaced());
        open.cloned().map(Ok).or(refused.map(|(condition, _)| Err(condition.clone())))
    }

    pub fn find_or_submit(
        &mut self,
        key: AppKey,
        pods: &mut Pods,
        batch: &mut Batch,
        now: Time,
    ) -> Result<Name, PodCondition> {
        if let Some(found) = self.find(&key, now) {
            return found;
        }
        let name = self.reserve_name(key.name());
        let request = AppRequest { open: true, ..key.request(name.clone()) };
        batch.push_for(Subject::App(name.clone()), Command::Submit(vec![request]));
        if let Some(replaced) = self.by_key.insert(key.clone(), name.clone()) {
            pods.mark_all_dirty(self.pods_in(&replaced));
        }
        self.open.insert(name.clone(), App { keys: vec![key], ..App::default() });
        self.maybe_empty.push(name.clone());
        Ok(name)
    }

    /// The name, with a number if it is taken.
    fn reserve_name(&mut self, name: String) -> Name {
        self.names_made += 1;
        let is_taken = self.names.contains(name.as_str());
        let name: Name = if is_taken { format!("{name}:{}", self.names_made) } else { name }.into();
        self.names.insert(name.clone());
        name
    }

    pub fn release_name(&mut self, name: &Name) {
        self.names.remove(name);
    }

    /// After a reload, refused apps are submitted again. New pods with no app id get a new app,
    /// since their old one may never end and would keep them in its old queue.
    pub fn reload(&mut self) {
        self.by_key.retain(|key, _| key.has_id() || key.is_of_gang());
        self.refused.clear();
    }

    pub fn accepted(&mut self, name: &Name, queue: &QueuePath) {
        let Some(app) = self.open.get_mut(name) else { return };
        app.queue = Some(queue.clone());
        // A later pod of the app that names no queue follows the first.
        let unnamed = app.keys[0].without_queue();
        if unnamed.has_id() && !self.by_key.contains_key(&unnamed) {
            self.by_key.insert(unnamed.clone(), name.clone());
            app.keys.push(unnamed);
        }
    }

    pub fn refused(&mut self, name: &Name, condition: PodCondition, now: Time) {
        self.names.remove(name);
        self.refused.retain(|_, (_, until)| *until > now);
        let key = self.remove(name).into_iter().next();
        self.refused.extend(key.map(|key| (key, (condition, now + RETRY_AFTER))));
    }

    /// Has the pod's app count towards the limits of the pod's user, or with `None` no longer for this pod.
    pub fn set_user(&mut self, state: &mut PodState, user: Option<Arc<Identity>>) {
        let Some(name) = &state.app else { return };
        let Some(app) = self.open.get_mut(name) else { return };
        let user = user.filter(|user| !app.keys[0].is_system() && user != app.keys[0].owner());
        if state.co_owner == user {
            return;
        }
        let mut is_changed = false;
        if let Some(old) = std::mem::replace(&mut state.co_owner, user.clone()) {
            let count = app.co_owners.get_mut(&old).expect("the pod was counted");
            *count -= 1;
            if *count == 0 {
                app.co_owners.remove(&old);
                is_changed = true;
            }
        }
        if let Some(new) = user {
            let count = app.co_owners.entry(new).or_default();
            *count += 1;
            is_changed |= *count == 1;
        }
        if is_changed {
            self.with_new_co_owners.insert(name.clone());
        }
    }

    /// It must come before [`Apps::close_empty`].
    pub fn send_co_owners(&mut self, batch: &mut Batch) {
        for app in self.with_new_co_owners.drain() {
            let users = self.open[&app].co_owners.keys().cloned().collect();
            batch.push(Command::SetCoOwners { app, users });
        }
    }

    pub fn close_empty(&mut self, batch: &mut Batch) {
        for name in std::mem::take(&mut self.maybe_empty) {
            if self.open.get(&name).is_some_and(|app| app.pod_count == 0) {
                self.remove(&name);
                batch.push(Command::Close(name));
            }
        }
    }

    fn remove(&mut self, name: &Name) -> Vec<AppKey> {
        let keys = self.open.remove(name).map(|app| app.keys).unwrap_or_default();
        for key in &keys {
            if self.by_key.get(key) == Some(name) {
                self.by_key.remove(key);
            }
        }
        keys
    }

    /// What the app has been told of this gang, if it is open and has that gang.
    pub fn gang_spec(&self, app: &Name, key: &GangKey) -> Option<&GangSpec> {
        let (own, spec) = self.open.get(app)?.gang.as_ref()?;
        (own == key).then_some(spec)
    }

    pub fn set_gang(&mut self, name: &Name, key: GangKey, spec: GangSpec, batch: &mut Batch) {
        // A gang that is moving to another app may not have left this one yet.
        if let Some((other, _)) = self.open[name].gang.clone().filter(|(own, _)| *own != key) {
            self.end_gang(name, &other, batch);
        }
        let app = self.open.get_mut(name).expect("only an open app is given a gang");
        batch.push(Command::SetGang(Box::new(spec.request(name.clone()))));
        app.placeholders = spec.placeholders().map(|(_, count)| count).sum();
        app.next_task += app.placeholders;
        app.gang = Some((key, spec));
    }

    pub fn end_gang(&mut self, name: &Name, key: &GangKey, batch: &mut Batch) {
        if let Some(app) = self.open.get_mut(name)
            && app.gang.take_if(|(own, _)| own == key).is_some()
        {
            app.gangs_ended += 1;
            batch.push(Command::EndGang(name.clone()));
        }
    }

    /// The pod's gang, if the pod is in that gang's app.
    pub fn gang_of(&self, state: &PodState) -> Option<&GangSpec> {
        let key = state.gang.as_ref()?;
        self.gang_spec(state.app.as_ref()?, key)
    }

    /// What the pod's task should have. A victim is no member, so that it never keeps a gang going.
    pub fn membership(&self, state: &PodState) -> Option<Membership> {
        self.gang_of(state).filter(|_| state.eviction.is_none())?;
        let gang = self.open[state.app.as_ref()?].gangs_ended;
        Some(Membership { gang, group: state.gang_group })
    }

    pub fn is_system(&self, app: &Name) -> bool {
        self.open[app].keys[0].is_system()
    }

    pub fn is_in_system_app(&self, state: &PodState) -> bool {
        state.app.as_ref().is_some_and(|app| self.is_system(app))
    }

    pub fn queue_of(&self, state: &PodState) -> Option<&QueuePath> {
        self.open.get(state.app.as_ref()?)?.queue.as_ref()
    }

    /// The uid of a task's pod. `None` if the task has been dropped, or is a placeholder.
    pub fn pod_of(&self, app: &Name, task: TaskId) -> Option<&Name> {
        self.open.get(app)?.pods_by_task.get(&task)
    }

    /// The uids of the app's pods that have a task.
    fn pods_in<'a>(&'a self, app: &Name) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.open.get(app).into_iter().flat_map(|app| app.pods_by_task.values())
    }

    /// Whether a pod that has a node needs an app, or a new one. A victim never moves, since the
    /// preemptor waits for that very task to end.
    pub fn needs_app(&self, state: &PodState, cache: &ClusterCache) -> bool {
        let may_move = state.eviction.is_none() && state.pod.node.is_some();
        let must_leave =
            |app: &App| app.must_be_replaced() || app.keys[0].is_outdated_for(&state.pod, cache);
        state.app.as_ref().is_none_or(|app| may_move && must_leave(&self.open[app]))
    }

    /// Whether a pod that has a node may move to its gang's app. It never changes its queue by that.
    pub fn may_join(&self, state: &PodState, app: &Name) -> bool {
        let app = self.open.get(app).filter(|app| !app.must_be_replaced());
        let queue = app.and_then(|app| app.queue.as_ref());
        state.eviction.is_none() && queue.is_some() && queue == self.queue_of(state)
    }

    pub fn move_pod(&mut self, state: &mut PodState, app: Option<Name>, batch: &mut Batch) {
        if state.app == app {
            return;
        }
        self.drop_task(state, batch);
        self.set_user(state, None);
        if let Some(new) = app.as_ref().and_then(|app| self.open.get_mut(app)) {
            new.pod_count += 1;
        }
        if let Some(name) = std::mem::replace(&mut state.app, app)
            && let Some(old) = self.open.get_mut(&name)
        {
            old.pod_count -= 1;
            self.maybe_empty.extend((old.pod_count == 0).then_some(name));
        }
    }

    /// The number that the scheduler will give to the app's next task.
    pub fn next_task(&self, app: &Name) -> TaskId {
        TaskId(self.open[app].next_task)
    }

    pub fn record_task(&mut self, state: &mut PodState, task: Task) {
        let app = state.app.as_ref().and_then(|app| self.open.get_mut(app));
        let app = app.expect("an app stays open while it has pods");
        app.next_task = task.id.0 + 1;
        app.pods_by_task.insert(task.id, state.pod.uid.clone());
        state.task = Some(task);
    }

    pub fn drop_task(&mut self, state: &mut PodState, batch: &mut Batch) {
        if let Some((Task { id, .. }, app)) = state.task.take().zip(state.app.clone()) {
            if let Some(open) = self.open.get_mut(&app) {
                open.pods_by_task.remove(&id);
            }
            batch.push(Command::Drop { app, task: id });
        }
    }
}
