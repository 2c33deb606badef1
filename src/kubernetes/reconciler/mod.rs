//! Keeps the scheduler in step with the cluster, and turns its decisions into writes. It does no I/O.
//!
//! An update only marks pods, nodes and gangs as dirty. The next batch compares what the scheduler
//! has for each with what it should have, so the order in which updates come does not matter.

mod devices;
mod forecasts;
mod lending;
mod lookup;
mod notices;
mod pod;
mod workloads;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, Blocker, DecisionKind, Disposition, Event, NominatedTask, Receipt, Refusal,
    ResourceId, Seq, TaskId, Time,
};

use self::pod::{NewTask, PodReconciler};
use super::cache::ClusterCache;
use super::devices::Grant;
use super::keys;
use super::objects::{Change, GroupKind, Name, Namespace, Node, Pod, Update};
use super::options::Options;
use super::state::{
    Apps, Batch, Budgets, Conflicts, Forecasts, GangClaims, GangContext, Gangs, GroupPods,
    Measurements, Nodes, Notices, Outbox, Outcome, Placeholders, PodState, Pods, Quotas, Reviews,
    Stage, Subject, Task, Write, evictions,
};
use super::translate::{NodeNovelties, Translator, conditions};
use crate::spec::Catalog;
use crate::spec::redaction::Redaction;

#[derive(Debug)]
pub struct Reconciler {
    now: Time,
    cache: ClusterCache,
    translator: Translator,
    pods: Pods,
    nodes: Nodes,
    quotas: Quotas,
    budgets: Budgets,
    apps: Apps,
    gangs: Gangs,
    gang_claims: GangClaims,
    group_pods: GroupPods,
    placeholders: Placeholders,
    conflicts: Conflicts,
    measurements: Measurements,
    reviews: Reviews,
    forecasts: Forecasts,
    outbox: Outbox,
    notices: Notices,
    /// The victims that have gone and keep their tasks, each with until when.
    departed: HashMap<Name, Time>,
    /// The next batch of tasks. Between batches it gathers ends of pods and changes of budgets.
    batch: Batch,
}

/// Updates from the watches, the clock and the configuration.
impl Reconciler {
    /// `namespace` is Allotter's own.
    pub fn new(options: &Options, namespace: &str, catalog: Catalog) -> Self {
        Self {
            now: Time::wall_clock(),
            cache: ClusterCache::default(),
            translator: Translator::new(catalog),
            pods: Pods::default(),
            nodes: Nodes::default(),
            quotas: Quotas::default(),
            budgets: Budgets::default(),
            apps: Apps::default(),
            gangs: Gangs::default(),
            gang_claims: GangClaims::default(),
            group_pods: GroupPods::default(),
            placeholders: Placeholders::default(),
            conflicts: Conflicts::default(),
            measurements: Measurements::default(),
            reviews: Reviews::default(),
            forecasts: Forecasts::default(),
            outbox: Outbox::new(options.binds_in_flight),
            notices: Notices::new(options, namespace),
            departed: HashMap::new(),
            batch: Batch::default(),
        }
    }

    pub fn summary(&self) -> String {
        format!("{} nodes and {} pods", self.cache.nodes.len(), self.pods.count())
    }

    pub fn tick(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.pods.fire_timers(self.now);
        if self.cache.volumes.take_changed() {
            self.pods.retry_pending_with_claims();
        }
        self.cache.devices.tick(|uid| self.pods.get(uid).is_some_and(|it| it.pod.node.is_none()));
        self.budgets.fire_timers(&self.cache, &mut self.batch, self.now);
        self.reviews.tick(&self.pods, self.now);
        self.forecasts.tick(self.now);
        self.show_missing_members();
    }

    /// What was refused may be taken now, and a pending pod may belong in another queue.
    pub fn reload(&mut self, catalog: Catalog) {
        for name in self.translator.reload(catalog) {
            self.recount(&name);
        }
        self.apps.reload();
        self.pods.clear_backoffs();
        self.pods.mark_pending_dirty();
    }

    pub fn resources_to_declare(&mut self) -> BTreeSet<String> {
        self.translator.take_undeclared()
    }

    pub fn resource_declared(&mut self, name: String, id: Option<ResourceId>, catalog: Catalog) {
        self.recount(&name);
        self.translator.declare(name, id, catalog);
    }

    /// Has the next batch translate anew whatever may have the resource.
    fn recount(&mut self, resource: &str) {
        self.pods.mark_dirty_if(|pod| {
            pod.template.has_device_claims
                || pod.template.request.iter().any(|(own, _)| own == resource)
        });
        self.pods.mark_pending_dirty();
        for name in self.cache.nodes.keys() {
            self.nodes.mark_dirty(name.clone(), false);
        }
        for name in self.cache.namespaces.keys() {
            self.quotas.mark_dirty(name.clone());
        }
    }

    pub fn apply(&mut self, update: Update) {
        let Self { cache, pods, .. } = self;
        match update {
            Update::Pods(change) => {
                // Only a full list reads these, and a pod may be among several.
                let others = self.group_pods.uids().chain(self.notices.placeholder_pods.uids());
                for (uid, pod) in change.entries(pods.uids().chain(others)) {
                    self.note_pod(&uid, pod.as_ref());
                    self.apply_pod(&uid, pod);
                }
            }
            Update::Nodes(change) => self.apply_nodes(change),
            Update::Namespaces(change) => self.apply_namespaces(change),
            Update::Budgets(change) => {
                self.budgets.apply(change, cache, pods, &mut self.batch, self.now)
            }
            Update::PriorityClasses(change) => {
                for (name, _) in change.apply(&mut cache.priority_classes) {
                    let of_group = |pod: &Pod| {
                        cache.pod_group_of(&pod.template)?.terms.priority_class.as_deref()
                    };
                    pods.mark_dirty_if(|pod| {
                        pod.template.priority_class == *name || of_group(pod) == Some(&name)
                    });
                }
            }
            Update::PodGroups(change) => self.apply_pod_groups(GroupKind::Coscheduling, change),
            Update::VolcanoGroups(change) => self.apply_pod_groups(GroupKind::Volcano, change),
            Update::Jobs(change) => self.apply_jobs(change),
            Update::JobSets(change) => self.apply_job_sets(change),
            Update::Policies(change) => {
                change.apply(&mut cache.policies);
                pods.mark_pending_dirty();
            }
            Update::PolicyBindings(change) => {
                change.apply(&mut cache.policy_bindings);
                pods.mark_pending_dirty();
            }
            Update::Storage(update) => pods.mark_claims_dirty(&cache.volumes.apply(update)),
            Update::Devices(update) => cache.devices.apply(update),
        }
    }

    fn apply_namespaces(&mut self, change: Change<Namespace>) {
        for (name, _) in change.apply(&mut self.cache.namespaces) {
            self.pods.mark_namespace_dirty(&name);
            self.quotas.mark_dirty(name.clone());
        }
    }

    fn apply_nodes(&mut self, change: Change<Node>) {
        let mut novelties = NodeNovelties::default();
        for (name, old) in change.apply(&mut self.cache.nodes) {
            let new = self.cache.nodes.get(&name);
            if let Some(node) = new {
                self.translator.register_node(node, &mut novelties);
            }
            let taints = new.into_iter().flat_map(|node| keys::taints_in(&node.labels));
            self.gangs.note_taints(taints, &self.pods);
            let is_relabelled = old.as_ref().map(|old| &old.labels) != new.map(|new| &new.labels);
            if is_relabelled {
                self.cache.forget_racks();
                self.cache.devices.note_node(&name);
            }
            self.notices.held_nodes.note_change(&name, self.now);
            self.nodes.mark_dirty(name, is_relabelled);
        }
        self.apply_novelties(&novelties);
    }

    fn apply_novelties(&mut self, novelties: &NodeNovelties) {
        for name in &novelties.resources {
            self.recount(name);
        }
        if novelties.soft_taint || !novelties.resources.is_empty() {
            for state in self.pods.iter().filter(|state| state.pod.template.is_ours) {
                self.translator.register_pod(&state.pod.template);
            }
            self.pods.mark_pending_dirty();
        }
    }

    fn apply_pod(&mut self, uid: &Name, pod: Option<Pod>) {
        let pod = pod.filter(|pod| pod.occupied_node().is_some() || pod.template.is_ours);
        let pod = pod.filter(|pod| !pod.phase.is_final());
        self.forecasts.note_pod(uid, pod.as_ref());
        let (mut state, old) = match (self.pods.take(uid), pod) {
            (None, None) => return,
            (Some(state), None) => return self.note_departure(state),
            (None, Some(pod)) => {
                self.index_device_claims(&pod, true);
                (Box::new(PodState::new(pod, self.now)), None)
            }
            (Some(mut state), Some(mut pod)) => {
                pod.uid = Arc::clone(&state.pod.uid);
                let old = std::mem::replace(&mut state.pod, pod);
                if old.device_claims != state.pod.device_claims {
                    self.index_device_claims(&old, false);
                    self.index_device_claims(&state.pod, true);
                }
                (state, Some(old.template))
            }
        };
        let (uid, template) = (state.pod.uid.clone(), Arc::clone(&state.pod.template));
        if old.as_ref() != Some(&template) {
            if let Some(old) = &old {
                self.pods.set_indexed(&uid, old, false);
            }
            self.pods.set_indexed(&uid, &template, true);
            self.translator.register_pod(&template);
            state.backoff = None;
            if state.is_tentative() {
                self.pods.unassign(&mut state, &mut self.cache);
            }
        }
        if let Some(node) = state.pod.occupied_node().cloned() {
            let is_expected = state.assignment.as_ref().is_some_and(|it| it.node == node)
                && old.is_some_and(|old| {
                    (&old.request, &old.labels) == (&template.request, &template.labels)
                });
            if !is_expected {
                self.pods.unassign(&mut state, &mut self.cache);
                self.conflicts.note_external_pod(&uid, &self.pods);
            }
            self.pods.assign(&mut state, node, Stage::Bound);
        }
        if state.pod.is_terminating {
            self.budgets.note_leaving(&mut state, &self.cache, &mut self.batch, self.now);
        }
        self.gangs.update_member(&mut state, &self.cache);
        self.pods.mark_dirty(&uid);
        self.pods.put(state);
    }

    fn remove_pod(&mut self, mut state: PodState) {
        let uid = state.pod.uid.clone();
        self.pods.set_indexed(&uid, &state.pod.template, false);
        self.close_claims_of_victim(&state);
        self.index_device_claims(&state.pod, false);
        self.measurements.note_departure(&state, self.now);
        self.pods.unassign(&mut state, &mut self.cache);
        self.budgets.note_leaving(&mut state, &self.cache, &mut self.batch, self.now);
        self.apps.move_pod(&mut state, None, &mut self.batch);
        self.gangs.remove_member(&mut state);
        self.pods.set_pending(&uid, false);
    }
}

/// Commands for the scheduler, and its answers.
impl Reconciler {
    pub fn any_dirty(&self) -> bool {
        !self.batch.is_empty()
            || !self.pods.dirty().is_empty()
            || self.nodes.any_dirty()
            || self.quotas.any_dirty()
            || self.gangs.any_dirty()
            || self.cache.devices.any_dirty()
    }

    /// The apps that dirty pods need. It ends no task, so nothing is placed before the batch of tasks.
    pub fn batch_of_apps(&mut self) -> Batch {
        self.note_changed_claims();
        let new_keys = self.translator.take_new_keys();
        if !new_keys.is_empty() {
            let has = |pod: &Pod, key: &String| {
                key == keys::NAMESPACE
                    || key.starts_with(keys::OF_NAMESPACE)
                    || pod.template.labels.contains_key(key)
            };
            self.pods.mark_dirty_if(|pod| new_keys.iter().any(|key| has(pod, key)));
        }
        self.gangs.choose_apps(&mut self.pods, &self.cache, &mut self.apps, &mut self.batch);
        let mut batch = Batch::default();
        for uid in self.pods.dirty_in_order() {
            let Some(state) = self.pods.take(&uid) else { continue };
            self.pod_reconciler(&mut batch).submit_app(&state);
            self.pods.put(state);
        }
        batch
    }

    /// Everything else that has changed: quotas, nodes, gangs and tasks.
    pub fn batch_of_tasks(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.batch);
        self.quotas.reconcile(&self.cache, &self.translator, &mut batch);
        let Self { now, cache, translator, pods, group_pods, placeholders, apps, .. } = self;
        let resized = self.nodes.reconcile(cache, translator, pods, &mut batch);
        self.conflicts.note_resized(resized);
        let context = GangContext {
            now: *now,
            cache,
            translator,
            pods,
            group_pods,
            placeholders,
            apps,
            batch: &mut batch,
        };
        self.gangs.reconcile(context);
        let mut new_tasks = Vec::new();
        self.book_devices_of_gangs(&mut batch);
        for uid in self.pods.take_dirty_in_order() {
            let Some(mut state) = self.pods.take(&uid) else { continue };
            new_tasks.extend(self.pod_reconciler(&mut batch).reconcile(&mut state));
            self.outbox.enqueue(&state, &mut self.pods, self.now);
            self.pods.put(state);
        }
        self.nodes.describe_devices(&mut self.cache, &self.translator, &mut batch);
        // New tasks may be refused, so they go last. The numbers of adopted ones are then known ahead.
        for NewTask { subject, command } in new_tasks {
            batch.push_for(subject, command);
        }
        self.apps.send_co_owners(&mut batch);
        self.apps.close_empty(&mut batch);
        batch
    }

    fn pod_reconciler<'a>(&'a mut self, batch: &'a mut Batch) -> PodReconciler<'a> {
        let Self { now, cache, translator, pods, nodes, apps, gangs, reviews, .. } = self;
        let events = &mut self.notices.events;
        PodReconciler {
            now: *now,
            cache,
            translator,
            nodes,
            pods,
            apps,
            gangs,
            reviews,
            events,
            batch,
        }
    }

    pub fn apply_answer(&mut self, subject: Subject, answer: Result<Receipt, Refusal>) {
        let catalog = self.translator.catalog();
        match (subject, answer.map_err(|refusal| conditions::refused(&refusal, catalog))) {
            (Subject::Task { uid, spec, membership }, Ok(receipt)) => {
                self.reviews.add(&uid);
                if let Some(state) = self.pods.get_mut(&uid) {
                    self.apps.record_task(
                        state,
                        Task::new(receipt.first_tasks[0], spec, None, membership),
                    );
                }
            }
            (_, Ok(_)) => {}
            (Subject::Task { uid, .. }, Err(condition)) => {
                self.pods.update(&uid, |pods, state| pods.back_off(state, condition, self.now));
            }
            (Subject::App(name), Err(condition)) => self.apps.refused(&name, condition, self.now),
            (Subject::Node(name), Err(condition)) => {
                tracing::warn!("the node {name} is not used: {}", condition.message);
                self.nodes.refused(&name);
            }
            (Subject::None, Err(condition)) => {
                tracing::error!("the scheduler refused an update: {}", condition.message);
            }
        }
    }

    /// To be called when both batches have been answered.
    pub fn resolve_conflicts(&mut self) {
        self.conflicts.resolve(&mut self.pods, &self.nodes, &mut self.cache, &mut self.translator);
    }
}

/// The scheduler's decisions and reasons, and the writes that follow from them.
impl Reconciler {
    pub fn apply_events(&mut self, events: Vec<Event>) {
        self.reviews.note_activity();
        for event in events {
            match event {
                Event::AppAccepted(app) => self.apps.accepted(app.name(), &app.queue),
                Event::AppForgotten(app) => {
                    self.apps.release_name(app.name());
                    self.placeholders.forget_app(app.name());
                }
                Event::Decision(decision) => match decision.kind {
                    DecisionKind::Placed(allocation) => {
                        self.apply_placement(&allocation, decision.seq)
                    }
                    DecisionKind::Stopping { allocation, eviction, .. } => {
                        if let Some(uid) = self.pod_of(&allocation) {
                            evictions::start(
                                &uid,
                                eviction.as_deref(),
                                &mut self.pods,
                                &mut self.cache,
                            );
                            self.reviews.start_pass_soon();
                        }
                    }
                    DecisionKind::Released { allocation, disposition, .. } => {
                        self.note_released(&allocation);
                        // Its node left just as it was placed there.
                        if disposition == Disposition::Requeued
                            && let Some(uid) = self.pod_of(&allocation)
                        {
                            self.pods.resubmit(&uid, &mut self.cache);
                        }
                    }
                    _ => {}
                },
                _ => {}
            }
        }
    }

    fn pod_of(&self, allocation: &Allocation) -> Option<Name> {
        self.apps.pod_of(allocation.app.name(), allocation.task).cloned()
    }

    fn apply_placement(&mut self, allocation: &Allocation, placement: Seq) {
        let Some(uid) = self.pod_of(allocation) else { return self.note_placeholder(allocation) };
        let node = &allocation.node.name;
        self.pods.update(&uid, |pods, state| {
            let task = state.task.as_mut().expect("apps list only the tasks that pods have");
            task.placement = Some(placement);
            if task.node.replace(node.clone()).as_ref() == Some(node) {
                return;
            }
            task.grant = Grant::of(allocation).map(Box::new);
            let (spec, is_stale) = (Arc::clone(&task.spec), task.is_stale);
            // If the pod has changed since its task was added, the placement may be out of date.
            let is_current = pods.mark_dirty(&uid)
                || state.pending_spec(&mut self.translator, &self.cache, self.now) == Ok(spec);
            if state.assignment.is_none() && is_current && !is_stale {
                pods.assign(state, node.clone(), Stage::Assumed);
            }
        });
    }

    /// The pods to explain now, and for each the task whose blocker applies to it.
    pub fn pods_to_explain(&mut self) -> (Vec<Name>, Vec<(Name, TaskId)>) {
        let due = self.reviews.take_due(&self.pods, self.cache.nodes.len(), self.now);
        let with_task = |uid: Name| {
            let state = self.pods.get(&uid).filter(|state| state.assignment.is_none())?;
            Some((uid, (state.app.clone()?, state.task.as_ref()?.id)))
        };
        due.into_iter().filter_map(with_task).unzip()
    }

    pub fn apply_blockers(
        &mut self,
        blockers: impl Iterator<Item = (Name, Option<Blocker>)>,
        nominations: Vec<NominatedTask>,
        took: Duration,
    ) {
        self.reviews.note_answered(took, self.now);
        let by_pod =
            |NominatedTask { app, task, node }| Some((self.apps.pod_of(&app, task)?.clone(), node));
        let nominated: HashMap<_, _> = nominations.into_iter().filter_map(by_pod).collect();
        for (uid, blocker) in blockers {
            let Some(blocker) = blocker else { continue };
            self.free_claims_of_blocked(&uid, &blocker);
            if let Blocker::Max { resource: ResourceId::SLOTS, asked, max, .. } = blocker
                && let Some(state) = self.pods.get(&uid)
            {
                self.gangs.fit_slots(state, asked, max);
            }
            let node = nominated.get(&uid).cloned();
            self.pods.update(&uid, |pods, state| {
                let blocker = Redaction::Outside(&state.pod.template.namespace).blocker(blocker);
                let condition =
                    conditions::blocked(&blocker, node.is_some(), self.translator.catalog());
                let condition = self.measurements.explain(state, &blocker, condition);
                if node.is_some() || !self.forecasts.ask(&uid) {
                    state.expected_start = None;
                }
                let condition = condition.with_expected_start(state.expected_start);
                let fault = self.apps.gang_of(state).and_then(|gang| gang.fault.clone());
                let fault = fault.filter(|_| matches!(blocker, Blocker::TooFewMembers { .. }));
                state.set_condition(fault.unwrap_or(condition), node);
                self.outbox.enqueue(state, pods, self.now);
            });
        }
    }

    pub fn next_write(&mut self) -> Option<Write> {
        self.outbox.next_write(&mut self.pods, &self.apps, &mut self.cache.devices.claims, self.now)
    }

    pub fn finish_write(&mut self, write: Write, outcome: Outcome) {
        if let Some(event) = write.event(self.now).filter(|_| matches!(outcome, Outcome::Done)) {
            self.notices.events.push(event);
        }
        self.outbox.finish(write, outcome, &mut self.pods, &mut self.cache, self.now);
    }
}
