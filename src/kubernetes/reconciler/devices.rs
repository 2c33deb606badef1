//! Follows the cluster's devices and resource claims, and works out what each pod needs of them.

use std::time::Duration;

use allotter_actors::model::{Blocker, Protection};

use super::Reconciler;
use super::pod::PodReconciler;
use crate::kubernetes::devices::{Needs, Sharing, Wait};
use crate::kubernetes::objects::{Name, Opportunistic, Pod};
use crate::kubernetes::state::{Batch, PodState, evictions};
use crate::kubernetes::translate::conditions::WAITING_FOR_DEVICES;
use crate::kubernetes::translate::{NodeNovelties, PodCondition, TaskSpec};

/// A victim that has gone keeps its task until its claims are released, or for this long. Its
/// preemptor would otherwise find the devices taken, and evict another pod.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// The pods of a shared claim are evicted one by one. For this long after each, no other may share the
/// claim, or their replacements would keep it for ever.
const CLOSED_AFTER_EVICTION: Duration = Duration::from_secs(30);

impl Reconciler {
    /// To be called after the updates that came together, and before resources are declared.
    pub fn refresh_devices(&mut self) {
        let changes = self.cache.devices.refresh(&self.cache.nodes);
        let mut novelties = NodeNovelties::default();
        for node in changes.nodes {
            let offered = self.cache.claimed_amounts(&node);
            self.translator.register_devices(&offered, &mut novelties);
            let on_node: Vec<_> = self.pods.on_node(&node).cloned().collect();
            self.pods.mark_all_dirty(&on_node);
            self.nodes.mark_dirty(node, false);
        }
        self.apply_novelties(&novelties);
        for node in &changes.rematched_nodes {
            self.nodes.describe_again(node, &mut self.batch);
        }
        self.pods.mark_all_dirty(&changes.pods);
        if changes.is_general {
            self.pods.mark_dirty_if(|pod| pod.node.is_none() && !pod.device_claims.is_empty());
        }
        self.note_changed_claims();
        for (uid, until) in std::mem::take(&mut self.departed) {
            if self.now < until && self.pods.get(&uid).is_some_and(|it| self.awaits_release(it)) {
                self.departed.insert(uid, until);
            } else if let Some(state) = self.pods.take(&uid) {
                self.remove_pod(*state);
            }
        }
    }

    /// Which member of a gang allocates a shared claim depends on the others, so the claims count as changed.
    pub(super) fn index_device_claims(&mut self, pod: &Pod, is_indexed: bool) {
        self.pods.set_device_claims_indexed(pod, is_indexed);
        self.cache.devices.claims.changed.extend(pod.device_claim_names().cloned());
    }

    pub(super) fn note_changed_claims(&mut self) {
        self.pods.mark_device_claims_dirty(&std::mem::take(&mut self.cache.devices.claims.changed));
    }

    /// Removes a pod that has gone or finished, unless it is a victim whose devices are not yet free.
    pub(super) fn note_departure(&mut self, mut state: Box<PodState>) {
        if !self.awaits_release(&state) {
            return self.remove_pod(*state);
        }
        state.pod.is_terminating = true;
        self.budgets.note_leaving(&mut state, &self.cache, &mut self.batch, self.now);
        self.gangs.remove_member(&mut state);
        self.departed.entry(state.pod.uid.clone()).or_insert(self.now + RELEASE_TIMEOUT);
        self.pods.put(state);
    }

    fn awaits_release(&self, state: &PodState) -> bool {
        let (uid, claims) = (&state.pod.uid, &self.cache.devices.claims);
        let stays = |uid: &Name| self.pods.get(uid).is_some_and(|it| !it.is_leaving());
        let is_being_released = |name: &Name| {
            claims.users(name).any(|user| user == uid) && !claims.users(name).any(stays)
        };
        state.eviction.is_some() && state.pod.device_claim_names().any(is_being_released)
    }

    pub(super) fn close_claims_of_victim(&mut self, victim: &PodState) {
        for uid in self.cache.devices.sharers(&victim.pod).filter(|_| victim.eviction.is_some()) {
            if let Some(sharer) = self.pods.get_mut(uid) {
                sharer.claims_closed_until = self.now + CLOSED_AFTER_EVICTION;
            }
        }
    }

    /// It comes before the pods' own turns, so that a gang's members keep their nodes all or none.
    pub(super) fn book_devices_of_gangs(&mut self, batch: &mut Batch) {
        for uid in self.gang_claims.add_placed(&mut self.pods) {
            let mut state = self.pods.take(&uid).expect("it was just found");
            self.pod_reconciler(batch).advance_binding(&mut state);
            self.pods.put(state);
        }
        self.gang_claims.settle(&mut self.pods, &mut self.cache);
    }

    /// A pod that cannot start must not keep devices, nor be kept from other nodes by them.
    pub(super) fn free_claims_of_blocked(&mut self, uid: &Name, blocker: &Blocker) {
        let Some(state) = self.pods.get(uid).filter(|it| it.assignment.is_none()) else { return };
        if !matches!(blocker, Blocker::Reclaiming { .. }) {
            let lacks_node =
                matches!(blocker, Blocker::NoNodeFits(_) | Blocker::GangDoesNotFit { .. });
            let is_pending = |uid: &Name| self.pods.pending().contains(uid);
            self.cache.devices.give_up(&state.pod, lacks_node, is_pending);
        }
    }
}

impl PodReconciler<'_> {
    /// Brings `state.devices` up to date, for a pod whose claims are not booked.
    pub(super) fn update_device_needs(&mut self, state: &mut PodState) {
        state.devices =
            (!state.pod.device_claims.is_empty()).then(|| Box::new(self.device_needs(state)));
    }

    /// Books the devices that the scheduler chose for a pod that has just been placed. Returns whether it could.
    pub(super) fn book_devices(
        &mut self,
        state: &mut PodState,
        node: &Name,
        spec: &TaskSpec,
    ) -> bool {
        let Some(Ok(needs)) = state.devices.as_deref() else { return true };
        let Some(task) = &state.task else { return false };
        let grant = task.grant.as_deref().cloned().unwrap_or_default();
        let cause = if needs.awaits_member {
            state.took_claim_turn = self.now;
            self.cache.devices.claims.changed.extend(state.pod.device_claim_names().cloned());
            "the member of its gang that allocates their claim has no node"
        } else if !task.spec.has_same_devices(spec) {
            return false;
        } else if self.cache.devices.book(&state.pod, node, needs, &grant) {
            return true;
        } else if state.gang.is_some() && needs.unallocated.iter().any(|it| it.1.has_shared_device)
        {
            "too few of the devices that nodes share are free for its gang"
        } else {
            return false;
        };
        // The scheduler knows neither cause, and would make the same choice again at once.
        self.pods.back_off(state, PodCondition::new(WAITING_FOR_DEVICES, cause.into()), self.now);
        false
    }

    /// Evicting the holder of a claim frees its devices only if the others that use it can be evicted too.
    pub(super) fn shares_claim_with_protected_pod(&self, state: &PodState) -> bool {
        let sharers = self.cache.devices.sharers(&state.pod).filter_map(|uid| self.pods.get(uid));
        sharers
            .filter(|other| !other.is_leaving())
            .any(|other| evictions::protection(other, self.cache, self.now) != Protection::None)
    }

    fn device_needs(&mut self, state: &PodState) -> Result<Needs, Wait> {
        if state.pod.template.opportunistic == Opportunistic::Yes {
            return Err(Wait::Unsupported("opportunistic pods with resource claims".into()));
        }
        let is_in_gang = self.gangs.app_of(state).is_some();
        let (pods, now) = (&*self.pods, self.now);
        let sharing = |claim: &Name| {
            let others = pods.with_device_claim(claim).filter_map(|uid| pods.get(uid));
            let members =
                others.filter(|it| it.gang == state.gang && !it.is_leaving() && !it.pod.is_gated);
            let members = members.filter(|it| it.backoff.as_ref().is_none_or(|it| it.until <= now));
            match is_in_gang.then(|| members.map(PodState::claim_turn).min()).flatten() {
                None => Sharing::Alone,
                Some(first) if state.claim_turn() < first => Sharing::First,
                Some(_) => Sharing::Later,
            }
        };
        let needs = self.cache.devices.needs(&state.pod, sharing)?;
        for (holder, has_gpus) in &needs.holders {
            let Some(holder) = self.pods.get(holder) else { continue };
            // A pod that shares a claim may come to hold it, and then passes no quota.
            let is_elsewhere = !self.apps.is_in_system_app(holder)
                && self.apps.queue_of(holder) != self.apps.queue_of(state);
            let cause = if holder.eviction.is_some() {
                "is being evicted"
            } else if holder.claims_closed_until > self.now {
                let (until, name) = (holder.claims_closed_until, holder.pod.name.clone());
                self.pods.mark_dirty_at(until, &state.pod.uid);
                return Err(shares_claim(&name, "may be evicted next"));
            } else if *has_gpus && is_elsewhere {
                "is charged for its GPUs in another queue"
            } else {
                continue;
            };
            return Err(shares_claim(&holder.pod.name, cause));
        }
        Ok(needs)
    }
}

fn shares_claim(holder: &str, cause: &str) -> Wait {
    Wait::Object(format!("it shares a claim with {holder}, which {cause}"))
}
