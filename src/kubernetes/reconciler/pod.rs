//! Reconciles one pod: compares the task that the scheduler has for it with the one that it needs.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Command, ExternalTaskRequest, MemberRequest, Protection, TaskRequest, Time,
};

use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::devices::{Grant, Holding, Wait};
use crate::kubernetes::objects::Name;
use crate::kubernetes::state::{
    Apps, Batch, EventKind, Events, Gangs, Membership, Nodes, PodEvent, PodState, Pods,
    RETRY_AFTER, Reviews, Stage, Subject, Task, evictions,
};
use crate::kubernetes::translate::conditions::{self, WAITING_FOR_VOLUME};
use crate::kubernetes::translate::{AppKey, PodCondition, Translator, deadlines, devices};
use crate::spec::wording::quoted;

/// A pod keeps its node for so long while its claims are bound, and is then placed anew.
const VOLUME_BINDING_TIMEOUT: Duration = Duration::from_secs(600);

/// What reconciling a pod reads and changes. The pod itself is out of `pods` meanwhile.
pub struct PodReconciler<'a> {
    pub now: Time,
    pub cache: &'a mut ClusterCache,
    pub translator: &'a mut Translator,
    pub nodes: &'a Nodes,
    pub pods: &'a mut Pods,
    pub apps: &'a mut Apps,
    pub gangs: &'a mut Gangs,
    pub reviews: &'a mut Reviews,
    pub events: &'a mut Events,
    pub batch: &'a mut Batch,
}

/// The command that adds a pending task for a pod.
pub struct NewTask {
    pub subject: Subject,
    pub command: Command,
}

impl PodReconciler<'_> {
    /// Submits the app that one of our pods needs, unless that is open or was refused.
    pub fn submit_app(&mut self, state: &PodState) {
        let needs_app = match state.assignment {
            Some(_) => self.apps.needs_app(state, self.cache),
            None => {
                self.cache.is_schedulable(&state.pod)
                    && state.awaits_workload(self.cache, self.now).is_none()
            }
        };
        if needs_app
            && state.pod.template.is_ours
            && let Ok(key) = self.app_key(state)
        {
            // A refusal reaches the pod when it is reconciled.
            _ = self.apps.find_or_submit(key, self.pods, self.batch, self.now);
        }
    }

    pub fn reconcile(&mut self, state: &mut PodState) -> Option<NewTask> {
        self.advance_binding(state);
        let new_task = if state.assignment.is_none() {
            self.reconcile_pending(state)
        } else {
            self.reconcile_assigned(state);
            None
        };
        // A bound pod that has left its gang stays in the gang's app, so it keeps its user there.
        if state.gang.is_some() {
            let has_task = new_task.is_some() || state.task.is_some();
            let own = AppKey::of(&state.pod, self.cache).ok().filter(|_| has_task);
            self.apps.set_user(state, own.map(|key| Arc::clone(key.owner())));
        }
        new_task
    }

    fn reconcile_pending(&mut self, state: &mut PodState) -> Option<NewTask> {
        let uid = state.pod.uid.clone();
        state.eviction = None;
        let awaits_workload = state.awaits_workload(self.cache, self.now);
        if let Some(until) = awaits_workload {
            self.pods.mark_dirty_at(until, &uid);
        }
        let is_schedulable = self.cache.is_schedulable(&state.pod) && awaits_workload.is_none();
        self.pods.set_pending(&uid, is_schedulable);
        if !is_schedulable {
            state.desired_status = None;
            self.apps.move_pod(state, None, self.batch);
            return None;
        }
        let Some(app) = self.own_app(state) else {
            // The next batch submits its app.
            self.pods.mark_dirty(&uid);
            self.apps.drop_task(state, self.batch);
            return None;
        };
        self.apps.move_pod(state, app.clone().ok(), self.batch);
        if app.is_err() {
            self.pods.mark_dirty_at(self.now + RETRY_AFTER, &uid);
        }
        self.update_device_needs(state);
        let with_spec = |app| {
            let spec = state.pending_spec(self.translator, self.cache, self.now)?;
            self.gangs.check(state).map(|()| (app, spec))
        };
        let (app, spec) = match app.and_then(with_spec) {
            Ok(both) => both,
            Err(condition) => {
                self.apps.drop_task(state, self.batch);
                // A condition is a verdict, which there is not yet while selectors are being evaluated.
                if !matches!(state.devices.as_deref(), Some(Err(Wait::Matching))) {
                    let is_pending = |uid: &Name| self.pods.pending().contains(uid);
                    self.cache.devices.give_up(&state.pod, false, is_pending);
                    state.set_condition(condition, None);
                }
                return None;
            }
        };
        self.warn(state);
        let membership = self.apps.membership(state);
        let is_current = |task: &Task| {
            task.node.is_none()
                && !task.is_stale
                && task.spec == spec
                && task.membership == membership
        };
        if state.task.as_ref().is_some_and(is_current) {
            return None;
        }
        self.apps.drop_task(state, self.batch);
        let group = spec.tasks(1);
        let command = match membership {
            Some(Membership { group: gang_group, .. }) => {
                let own = AppKey::of(&state.pod, self.cache).expect("the pod has an app");
                let owner = Arc::clone(own.owner());
                Command::AddMember(Box::new(MemberRequest { app, gang_group, group, owner }))
            }
            None => Command::AddTasks(vec![TaskRequest { app, first: None, group }]),
        };
        Some(NewTask { subject: Subject::Task { uid, spec, membership }, command })
    }

    /// Writes one Event on what the pod says of a gang or a topology, and is not obeyed.
    fn warn(&mut self, state: &mut PodState) {
        if state.is_warned {
            return;
        }
        let ignored = self.gangs.ignored(state, self.cache);
        if !ignored.is_empty() {
            state.is_warned = true;
            self.events.push(PodEvent {
                namespace: state.pod.template.namespace.clone(),
                name: state.pod.name.clone(),
                uid: state.pod.uid.clone(),
                kind: EventKind::Ignored,
                message: conditions::message(&ignored.join("; ")),
                time: self.now,
            });
        }
    }

    /// Has the scheduler count the pod on its node, as the pod now is.
    fn reconcile_assigned(&mut self, state: &mut PodState) {
        let node = state.assignment.as_ref().expect("the pod is assigned").node.clone();
        self.cache.volumes.hold(&state.pod, &node);
        if state.pod.node.is_some() {
            state.devices = None;
            self.cache.devices.hold(&state.pod, &node);
        }
        if self.apps.needs_app(state, self.cache) {
            let app = self.app_for_running(state);
            self.apps.move_pod(state, Some(app), self.batch);
            // Its gang counts it in another way if that is not the gang's app.
            if let Some(key) = &state.gang {
                self.gangs.mark_dirty(key.clone());
            }
        }
        if let Some(app) = self.gangs.app_of(state).filter(|app| self.apps.may_join(state, app)) {
            self.apps.move_pod(state, Some(app.clone()), self.batch);
        }
        let Some(capacity) = self.nodes.capacity(&node) else {
            return self.apps.drop_task(state, self.batch);
        };
        let mut spec = self.translator.running(&state.pod, capacity, self.cache);
        let holding = self.cache.devices.holding(&state.pod.uid);
        if holding != Holding::default() {
            spec = self.translator.intern(devices::running(
                &spec,
                holding,
                self.translator.resources(),
            ));
        }
        let pinned = spec.constraints.devices.as_ref().map_or(0, |devices| devices.pinned);
        // The scheduler would recall an opportunistic pod again at once, though its eviction was refused.
        if state.protected_until > self.now {
            spec = self.translator.guaranteed(&spec);
        }
        if let Some(topology) = &state.topology {
            spec = self.translator.amend(&spec, |it| topology.add_to_running(it));
        }
        // A preemptor waits for its victim's very task to end, so a change does not replace that.
        let (is_victim, membership) = (state.eviction.is_some(), self.apps.membership(state));
        let is_current = |task: &Task| {
            task.node.as_ref() == Some(&node)
                && !task.is_stale
                && (is_victim
                    || task.spec.runs_as(&spec)
                        && task.devices() == pinned
                        && task.membership == membership)
        };
        let app = state.app.clone().expect("the pod has just been given an app");
        if !state.task.as_ref().is_some_and(is_current) {
            self.apps.drop_task(state, self.batch);
            // A terminating pod has no work to lose, which makes it the first victim.
            let has_work = state.pod.node.is_some() && !state.pod.is_terminating;
            let since = if has_work { state.pod.since } else { self.now };
            let (group, gang_group) = (spec.tasks(1), membership.map(|it| it.group));
            let request = ExternalTaskRequest {
                app: app.clone(),
                node: node.clone(),
                group,
                since,
                gang_group,
            };
            self.batch.push(Command::Adopt(Box::new(request)));
            let mut task =
                Task::new(self.apps.next_task(&app), spec, Some(node.clone()), membership);
            task.grant = (pinned != 0).then(|| Box::new(Grant { devices: pinned, requests: None }));
            self.apps.record_task(state, task);
        }
        if let Some(task) = state.task.as_ref().filter(|_| state.pod.template.has_device_claims) {
            self.cache.devices.set_pinned(&node, &state.pod.uid, task.devices());
        }
        let stated_end = state.task.as_ref().and_then(|task| task.expected_end);
        // A Job's deadline may be taken off.
        let end =
            deadlines::expected_end(&state.pod, self.cache).or(stated_end.map(|_| Time::NEVER));
        if let Some(at) = end.filter(|_| !is_victim)
            && let Some(task) = state.task.as_mut().filter(|task| task.expected_end != Some(at))
        {
            task.expected_end = Some(at);
            self.reviews.note_activity();
            self.batch.push(Command::ExpectEnd { app: app.clone(), task: task.id, node, at });
        }
        let protection = if !state.is_leaving() && self.shares_claim_with_protected_pod(state) {
            Protection::Full
        } else {
            evictions::protection(state, self.cache, self.now)
        };
        if let Some(task) = state.task.as_mut().filter(|task| task.protection != protection) {
            task.protection = protection.clone();
            self.reviews.note_activity();
            self.batch.push(Command::Protect { app, task: task.id, protection });
        }
    }

    /// Takes an assigned pod as far towards its bind as it can go, or takes its node back.
    pub(super) fn advance_binding(&mut self, state: &mut PodState) {
        if matches!(state.stage(), None | Some(Stage::BindSent | Stage::Bound)) {
            return;
        }
        if !self.try_advance_binding(state) {
            self.pods.unassign(state, self.cache);
        }
    }

    /// Returns whether the pod can keep its node.
    fn try_advance_binding(&mut self, state: &mut PodState) -> bool {
        let name = state.assignment.as_ref().expect("the pod is assigned").node.clone();
        let is_assumed = matches!(state.stage(), Some(Stage::Assumed));
        if is_assumed {
            self.update_device_needs(state);
        }
        let spec = state.pending_spec(self.translator, self.cache, self.now);
        let (Ok(spec), Some(node)) = (spec, self.cache.nodes.get(&name)) else { return false };
        if !self.cache.is_schedulable(&state.pod) || !spec.admits(node) {
            return false;
        }
        let has_devices = if is_assumed {
            self.book_devices(state, &name, &spec)
        } else {
            self.cache.devices.booking_holds(&state.pod)
        };
        if !has_devices {
            return false;
        }
        let ClusterCache { nodes, volumes, devices, .. } = &mut *self.cache;
        let node = &nodes[&name];
        match state.stage() {
            Some(Stage::Assumed) => {
                let Some(unwritten) = volumes.assume_bindings(&state.pod, &name, &node.labels)
                else {
                    state.excluded_nodes.insert(name);
                    return false;
                };
                let until = self.now + VOLUME_BINDING_TIMEOUT;
                if volumes.unbound_claim(&state.pod).is_some() {
                    self.pods.mark_dirty_at(until, &state.pod.uid);
                }
                self.pods.set_stage(state, Stage::BindingClaims { unwritten, until });
            }
            Some(Stage::BindingClaims { until, .. }) => {
                if *until <= self.now || !volumes.bindings_hold(&state.pod) {
                    return false;
                }
            }
            _ => return true,
        }
        match volumes.unbound_claim(&state.pod) {
            Some(claim) => {
                let message =
                    format!("it waits for the claim {} to be bound on {name}", quoted(claim));
                state.set_condition(PodCondition::new(WAITING_FOR_VOLUME, message), None);
            }
            None => {
                state.desired_status = None;
                if !state.awaits_gang_claims && devices.are_reserved(&state.pod) {
                    self.pods.set_stage(state, Stage::ReadyToBind);
                }
            }
        }
        true
    }

    fn app_key(&self, state: &PodState) -> Result<AppKey, PodCondition> {
        AppKey::of(&state.pod, self.cache).map(|own| self.gangs.app_key(state, own))
    }

    /// The app that the pod asks for, or why it cannot have it. `None` if it has yet to be submitted.
    fn own_app(&self, state: &PodState) -> Option<Result<Name, PodCondition>> {
        match self.app_key(state) {
            Ok(key) => self.apps.find(&key, self.now),
            Err(condition) => Some(Err(condition)),
        }
    }

    /// A pod that has a node is counted in some app, whatever has become of its queue.
    fn app_for_running(&mut self, state: &PodState) -> Name {
        if state.pod.template.is_ours {
            if let Some(Ok(app)) = self.own_app(state) {
                return app;
            }
            if let Some(app) = state.app.as_ref().filter(|app| !self.apps.is_system(app)) {
                return app.clone();
            }
        }
        let key = AppKey::system(&state.pod, self.cache);
        let app = self.apps.find_or_submit(key, self.pods, self.batch, self.now);
        app.expect("the reserved queues refuse no app")
    }
}
