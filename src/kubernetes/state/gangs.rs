//! Which pods make up each gang, and which app has them. The scheduler decides when and where they start.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{QueuePath, Time};

use super::apps::Apps;
use super::batch::Batch;
use super::group_pods::GroupPods;
use super::notices::Missing;
use super::placeholders::Placeholders;
use super::pod_state::PodState;
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Minimum, Name, TaskGroups};
use crate::kubernetes::translate::conditions::UNSCHEDULABLE;
use crate::kubernetes::translate::gangs::{self, Layout, SliceCache, Topology, Totals};
use crate::kubernetes::translate::{
    AppKey, GangKey, GangSpec, PlaceholderPod, PodCondition, Translator,
};
use crate::spec::wording::quoted;

#[derive(Debug, Default)]
pub struct Gangs {
    by_key: HashMap<GangKey, Gang>,
    /// The keys, without their queues, of the apps that gangs have. An app has one gang at most.
    taken: HashSet<AppKey>,
    /// The gangs that the next batch reconciles.
    dirty: BTreeSet<GangKey>,
    /// The gangs that lack members, and have no member on a node.
    incomplete: BTreeSet<GangKey>,
    /// The key of each taint that a node has had.
    taints: HashSet<String>,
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
    slices: SliceCache,
    topology: Option<Arc<Topology>>,
    /// For each group of the gang that the app was last given, the pod that stands for a missing member.
    placeholder_pods: Vec<Option<Arc<PlaceholderPod>>>,
    /// How many members each of those groups lacks.
    missing: Vec<u32>,
}

#[derive(Debug, PartialEq)]
enum Definition {
    /// Those of the first pod that defines any.
    TaskGroups(Arc<TaskGroups>),
    Minimum(Minimum),
    /// The object that would define it is missing or faulty, so its pods wait.
    Lacking(PodCondition),
}

impl Gangs {
    pub fn any_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn mark_dirty(&mut self, key: GangKey) {
        self.dirty.insert(key);
    }

    /// A node with a new taint may be the one for a waiting gang's missing pods.
    pub fn note_taints<'a>(&mut self, taints: impl Iterator<Item = &'a str>, pods: &Pods) {
        let known = self.taints.len();
        self.taints.extend(taints.map(String::from));
        if self.taints.len() > known {
            for (key, gang) in &mut self.by_key {
                if !gang.slices.is_empty() && !gang.has_node(pods) {
                    gang.slices.clear();
                    self.dirty.insert(key.clone());
                }
            }
        }
    }

    /// The pod waits since its request has `asked` for slots of a quota that has `max`.
    pub fn fit_slots(&mut self, state: &PodState, asked: i64, max: i64) {
        if let Some(key) = &state.gang
            && self.by_key.get_mut(key).is_some_and(|gang| gang.slices.fit_slots(asked, max))
        {
            self.dirty.insert(key.clone());
        }
    }

    /// Puts the pod in the gang that its labels and annotations now name, if any.
    pub fn update_member(&mut self, state: &mut PodState, cache: &ClusterCache) {
        let key = GangKey::of(&state.pod, cache);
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
        state.topology = None;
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
        match self.of_pod(state).and_then(|gang| gang.definition.as_ref()) {
            Some(Definition::Lacking(condition)) => Err(condition.clone()),
            _ => Ok(()),
        }
    }

    /// A sentence for each thing that the pod says of a gang or a topology, and that is not obeyed.
    pub fn ignored(&self, state: &PodState, cache: &ClusterCache) -> Vec<String> {
        let template = &state.pod.template;
        let mut sentences = gangs::ignored(template, state.gang.as_ref(), cache);
        let defined = match self.of_pod(state).and_then(|gang| gang.definition.as_ref()) {
            Some(Definition::TaskGroups(definition)) => &definition.groups[..],
            _ => &[],
        };
        if let Some(name) = &template.scheduling.task_group
            && !defined.iter().any(|group| group.name == *name)
        {
            sentences.push(format!("no pod of its app defines the task group {}", quoted(name)));
        }
        sentences
    }

    /// Group by group, the members that do not exist yet, of the gangs that new nodes could help to start.
    pub fn missing<'a>(
        &'a self,
        pods: &'a Pods,
    ) -> impl Iterator<Item = impl Iterator<Item = Missing> + 'a> + 'a {
        let lacks_nodes = |state: &PodState| {
            let status = state.desired_status.as_ref();
            status.is_some_and(|it| it.condition.reason == UNSCHEDULABLE && it.nominated.is_none())
        };
        let gangs = self.incomplete.iter().map(|key| &self.by_key[key]);
        let waiting = gangs.filter(move |gang| gang.members(pods).any(lacks_nodes));
        let groups = waiting.flat_map(|gang| gang.placeholder_pods.iter().zip(&gang.missing));
        let shown = groups.filter_map(|(pod, &count)| Some((pod.as_ref()?, count)));
        shown.map(|(pod, count)| {
            (0..count).map(move |it| Missing {
                suffix: it.to_string(),
                pod: Arc::clone(pod),
                node: None,
            })
        })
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
            self.incomplete.remove(key);
            if self.by_key.get(key).is_some_and(|gang| gang.members.is_empty()) {
                let mut gang = self.by_key.remove(key).expect("it was just found");
                gang.set_app_key(None, key, &mut self.taken);
                gang.leave_app(key, apps, batch);
            }
        }
        for key in &self.dirty {
            let Some(gang) = self.by_key.get_mut(key) else { continue };
            let before = (gang.app_key.clone(), gang.condition().cloned());
            gang.define(key, pods, cache);
            gang.share_topology(key, pods, cache);
            gang.choose_app(key, pods, cache, apps, &mut self.taken);
            if gang.app_key.is_none() {
                gang.leave_app(key, apps, batch);
            }
            if before != (gang.app_key.clone(), gang.condition().cloned()) {
                pods.mark_all_dirty(&gang.members);
            }
        }
    }

    /// Gives each dirty gang to its app. It must come before the tasks of the gang's pods.
    pub fn reconcile(&mut self, context: GangContext) {
        let GangContext { now, cache, translator, pods, group_pods, placeholders, apps, batch } =
            context;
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
            let (members, mut layout) = gang.lay_out(&key, pods, group_pods, cache);
            gang.place_members(&app, &members, &mut layout, pods, apps);
            let topology_of =
                |group: usize| match layout.positions.iter().position(|&it| it == group) {
                    Some(member) => pods[&members[member]].topology.clone(),
                    None => gang.topology.clone(),
                };
            let spec = GangSpec::new(&layout, topology_of, translator, cache);
            let needs_placeholders =
                spec.placeholders().next().is_some() && gang.take_restart(pods);
            let sent = apps.gang_spec(&app, &key);
            if sent.is_none() {
                pods.mark_all_dirty(&gang.members);
            }
            if needs_placeholders || sent != Some(&spec) {
                gang.make_placeholder_pods(&key, &layout);
                let mut first = apps.next_task(&app).0;
                for (position, count) in spec.placeholders() {
                    let pod = gang.placeholder_pods[position].clone().expect("it has a template");
                    placeholders.give(&app, first, count, pod);
                    first += count;
                }
                apps.set_gang(&app, key.clone(), spec, batch);
            }
            if gang.missing.iter().any(|&count| count > 0) && !gang.has_node(pods) {
                self.incomplete.insert(key);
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
    pub group_pods: &'a GroupPods,
    pub placeholders: &'a mut Placeholders,
    pub apps: &'a mut Apps,
    pub batch: &'a mut Batch,
}

impl Gang {
    fn members<'a>(&self, pods: &'a Pods) -> impl Iterator<Item = &'a PodState> {
        self.members.iter().map(|uid| &pods[uid])
    }

    fn has_node(&self, pods: &Pods) -> bool {
        self.members(pods).any(|state| state.assignment.is_some())
    }

    fn condition(&self) -> Option<&PodCondition> {
        if let Some(Definition::Lacking(condition)) = &self.definition {
            Some(condition)
        } else {
            None
        }
    }

    /// While a member has a node, the gang outlasts its PodGroup or Job. Nor does its `minResources` grow
    /// then, nor the rest of its minimum while it has slices, since what it trades those for starts out of turn.
    fn define(&mut self, key: &GangKey, pods: &Pods, cache: &ClusterCache) {
        let member = self.members(pods).next().expect("a gang has members");
        let Some(found) = key.minimum(&member.pod.template, cache) else { return };
        self.definition = Some(match (found, self.definition.take()) {
            (found, Some(Definition::Minimum(old))) if self.has_node(pods) => {
                let most = Totals::new(&old.resources);
                let is_raised = |new: &Minimum| new.members > old.members || new.roles != old.roles;
                let found = found.ok().filter(|new| self.slices.is_empty() || !is_raised(new));
                let mut new = found.unwrap_or(old);
                for (name, amount) in &mut new.resources {
                    *amount = most.get(name).min(*amount);
                }
                new.resources.retain(|&(_, amount)| amount > 0);
                Definition::Minimum(new)
            }
            (Ok(minimum), _) => Definition::Minimum(minimum),
            (Err(condition), _) => Definition::Lacking(condition),
        });
    }

    /// Gives each member the topology that it or any other asks for.
    fn share_topology(&mut self, key: &GangKey, pods: &mut Pods, cache: &ClusterCache) {
        let asks = |state: &&PodState| {
            gangs::topology::requests(&state.pod.template, cache).any(|it| !it.keys.is_empty())
        };
        let mut asking: Vec<_> = self.members(pods).filter(asks).collect();
        asking.sort_by_key(|it| (it.pod.created, &it.pod.name));
        self.topology = Topology::of_gang(key, asking.iter().map(|it| &*it.pod.template), cache);
        for uid in &self.members {
            let state = pods.get_mut(uid).expect("members are known");
            let own = Topology::of_member(key, self.topology.as_ref(), &state.pod.template, cache);
            if state.topology != own {
                state.topology = own;
                pods.mark_dirty(uid);
            }
        }
    }

    /// Whether its pods need one another. They do not if any one of them is the whole minimum.
    fn is_needed(&self, pods: &Pods) -> bool {
        let is_enough = |minimum: &Minimum, state: &PodState| {
            Totals::new(&minimum.resources).is_used_up_by(&state.pod.template.request)
        };
        match &self.definition {
            Some(Definition::TaskGroups(_)) => true,
            Some(Definition::Minimum(minimum)) => {
                minimum.members > 1 || !self.members(pods).any(|state| is_enough(minimum, state))
            }
            Some(Definition::Lacking(_)) | None => false,
        }
    }

    /// The uids of the members, and their layout.
    fn lay_out(
        &mut self,
        key: &GangKey,
        pods: &Pods,
        group_pods: &GroupPods,
        cache: &ClusterCache,
    ) -> (Vec<Name>, Layout) {
        let mut members: Vec<_> = self.members(pods).collect();
        members.sort_by_key(|it| {
            (it.eviction.is_some(), it.assignment.is_none(), it.pod.created, &it.pod.name)
        });
        let templates: Vec<_> = members.iter().map(|state| &state.pod.template).collect();
        let layout = match &self.definition {
            Some(Definition::TaskGroups(groups)) => Layout::of_task_groups(groups, &templates),
            Some(Definition::Minimum(minimum)) => {
                let succeeded = match key {
                    GangKey::Group(group) => group_pods.succeeded(group, templates[0]),
                    _ => Vec::new(),
                };
                Layout::of_minimum(minimum, &succeeded, &templates, &mut self.slices, cache)
            }
            Some(Definition::Lacking(_)) | None => unreachable!("a gang with an app is defined"),
        };
        (members.iter().map(|state| state.pod.uid.clone()).collect(), layout)
    }

    /// Gives each member its group, and counts those that are missing.
    ///
    /// A pod may have got its node before it was a member, or be counted in the recovery queue. It is
    /// left to join the gang's app if it can, and otherwise the gang needs one member fewer.
    fn place_members(
        &mut self,
        app: &Name,
        members: &[Name],
        layout: &mut Layout,
        pods: &mut Pods,
        apps: &Apps,
    ) {
        self.missing =
            layout.groups.iter().map(|it| it.placeholder.as_ref().map_or(0, |_| it.min)).collect();
        for (uid, &position) in members.iter().zip(&layout.positions) {
            self.missing[position] = self.missing[position].saturating_sub(1);
            let state = pods.get_mut(uid).expect("members are known");
            let has_moved = std::mem::replace(&mut state.gang_group, position) != position;
            let runs = state.assignment.is_some() && state.eviction.is_none();
            let is_outside = runs && state.app.as_ref().is_some_and(|own| own != app);
            if is_outside && !apps.may_join(state, app) {
                layout.groups[position].min = layout.groups[position].min.saturating_sub(1);
            } else if is_outside || has_moved {
                pods.mark_dirty(uid);
            }
        }
    }

    fn make_placeholder_pods(&mut self, key: &GangKey, layout: &Layout) {
        let pods = layout.groups.iter().enumerate().map(|(position, group)| {
            Some(Arc::new(PlaceholderPod::new(
                key.own_name(),
                position,
                group.placeholder.as_ref()?,
            )))
        });
        self.placeholder_pods = pods.collect();
    }

    /// While a member has a node, the gang keeps its app, unless all such members are in the recovery
    /// queue, since their own queue is then gone or refuses them.
    fn choose_app(
        &mut self,
        key: &GangKey,
        pods: &Pods,
        cache: &ClusterCache,
        apps: &Apps,
        taken: &mut HashSet<AppKey>,
    ) {
        let pins_app =
            |state: &PodState| state.assignment.is_some() && !apps.is_in_system_app(state);
        if !self.is_needed(pods) {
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
