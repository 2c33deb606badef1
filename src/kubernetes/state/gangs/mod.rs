//! Gangs of pods. The scheduler is given each as a gang of placeholder tasks. Once those are placed,
//! the pods replace them one by one.

mod minimum;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, AppRequest, Command, ManagedTasks, QueuePath, TaskId, Time,
};

use self::minimum::{Members, PlaceholderGroup};
use super::apps::Apps;
use super::batch::{Batch, Subject};
use super::nodes::Nodes;
use super::pod_state::{PodState, RETRY_AFTER};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, TaskGroups};
use crate::kubernetes::translate::{AppKey, GangKey, PodCondition, TaskSpec, Translator};

/// All the pods of a PodGroup exist when it is placed, so a placeholder that lasts longer than this
/// has lost its pod.
const POD_GROUP_PLACEHOLDER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Gangs {
    by_key: HashMap<GangKey, Gang>,
    /// By the name of their app of placeholders.
    by_app: HashMap<Name, GangKey>,
    /// The gangs that the next batch reconciles.
    dirty: HashSet<GangKey>,
}

/// What reconciling a gang reads and changes.
#[derive(Debug)]
pub struct GangContext<'a> {
    pub now: Time,
    pub cache: &'a ClusterCache,
    pub nodes: &'a Nodes,
    pub translator: &'a mut Translator,
    pub pods: &'a mut Pods,
    pub apps: &'a mut Apps,
    pub batch: &'a mut Batch,
}

/// What a pending pod does next, as its gang decides.
#[derive(Debug)]
pub enum MemberTurn {
    /// It waits for the placeholders to be placed, or with the reason that there are none.
    Waits(Option<PodCondition>),
    /// It replaces a placeholder on this node.
    Takes(Name),
    /// It is scheduled as a task of its own.
    Alone,
}

#[derive(Debug, Default)]
struct Gang {
    members: BTreeSet<Name>,
    /// The task groups and the queue of the first pod that defines any task groups.
    definition: Option<Arc<TaskGroups>>,
    named_queue: Option<String>,
    phase: Phase,
    /// When its phase times out.
    deadline: Option<Time>,
    /// Why its placeholders cannot be submitted.
    condition: Option<PodCondition>,
    /// Why the scheduler refused its placeholders, and when they are submitted again.
    refusal: Option<(PodCondition, Time)>,
    /// The app of its placeholders, their groups, and the queue that they were placed in.
    app: Option<Name>,
    groups: Vec<PlaceholderGroup>,
    queue: Option<QueuePath>,
    /// For a PodGroup, the pod that each placeholder stands for.
    pods_by_task: Vec<Name>,
    /// The placeholders that hold a node and that no pod has replaced.
    placed: Vec<Placeholder>,
    /// The phase and condition with which its members were last reconciled.
    seen_by_members: Option<(Phase, Option<PodCondition>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Its pods wait until the whole minimum can be placed.
    #[default]
    Waiting,
    /// Its placeholders are placed, and its pods replace them.
    Reserved,
    /// It has reached its minimum or timed out, and its pods are scheduled one by one.
    Individual,
}

#[derive(Debug)]
struct Placeholder {
    task: TaskId,
    node: Name,
    /// A position in the gang's `groups`.
    group: usize,
}

impl Gangs {
    pub fn any_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn mark_dirty(&mut self, key: Option<&GangKey>) {
        self.dirty.extend(key.cloned());
    }

    pub fn fire_timers(&mut self, now: Time) {
        for (key, gang) in &mut self.by_key {
            let may_retry = gang.refusal.take_if(|(_, until)| *until <= now).is_some();
            if may_retry || gang.is_overdue(now) {
                self.dirty.insert(key.clone());
            }
        }
    }

    pub fn retry_refused(&mut self) {
        for (key, gang) in &mut self.by_key {
            gang.refusal = None;
            self.dirty.insert(key.clone());
        }
    }

    /// The queue that the pod's gang names.
    pub fn named_queue(&self, state: &PodState) -> Option<&str> {
        self.of_pod(state)?.named_queue.as_deref()
    }

    /// The app of the placeholders of the pod's gang.
    pub fn placeholder_app(&self, state: &PodState) -> Option<&Name> {
        self.of_pod(state)?.app.as_ref()
    }

    /// The uid of the pod that a PodGroup's placeholder stands for.
    pub fn pod_of(&self, app: &Name, task: TaskId) -> Option<&Name> {
        self.by_key.get(self.by_app.get(app)?)?.pods_by_task.get(task.0 as usize)
    }

    fn of_pod(&self, state: &PodState) -> Option<&Gang> {
        self.by_key.get(state.gang.as_ref()?)
    }

    /// The gang whose placeholders the app holds, which is marked dirty.
    fn change_by_app(&mut self, app: &Name) -> Option<&mut Gang> {
        let key = self.by_app.get(app)?;
        self.dirty.insert(key.clone());
        self.by_key.get_mut(key)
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
        if let (None, Some(Ok(definition))) = (&gang.definition, &state.pod.template.task_groups) {
            gang.definition = Some(Arc::clone(definition));
            gang.named_queue.clone_from(&state.pod.template.scheduling.queue);
            gang.phase = Phase::Waiting;
        }
        self.dirty.insert(key.clone());
        state.gang = Some(key);
    }

    pub fn remove_member(&mut self, state: &mut PodState) {
        let Some(key) = state.gang.take() else { return };
        if let Some(gang) = self.by_key.get_mut(&key) {
            gang.members.remove(&state.pod.uid);
        }
        self.dirty.insert(key);
    }

    pub fn refused(&mut self, app: &Name, condition: PodCondition, now: Time) {
        if let Some(gang) = self.change_by_app(app) {
            (gang.app, gang.refusal) = (None, Some((condition, now + RETRY_AFTER)));
        }
        self.by_app.remove(app);
    }

    pub fn placeholder_placed(&mut self, allocation: &Allocation, now: Time) {
        let Allocation { app, task, node, .. } = allocation;
        let Some(gang) = self.change_by_app(app.name()) else { return };
        let mut ends = gang.groups.iter().scan(0, |end, group| {
            *end += group.count;
            Some(*end)
        });
        let group = ends.position(|end| task.0 < end).expect("every placeholder is in a group");
        gang.placed.push(Placeholder { task: *task, node: node.name.clone(), group });
        let timeout =
            gang.definition.as_ref().map_or(POD_GROUP_PLACEHOLDER_TIMEOUT, |it| it.timeout);
        (gang.phase, gang.deadline) = (Phase::Reserved, Some(now + timeout));
        gang.queue = Some(app.queue.clone());
    }

    /// A placeholder is evicted or has lost its node, so the scheduler stops the others too.
    pub fn placeholder_lost(&mut self, allocation: &Allocation) {
        if let Some(gang) = self.change_by_app(allocation.app.name()) {
            gang.placed.clear();
        }
    }

    /// Drops the placeholders on a node that is about to be removed, so that each gang keeps its others.
    pub fn drop_placeholders_on(&mut self, node: &Name, batch: &mut Batch) {
        for (key, Gang { app, placed, .. }) in &mut self.by_key {
            let Some(app) = app else { continue };
            for Placeholder { task, .. } in placed.extract_if(.., |it| it.node == *node) {
                batch.push(Command::Drop { app: app.clone(), task });
                self.dirty.insert(key.clone());
            }
        }
    }

    /// Decides for a pending pod with this task. A member that cannot take over a placeholder's node
    /// frees the placeholder, and is placed in the same round as any other task.
    pub fn member_turn(
        &mut self,
        state: &mut PodState,
        spec: &Arc<TaskSpec>,
        context: &mut GangContext,
    ) -> MemberTurn {
        let Some(gang) = state.gang.as_ref().and_then(|key| self.by_key.get_mut(key)) else {
            return MemberTurn::Alone;
        };
        match gang.phase {
            Phase::Waiting => {
                state.had_placeholder = false;
                MemberTurn::Waits(gang.condition.clone())
            }
            Phase::Reserved if !state.had_placeholder => {
                let Some((position, takes_node)) = gang.placeholder_for(state, spec, context)
                else {
                    return MemberTurn::Alone;
                };
                let Placeholder { task, node, .. } = gang.placed.swap_remove(position);
                let app = gang.app.clone().expect("a gang with placeholders has an app");
                context.batch.push(Command::Drop { app, task });
                self.dirty.extend(state.gang.clone());
                state.had_placeholder = true;
                if takes_node { MemberTurn::Takes(node) } else { MemberTurn::Alone }
            }
            Phase::Reserved | Phase::Individual => MemberTurn::Alone,
        }
    }

    /// Reconciles the dirty gangs and those of dirty pods, oldest first. Returns whether a gang that
    /// had started has submitted placeholders again.
    pub fn reconcile(&mut self, context: &mut GangContext) -> bool {
        let pods = &*context.pods;
        let mut keys = std::mem::take(&mut self.dirty);
        keys.extend(pods.dirty().iter().filter_map(|uid| pods.get(uid)?.gang.clone()));
        let created =
            |key: &GangKey| Some(pods[self.by_key.get(key)?.members.first()?].pod.created);
        let mut keys: Vec<_> = keys.into_iter().map(|key| (created(&key), key)).collect();
        keys.sort();
        let mut any_resumed = false;
        for (_, key) in keys {
            let Some(mut gang) = self.by_key.remove(&key) else { continue };
            if gang.members.is_empty() {
                self.cancel_placeholders(&mut gang, context);
                continue;
            }
            any_resumed |= self.reconcile_one(&key, &mut gang, context);
            let seen = Some((gang.phase, gang.condition.clone()));
            if gang.seen_by_members != seen {
                gang.seen_by_members = seen;
                context.pods.mark_all_dirty(&gang.members);
            }
            self.by_key.insert(key, gang);
        }
        any_resumed
    }

    /// Returns whether the gang had started, and needs placeholders again.
    fn reconcile_one(&mut self, key: &GangKey, gang: &mut Gang, context: &mut GangContext) -> bool {
        let is_overdue = gang.is_overdue(context.now);
        let is_pod_group = matches!(key, GangKey::PodGroup(_));
        let missing = match gang.phase {
            Phase::Reserved if !is_overdue && !gang.placed.is_empty() => return false,
            Phase::Waiting if !is_overdue => gang.missing(key, context),
            // With none of its pods left on a node, a PodGroup starts whole again.
            Phase::Reserved | Phase::Individual
                if is_pod_group && !gang.has_assigned_member(context.pods) =>
            {
                gang.missing(key, context)
            }
            _ => Ok(Vec::new()),
        };
        if gang.phase != Phase::Waiting {
            self.cancel_placeholders(gang, context);
            (gang.phase, gang.deadline) = (Phase::Waiting, None);
        }
        let refusal = gang.refusal.as_ref().map(|(condition, _)| condition.clone());
        gang.condition = None;
        match missing {
            Ok(groups) if groups.is_empty() => {
                self.cancel_placeholders(gang, context);
                (gang.phase, gang.deadline) = (Phase::Individual, None);
            }
            Ok(_) if refusal.is_some() => gang.condition = refusal,
            Ok(groups) if gang.app.is_some() && groups == gang.groups => {}
            Ok(groups) => {
                gang.condition = self.submit_placeholders(key, gang, groups, context).err();
                return gang.has_assigned_member(context.pods);
            }
            Err(condition) => {
                self.cancel_placeholders(gang, context);
                gang.condition = Some(condition);
            }
        }
        false
    }

    fn submit_placeholders(
        &mut self,
        key: &GangKey,
        gang: &mut Gang,
        groups: Vec<PlaceholderGroup>,
        context: &mut GangContext,
    ) -> Result<(), PodCondition> {
        self.cancel_placeholders(gang, context);
        let members = gang.members.iter().map(|uid| &context.pods[uid]);
        let first = members.min_by_key(|it| (it.pod.template.task_groups.is_none(), it.order()));
        let app_key = AppKey::of(&first.expect("a gang has members").pod, None, context.cache)?;
        let name = context.apps.reserve_name(app_key.name() + "+gang");
        let tasks = groups.iter().map(|group| group.spec.tasks(group.count)).collect();
        let request = AppRequest { gang: true, groups: tasks, ..app_key.request(name.clone()) };
        context.batch.push_for(Subject::Gang(name.clone()), Command::Submit(vec![request]));
        self.by_app.insert(name.clone(), key.clone());
        (gang.app, gang.groups) = (Some(name), groups);
        Ok(())
    }

    fn cancel_placeholders(&mut self, gang: &mut Gang, context: &mut GangContext) {
        gang.placed.clear();
        // The scheduler may have forgotten an app that has ended.
        if let Some(app) = gang.app.take()
            && self.by_app.remove(&app).is_some()
            && context.apps.is_name_reserved(&app)
        {
            context.batch.push(Command::Cancel { app, managed: ManagedTasks::ReleaseNow });
        }
    }
}

impl Gang {
    fn is_overdue(&self, now: Time) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    fn has_assigned_member(&self, pods: &Pods) -> bool {
        self.members.iter().any(|uid| pods[uid].assignment.is_some())
    }

    /// The placeholders that it needs to reach its minimum. Task groups also get their deadline.
    fn missing(
        &mut self,
        key: &GangKey,
        context: &mut GangContext,
    ) -> Result<Vec<PlaceholderGroup>, PodCondition> {
        let now = context.now;
        let mut members = Members {
            uids: &self.members,
            pods: context.pods,
            cache: context.cache,
            translator: context.translator,
        };
        match (key, &self.definition) {
            (GangKey::PodGroup(name), _) => {
                let (groups, pods_by_task) = members.missing_from_pod_group(name, now)?;
                self.pods_by_task = pods_by_task;
                Ok(groups)
            }
            (GangKey::TaskGroups(_), Some(definition)) => {
                // After a restart, a gang that had started holds nodes only for the rest of its time.
                let resumed = members.started().map(|at| at + definition.timeout);
                let soft = (!definition.is_hard).then(|| now + definition.timeout);
                self.deadline = resumed.or(self.deadline).or(soft);
                if self.is_overdue(now) {
                    return Ok(Vec::new());
                }
                members.missing_from_task_groups(definition)
            }
            (GangKey::TaskGroups(_), None) => Ok(Vec::new()),
        }
    }

    /// The position of a placeholder of the pod's kind, and whether the pod can take over its node.
    fn placeholder_for(
        &self,
        state: &PodState,
        spec: &Arc<TaskSpec>,
        context: &GangContext,
    ) -> Option<(usize, bool)> {
        let is_its_kind = |placeholder: &Placeholder| {
            let group = &self.groups[placeholder.group];
            match &group.task_group {
                Some(name) => state.pod.template.scheduling.task_group.as_ref() == Some(name),
                None => group.spec == *spec,
            }
        };
        let shares_queue = context.apps.queue_of(state) == self.queue.as_ref();
        let has_no_pod_rules =
            spec.constraints.rules.is_empty() && !context.pods.any_repels(&spec.constraints.labels);
        let can_take_over = |placeholder: &Placeholder| {
            let (held, node) = (&self.groups[placeholder.group].spec, &placeholder.node);
            // A PodGroup's pods replace their placeholders at once, so their rules still hold.
            let obeys_pod_rules = has_no_pod_rules || held == spec && self.definition.is_none();
            is_its_kind(placeholder)
                && shares_queue
                && obeys_pod_rules
                && context.nodes.can_hold(node, spec.demand(), context.pods, context.translator)
                && spec.resources.iter().all(|(id, amount)| amount <= held.resources[id])
                && context.cache.nodes.get(node).is_some_and(|node| spec.admits(node))
        };
        match self.placed.iter().rposition(can_take_over) {
            Some(position) => Some((position, true)),
            None => Some((self.placed.iter().rposition(is_its_kind)?, false)),
        }
    }
}
