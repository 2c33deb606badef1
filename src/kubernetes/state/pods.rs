//! The known pods, their indexes, and the set of those that must be reconciled.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Index;

use allotter_actors::model::Time;

use super::pod_state::{Assignment, Backoff, PodState, RETRY_AFTER, Stage};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::multimap::MultiMap;
use crate::kubernetes::objects::{Name, Opportunistic, Pod, PodTemplate};
use crate::kubernetes::translate::PodCondition;

/// Our own pods, and other schedulers' that have a node or a nomination. Each is known by its uid.
#[derive(Debug, Default)]
pub struct Pods {
    by_uid: HashMap<Name, Box<PodState>>,
    by_namespace: MultiMap<String>,
    by_claim: MultiMap<Name>,
    by_device_claim: MultiMap<Name>,
    /// By their Jobs and JobSets.
    by_workload: MultiMap<Name>,
    /// By the node that they are assigned to, which need not exist.
    by_node: MultiMap<Name>,
    /// Our schedulable pods that have no node.
    pending: HashSet<Name>,
    /// The pods that have a node for which no bind has been sent.
    tentative: HashSet<Name>,
    /// By namespace, the pods that may be lent capacity, with a node or without.
    opportunistic: MultiMap<String>,
    /// The pods that the next batch reconciles.
    dirty: HashSet<Name>,
    /// When pods become dirty.
    timers: BTreeSet<(Time, Name)>,
}

impl Pods {
    pub fn count(&self) -> usize {
        self.by_uid.len()
    }

    pub fn uids(&self) -> impl Iterator<Item = &Name> {
        self.by_uid.keys()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PodState> {
        self.by_uid.values().map(|state| &**state)
    }

    pub fn get(&self, uid: &str) -> Option<&PodState> {
        self.by_uid.get(uid).map(|state| &**state)
    }

    pub fn get_mut(&mut self, uid: &str) -> Option<&mut PodState> {
        self.by_uid.get_mut(uid).map(|state| &mut **state)
    }

    /// Takes a pod out to be changed, and leaves it in the indexes.
    pub fn take(&mut self, uid: &str) -> Option<Box<PodState>> {
        self.by_uid.remove(uid)
    }

    pub fn put(&mut self, state: Box<PodState>) {
        self.by_uid.insert(state.pod.uid.clone(), state);
    }

    /// Takes the pod out for `change`, if it is known, and puts it back.
    pub fn update<T>(
        &mut self,
        uid: &str,
        change: impl FnOnce(&mut Self, &mut PodState) -> T,
    ) -> Option<T> {
        let mut state = self.take(uid)?;
        let result = change(self, &mut state);
        self.put(state);
        Some(result)
    }

    /// Enters the pod in the indexes that its template decides, or removes it from them.
    pub fn set_indexed(&mut self, uid: &Name, template: &PodTemplate, is_indexed: bool) {
        self.by_namespace.set(&template.namespace, uid, is_indexed);
        let job_set = template.grouping.job_set.as_ref().map(|part| &part.job_set);
        for name in template.job().iter().chain(job_set) {
            self.by_workload.set(name, uid, is_indexed);
        }
        if template.opportunistic == Opportunistic::Yes {
            self.opportunistic.set(&template.namespace, uid, is_indexed);
        }
        for claim in &template.claims {
            self.by_claim.set(&claim.name, uid, is_indexed);
        }
    }

    /// Enters the pod in the index of resource claims, or removes it.
    pub fn set_device_claims_indexed(&mut self, pod: &Pod, is_indexed: bool) {
        for claim in pod.device_claim_names() {
            self.by_device_claim.set(claim, &pod.uid, is_indexed);
        }
    }

    pub fn with_device_claim<'a>(
        &'a self,
        claim: &Name,
    ) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.by_device_claim.of(claim)
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Name> {
        self.by_namespace.of(namespace)
    }

    pub fn of_workload(&self, name: &Name) -> impl Iterator<Item = &Name> {
        self.by_workload.of(name)
    }

    pub fn on_node(&self, node: &Name) -> impl Iterator<Item = &Name> {
        self.by_node.of(node)
    }

    pub fn pending(&self) -> &HashSet<Name> {
        &self.pending
    }

    pub fn tentative(&self) -> &HashSet<Name> {
        &self.tentative
    }

    pub fn namespaces_with_opportunistic(&self) -> impl ExactSizeIterator<Item = &String> {
        self.opportunistic.keys()
    }

    pub fn set_pending(&mut self, uid: &Name, is_pending: bool) {
        if is_pending {
            self.pending.insert(uid.clone());
        } else {
            self.pending.remove(uid);
        }
    }

    pub fn assign(&mut self, state: &mut PodState, node: Name, stage: Stage) {
        self.by_node.insert(&node, &state.pod.uid);
        self.pending.remove(&state.pod.uid);
        state.desired_status = None;
        state.assignment = Some(Assignment { node, stage: Stage::Assumed });
        self.set_stage(state, stage);
    }

    pub fn set_stage(&mut self, state: &mut PodState, stage: Stage) {
        if let Some(assignment) = &mut state.assignment {
            assignment.stage = stage;
        }
        if state.is_tentative() {
            self.tentative.insert(state.pod.uid.clone());
        } else {
            self.tentative.remove(&state.pod.uid);
        }
    }

    /// Takes the pod's node back, with the volumes and devices that it had there.
    pub fn unassign(&mut self, state: &mut PodState, cache: &mut ClusterCache) {
        let Some(Assignment { node, stage }) = state.assignment.take() else { return };
        if let Stage::BindingClaims { unwritten, .. } = stage {
            for binding in &unwritten {
                cache.volumes.assume(binding, false);
            }
        }
        self.by_node.remove(&node, &state.pod.uid);
        self.tentative.remove(&state.pod.uid);
        cache.volumes.release(&state.pod);
        cache.devices.release(&state.pod.uid);
        state.desired_status = None;
        state.mark_stale();
    }

    /// Has the pod's task replaced: by a pending one, unless its bind has been sent.
    pub fn resubmit(&mut self, uid: &Name, cache: &mut ClusterCache) {
        self.update(uid, |pods, state| {
            if state.is_tentative() {
                pods.unassign(state, cache);
            }
            state.mark_stale();
            pods.mark_dirty(uid);
        });
    }

    /// Leaves the pod pending with this condition for [`RETRY_AFTER`].
    pub fn back_off(&mut self, state: &mut PodState, condition: PodCondition, now: Time) {
        let until = now + RETRY_AFTER;
        state.backoff = Some(Box::new(Backoff { condition, until }));
        self.mark_dirty_at(until, &state.pod.uid);
        self.mark_dirty(&state.pod.uid);
    }

    pub fn clear_backoffs(&mut self) {
        for state in self.by_uid.values_mut() {
            state.backoff = None;
        }
    }

    /// Has the pending pods with claims try every node again, since storage has changed.
    pub fn retry_pending_with_claims(&mut self) {
        for uid in &self.pending {
            let state = self.by_uid.get_mut(uid).expect("only known pods are pending");
            if !state.pod.template.claims.is_empty() {
                state.excluded_nodes.clear();
                self.dirty.insert(uid.clone());
            }
        }
    }

    pub fn dirty(&self) -> &HashSet<Name> {
        &self.dirty
    }

    /// The dirty pods that are still known, in [`PodState::order`].
    pub fn dirty_in_order(&self) -> Vec<Name> {
        let mut states: Vec<_> = self.dirty.iter().filter_map(|uid| self.get(uid)).collect();
        states.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        states.into_iter().map(|state| state.pod.uid.clone()).collect()
    }

    pub fn take_dirty_in_order(&mut self) -> Vec<Name> {
        let uids = self.dirty_in_order();
        self.dirty = HashSet::new();
        uids
    }

    /// Returns whether the pod was clean.
    pub fn mark_dirty(&mut self, uid: &Name) -> bool {
        self.dirty.insert(uid.clone())
    }

    pub fn mark_dirty_at(&mut self, time: Time, uid: &Name) {
        self.timers.insert((time, uid.clone()));
    }

    pub fn mark_all_dirty<'a>(&mut self, uids: impl IntoIterator<Item = &'a Name>) {
        self.dirty.extend(uids.into_iter().cloned());
    }

    pub fn mark_pending_dirty(&mut self) {
        self.dirty.extend(self.pending.iter().cloned());
    }

    pub fn mark_tentative_dirty(&mut self) {
        self.dirty.extend(self.tentative.iter().cloned());
    }

    pub fn mark_namespace_dirty(&mut self, namespace: &str) {
        self.dirty.extend(self.by_namespace.of(namespace).cloned());
    }

    pub fn mark_claims_dirty(&mut self, claims: &[Name]) {
        self.dirty.extend(claims.iter().flat_map(|claim| self.by_claim.of(claim)).cloned());
    }

    pub fn mark_device_claims_dirty(&mut self, claims: &HashSet<Name>) {
        self.dirty.extend(claims.iter().flat_map(|claim| self.by_device_claim.of(claim)).cloned());
    }

    /// It reads every pod, so it is only for changes that are rare.
    pub fn mark_dirty_if(&mut self, is_affected: impl Fn(&Pod) -> bool) {
        let affected = self.by_uid.iter().filter(|(_, state)| is_affected(&state.pod));
        self.dirty.extend(affected.map(|(uid, _)| uid.clone()));
    }

    pub fn fire_timers(&mut self, now: Time) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, uid)| uid));
        }
    }
}

impl Index<&Name> for Pods {
    type Output = PodState;

    fn index(&self, uid: &Name) -> &PodState {
        &self.by_uid[uid]
    }
}
