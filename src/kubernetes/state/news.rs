//! Takes in what the watches and the scheduler tell.

use std::sync::Arc;

use allotter_actors::model::{Allocation, DecisionKind, Event};

use super::State;
use super::entry::{PodState, Stage};
use crate::kubernetes::objects::{Change, Name, Namespace, Pod, PodTemplate, Update};
use crate::kubernetes::rules::pods;

impl State {
    pub fn see(&mut self, update: Update) {
        match update {
            Update::Pods(change) => {
                let entries = change.entries(self.pods.keys());
                entries.into_iter().for_each(|(uid, pod)| self.see_pod(&uid, pod));
            }
            Update::Nodes(change) => self.see_nodes(change),
            Update::Namespaces(change) => self.see_namespaces(change),
            Update::Budgets(change) => self.see_budgets(change),
            Update::PriorityClasses(change) => {
                for (name, _) in change.apply(&mut self.priority_classes) {
                    self.touch_all(|pod| pod.template.priority_class == *name);
                }
            }
            Update::PodGroups(change) => {
                let changed = change.apply(&mut self.pod_groups);
                changed.into_iter().for_each(|(name, _)| self.gangs.touch_pod_group(name));
            }
            Update::Policies(change) => {
                change.apply(&mut self.policies);
                self.touch_unplaced();
            }
            Update::PolicyBindings(change) => {
                change.apply(&mut self.policy_bindings);
                self.touch_unplaced();
            }
            Update::Claims(change) => {
                let claims = self.volumes.apply_claims(change);
                self.touch_claims(&claims);
            }
            Update::Volumes(change) => {
                let claims = self.volumes.apply_volumes(change);
                self.touch_claims(&claims);
                self.storage_changed = true;
            }
            Update::StorageClasses(change) => {
                self.storage_changed |= !change.apply(&mut self.volumes.classes).is_empty();
            }
            Update::Drivers(change) => {
                self.storage_changed |= !change.apply(&mut self.volumes.drivers).is_empty();
            }
            Update::Capacities(change) => {
                self.storage_changed |= !change.apply(&mut self.volumes.capacities).is_empty();
            }
            Update::CsiNodes(change) => {
                self.volumes.apply_csi_nodes(change);
                self.storage_changed = true;
            }
            Update::Attachments(change) => {
                self.volumes.apply_attachments(change);
                self.storage_changed = true;
            }
        }
    }

    fn touch_claims(&mut self, claims: &[Name]) {
        self.changed.extend(claims.iter().flat_map(|claim| self.by_claim.of(claim)).cloned());
    }

    fn see_namespaces(&mut self, change: Change<Namespace>) {
        for (name, _) in change.apply(&mut self.namespaces) {
            self.changed.extend(self.by_namespace.of(&*name).cloned());
            if self.namespaces.get(&name).is_some_and(|namespace| namespace.has_ignored_annotations)
            {
                tracing::warn!(
                    "the guarantee and maxApps in the annotations of the namespace {name} have no effect: \
                     set them on its queue in the configuration"
                );
            }
        }
    }

    fn see_pod(&mut self, uid: &Name, pod: Option<Pod>) {
        let pod = pod.filter(|pod| self.counted_on(pod).is_some() || self.is_ours(pod));
        let (mut entry, old) = match (self.pods.remove(uid), pod) {
            (None, None) => return,
            (Some(entry), None) => return self.forget(entry),
            (None, Some(pod)) => (Box::new(PodState::new(pod)), None),
            (Some(mut entry), Some(mut pod)) => {
                pod.uid = Arc::clone(&entry.pod.uid);
                let old = std::mem::replace(&mut entry.pod, pod);
                (entry, Some(old.template))
            }
        };
        let (uid, template) = (entry.pod.uid.clone(), Arc::clone(&entry.pod.template));
        if old.as_ref() != Some(&template) {
            old.iter().for_each(|old| self.index(&uid, old, false));
            self.index(&uid, &template, true);
            self.prepare_for(&template, self.is_ours(&entry.pod));
            entry.ban = None;
            if entry.is_tentative() {
                self.vacate(&mut entry);
            }
        }
        if let Some(node) = self.counted_on(&entry.pod).cloned() {
            let is_expected = entry.place.as_ref().is_some_and(|place| place.node == node)
                && old.is_some_and(|old| {
                    (&old.request, &old.labels) == (&template.request, &template.labels)
                });
            if !is_expected {
                self.vacate(&mut entry);
                let is_busy = !self.reviews.unplaced.is_empty() || !self.nodes.tentative.is_empty();
                self.nodes.intruders.extend(is_busy.then(|| uid.clone()));
            }
            self.occupy(&mut entry, node, Stage::Bound);
        }
        self.enlist(&mut entry);
        self.changed.insert(uid.clone());
        self.pods.insert(uid, entry);
    }

    /// The node on which the cluster itself gives the pod room. Another scheduler nominates a node
    /// while its victims leave, and would evict more if their room were filled again.
    pub(super) fn counted_on<'a>(&self, pod: &'a Pod) -> Option<&'a Name> {
        let nominated =
            pod.nominated.as_ref().filter(|_| !self.is_ours(pod) && !pod.is_terminating);
        pod.node.as_ref().or(nominated)
    }

    fn forget(&mut self, mut entry: Box<PodState>) {
        let uid = entry.pod.uid.clone();
        self.index(&uid, &entry.pod.template, false);
        self.vacate(&mut entry);
        self.move_to_app(&mut entry, None);
        self.leave_gang(&mut entry);
        self.reviews.unplaced.remove(&uid);
        // So that a plan follows, to carry its task's end.
        self.changed.insert(uid);
    }

    fn index(&mut self, uid: &Name, template: &PodTemplate, belongs: bool) {
        self.by_namespace.set(&template.namespace, uid, belongs);
        template.claims.iter().for_each(|claim| self.by_claim.set(&claim.name, uid, belongs));
        for among in pods::symmetric(template).iter().filter_map(pods::pod_selector) {
            self.by_aversion.set(among, uid, belongs);
        }
    }

    /// Notes the labels and resources that the scheduler must know of for such a pod.
    pub(super) fn prepare_for(&mut self, template: &PodTemplate, is_ours: bool) {
        if !is_ours {
            return self.asks.mention(&pods::symmetric(template));
        }
        self.asks.mention(&pods::required(template));
        self.asks.mention(&pods::preferred(template));
        self.resources.want(&template.request);
        for group in template.task_groups.iter().flatten().flat_map(|gang| &gang.groups) {
            self.prepare_for(&group.template, true);
        }
    }

    pub fn hear(&mut self, events: Vec<Event>) {
        self.reviews.stir();
        let mut victims = Vec::new();
        for event in events {
            match event {
                Event::AppAccepted(app) => self.apps.accepted(app.name(), &app.queue),
                Event::AppForgotten(app) => _ = self.apps.names.remove(app.name()),
                Event::Decision(decision) => match decision.kind {
                    DecisionKind::Placed(allocation) => self.hear_placed(&allocation),
                    DecisionKind::Stopping { allocation, eviction, .. } => {
                        self.gangs.lose(&allocation);
                        victims.extend(self.pod_of(&allocation).map(|uid| (uid, eviction)));
                    }
                    DecisionKind::Released { allocation, cause, .. } if cause.requeues() => {
                        self.hear_lost(&allocation);
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        self.condemn(victims);
    }

    /// `None` if the task has been dropped since.
    fn pod_of(&self, allocation: &Allocation) -> Option<Name> {
        self.apps.open.get(allocation.app.name())?.tasks.get(&allocation.task).cloned()
    }

    fn hear_placed(&mut self, allocation: &Allocation) {
        let Some(uid) = self.pod_of(allocation) else {
            return self.gangs.seat(allocation, self.now);
        };
        let node = &allocation.node.name;
        self.with_pod(&uid, |this, entry| {
            let task = entry.task.as_mut().expect("apps list only the tasks that pods have");
            if task.node.replace(node.clone()).as_ref() == Some(node) {
                return;
            }
            // What it asked for may be out of date, and then so is the choice.
            let is_news = !this.changed.insert(uid.clone());
            let (ask, is_stale) = (Arc::clone(&task.ask), task.is_stale);
            let is_current = !is_stale && (!is_news || this.ask(entry).is_ok_and(|now| now == ask));
            if entry.place.is_none() && is_current {
                this.occupy(entry, node.clone(), Stage::Chosen);
            }
        });
    }

    /// Its node left just as it was placed there.
    fn hear_lost(&mut self, allocation: &Allocation) {
        self.gangs.lose(allocation);
        if let Some(uid) = self.pod_of(allocation) {
            self.with_pod(&uid, Self::reconsider);
        }
    }
}
