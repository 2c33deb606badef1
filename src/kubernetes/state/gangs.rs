//! Which pods make up each gang, and which app has them. The scheduler decides when and where they start.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{QueuePath, Time};

use super::apps::Apps;
use super::batch::Batch;
use super::pod_state::PodState;
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, TaskGroups};
use crate::kubernetes::translate::conditions::WAITING_FOR_GANG;
use crate::kubernetes::translate::{AppKey, GangKey, GangSpec, PodCondition, Translator};
use crate::spec::wording::quoted;

#[derive(Debug, Default)]
pub struct Gangs {
    by_key: HashMap<GangKey, Gang>,
    /// The keys, without their queues, of the apps that gangs have. An app has one gang at most.
    taken: HashSet<AppKey>,
    /// The gangs that the next batch reconciles.
    dirty: BTreeSet<GangKey>,
}

#[derive(Debug, Default)]
struct Gang {
    members: BTreeSet<Name>,
    definition: Option<Definition>,
    /// The key of its first pod, which all its pods share. `None` while they are scheduled one by one.
    app_key: Option<AppKey>,
    /// If that pod was bound already, the queue that its bind recorded.
    recorded_queue: Option<QueuePath>,
    /// The app that was last given the gang.
    app: Option<Name>,
    /// A member has had a node since the gang was last given its placeholders.
    has_run: bool,
}

#[derive(Debug, PartialEq)]
enum Definition {
    /// Those of the first pod that defines any.
    TaskGroups(Arc<TaskGroups>),
    PodGroup {
        min: u32,
    },
}

impl Gangs {
    pub fn any_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn mark_dirty(&mut self, key: GangKey) {
        self.dirty.insert(key);
    }

    /// Puts the pod in the gang that its labels and annotations now name, if any.
    pub fn update_member(&mut self, state: &mut PodState) {
        let key = GangKey::of(&state.pod);
        if state.gang != key {
            self.remove_member(state);
        }
        let Some(key) = key else { return };
        let gang = self.by_key.entry(key.clone()).or_default();
        gang.members.insert(state.pod.uid.clone());
        if let (None, Some(Ok(groups))) = (&gang.definition, &state.pod.template.task_groups) {
            gang.definition = Some(Definition::TaskGroups(Arc::clone(groups)));
        }
        state.gang = Some(key);
    }

    pub fn remove_member(&mut self, state: &mut PodState) {
        let Some(key) = state.gang.take() else { return };
        if let Some(gang) = self.by_key.get_mut(&key) {
            gang.members.remove(&state.pod.uid);
        }
        self.dirty.insert(key);
    }

    /// The key of the app of the pod's gang, or else the pod's `own`. A pod that was bound in
    /// another queue stays there, so that no change of its labels moves its charge.
    pub fn app_key(&self, state: &PodState, own: AppKey) -> AppKey {
        let Some(Gang { app_key: Some(key), recorded_queue, .. }) = self.of_pod(state) else {
            return own;
        };
        let queues = own.queue().filter(|_| state.pod.node.is_some()).zip(recorded_queue.as_ref());
        if queues.is_some_and(|(own, gangs)| own != gangs) { own } else { key.clone() }
    }

    /// The app that has the pod's gang.
    pub fn app_of(&self, state: &PodState) -> Option<&Name> {
        self.of_pod(state)?.app.as_ref()
    }

    /// Why a pending pod can have no task.
    pub fn check(&self, state: &PodState) -> Result<(), PodCondition> {
        match (&state.gang, self.of_pod(state)) {
            (Some(GangKey::PodGroup(name)), Some(Gang { definition: None, .. })) => {
                let message = format!("the PodGroup {} does not exist", quoted(name));
                Err(PodCondition::new(WAITING_FOR_GANG, message))
            }
            _ => Ok(()),
        }
    }

    fn of_pod(&self, state: &PodState) -> Option<&Gang> {
        self.by_key.get(state.gang.as_ref()?)
    }

    /// Chooses the app of each dirty gang, which the pods then submit. `batch` is the one for tasks.
    pub fn choose_apps(
        &mut self,
        pods: &mut Pods,
        cache: &ClusterCache,
        apps: &mut Apps,
        batch: &mut Batch,
    ) {
        self.mark_gangs_of_dirty_pods(pods);
        for key in &self.dirty {
            if self.by_key.get(key).is_some_and(|gang| gang.members.is_empty()) {
                let mut gang = self.by_key.remove(key).expect("it was just found");
                gang.set_app_key(None, key, &mut self.taken);
                gang.leave_app(key, apps, batch);
            }
        }
        for key in &self.dirty {
            let Some(gang) = self.by_key.get_mut(key) else { continue };
            let before = (gang.app_key.clone(), gang.definition.is_some());
            gang.choose_app(key, pods, cache, apps, &mut self.taken);
            if gang.app_key.is_none() {
                gang.leave_app(key, apps, batch);
            }
            if before != (gang.app_key.clone(), gang.definition.is_some()) {
                pods.mark_all_dirty(&gang.members);
            }
        }
    }

    /// Gives each dirty gang to its app. It must come before the tasks of the gang's pods.
    pub fn reconcile(&mut self, context: GangContext) {
        let GangContext { now, cache, translator, pods, apps, batch } = context;
        self.mark_gangs_of_dirty_pods(pods);
        for key in std::mem::take(&mut self.dirty) {
            let Some(gang) = self.by_key.get_mut(&key) else { continue };
            // An app that has yet to be submitted makes the gang's pods dirty again.
            let Some(app) = gang.app_key.as_ref().and_then(|it| apps.find(it, now)) else {
                continue;
            };
            if gang.app.as_ref() != app.as_ref().ok() {
                gang.leave_app(&key, apps, batch);
            }
            let Ok(app) = app else { continue };
            let mut spec = match gang.definition.as_ref().expect("a gang with an app is defined") {
                Definition::TaskGroups(groups) => {
                    GangSpec::of_task_groups(groups, translator, cache)
                }
                Definition::PodGroup { min } => GangSpec::of_pod_group(*min),
            };
            gang.account_for_members_outside(&app, &mut spec, pods, apps);
            let needs_placeholders = spec.placeholder_count() > 0 && gang.take_restart(pods);
            let sent = apps.gang_spec(&app, &key);
            if sent.is_none() {
                pods.mark_all_dirty(&gang.members);
            }
            if needs_placeholders || sent != Some(&spec) {
                apps.set_gang(&app, key, spec, batch);
            }
            gang.app = Some(app);
        }
    }

    fn mark_gangs_of_dirty_pods(&mut self, pods: &Pods) {
        if !self.by_key.is_empty() {
            self.dirty.extend(pods.dirty().iter().filter_map(|uid| pods.get(uid)?.gang.clone()));
        }
    }
}

/// What reconciling a gang reads and changes.
#[derive(Debug)]
pub struct GangContext<'a> {
    pub now: Time,
    pub cache: &'a ClusterCache,
    pub translator: &'a mut Translator,
    pub pods: &'a mut Pods,
    pub apps: &'a mut Apps,
    pub batch: &'a mut Batch,
}

impl Gang {
    fn members<'a>(&self, pods: &'a Pods) -> impl Iterator<Item = &'a PodState> {
        self.members.iter().map(|uid| &pods[uid])
    }

    /// A pod may have got its node before it was a member, or be counted in the recovery queue. It is
    /// left to join the gang's app if it can, and otherwise the gang needs one member fewer.
    fn account_for_members_outside(
        &self,
        app: &Name,
        spec: &mut GangSpec,
        pods: &mut Pods,
        apps: &Apps,
    ) {
        for uid in &self.members {
            let state = &pods[uid];
            let is_outside = state.app.as_ref().is_some_and(|own| own != app);
            if !is_outside || state.assignment.is_none() || state.eviction.is_some() {
                continue;
            }
            if apps.may_join(state, app) {
                pods.mark_dirty(uid);
            } else {
                spec.count_outside_member(&state.pod);
            }
        }
    }

    /// While a member has a node, the gang outlasts its PodGroup. It also keeps its app, unless all
    /// such members are in the recovery queue, since their own queue is then gone or refuses them.
    fn choose_app(
        &mut self,
        key: &GangKey,
        pods: &Pods,
        cache: &ClusterCache,
        apps: &Apps,
        taken: &mut HashSet<AppKey>,
    ) {
        let has_node = self.members(pods).any(|state| state.assignment.is_some());
        if let GangKey::PodGroup(name) = key {
            let found = cache.pod_groups.get(name).map(|it| Definition::PodGroup { min: it.min });
            self.definition = found.or(self.definition.take().filter(|_| has_node));
        }
        let pins_app =
            |state: &PodState| state.assignment.is_some() && !apps.is_in_system_app(state);
        if matches!(self.definition, None | Some(Definition::PodGroup { min: 0 | 1 })) {
            return self.set_app_key(None, key, taken);
        } else if self.app_key.is_some() && self.members(pods).any(pins_app) {
            return;
        }
        // A pod that this leader finds running says where the gang is charged.
        let is_found = |state: &PodState| state.pod.node.is_some() && state.app.is_none();
        let mut members: Vec<_> = self.members(pods).collect();
        members.sort_by_key(|it| {
            let defines_groups = it.pod.template.task_groups.is_some();
            (apps.is_in_system_app(it), !is_found(it), !defines_groups, it.order())
        });
        let with_key = |state: &&PodState| {
            Some((AppKey::of(&state.pod, cache).ok()?, state.pod.node.is_some()))
        };
        let Some((first, is_bound)) = members.iter().find_map(with_key) else { return };
        let is_defined_by_none = matches!(key, GangKey::TaskGroups(_))
            && members.iter().all(|state| state.pod.template.task_groups.is_none());
        if self.app_key.is_none() || !is_defined_by_none {
            self.recorded_queue = first.queue().filter(|_| is_bound).cloned();
            self.set_app_key(Some(first), key, taken);
        }
    }

    /// The gang shares the app with the other pods of its id, unless another gang has it.
    fn set_app_key(&mut self, first: Option<AppKey>, key: &GangKey, taken: &mut HashSet<AppKey>) {
        let had_own_app = self.app_key.take().is_some_and(|old| {
            taken.remove(&old.without_queue());
            old.is_of_gang()
        });
        self.app_key = first.map(|first| {
            let shares = !had_own_app && first.has_id() && taken.insert(first.without_queue());
            if shares { first } else { first.for_gang(key.clone()) }
        });
    }

    fn leave_app(&mut self, key: &GangKey, apps: &mut Apps, batch: &mut Batch) {
        if let Some(app) = self.app.take() {
            apps.end_gang(&app, key, batch);
        }
    }

    /// Whether the gang needs new placeholders, because its last run is over and other pods wait. A run
    /// is over when no member has a node, victims apart. This notes each run in `has_run`, and clears
    /// that when it answers yes, so the caller must then send the placeholders.
    fn take_restart(&mut self, pods: &Pods) -> bool {
        let staying =
            || self.members.iter().map(|uid| &pods[uid]).filter(|it| it.eviction.is_none());
        if staying().any(|state| state.assignment.is_some()) {
            self.has_run = true;
            return false;
        }
        let was_placed = |state: &PodState| state.task.as_ref().is_some_and(|it| it.node.is_some());
        staying().next().is_some()
            && (std::mem::take(&mut self.has_run) || staying().any(was_placed))
    }
}
