//! Keeps the members of a gang that were placed together from being bound until all their resource claims are written.

use std::collections::HashMap;

use super::pod_state::{PodState, Stage};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::GangKey;

#[derive(Debug, Default)]
pub struct GangClaims {
    /// The uids of the members that wait for each other.
    by_gang: HashMap<GangKey, Vec<Name>>,
}

impl GangClaims {
    /// Takes in the dirty members that have just been placed, if any of them has a claim. Returns all
    /// the dirty members that wait, with each that allocates a shared claim before the others that use it.
    pub fn add_placed(&mut self, pods: &mut Pods) -> Vec<Name> {
        let states = || pods.dirty().iter().filter_map(|uid| pods.get(uid));
        let placed = || states().filter(|state| matches!(state.stage(), Some(Stage::Assumed)));
        for state in placed().filter(|state| state.pod.template.has_device_claims) {
            if let Some(gang) = &state.gang {
                self.by_gang.entry(gang.clone()).or_default();
            }
        }
        if self.by_gang.is_empty() {
            return Vec::new();
        }
        let mut waiting: Vec<_> = states().filter(|state| state.awaits_gang_claims).collect();
        for state in placed().filter(|state| !state.awaits_gang_claims) {
            if let Some(members) = state.gang.as_ref().and_then(|it| self.by_gang.get_mut(it)) {
                members.push(state.pod.uid.clone());
                waiting.push(state);
            }
        }
        waiting.sort_by(|a, b| a.claim_turn().cmp(&b.claim_turn()));
        let waiting: Vec<_> = waiting.into_iter().map(|state| state.pod.uid.clone()).collect();
        for uid in &waiting {
            pods.get_mut(uid).expect("it was just found").awaits_gang_claims = true;
        }
        waiting
    }

    /// Lets the members go on whose claims are all reserved. If one has lost its node, the others lose theirs.
    pub fn settle(&mut self, pods: &mut Pods, cache: &mut ClusterCache) {
        self.by_gang.retain(|_, members| {
            let all = |test: &dyn Fn(&PodState) -> bool| {
                members.iter().all(|uid| pods.get(uid).is_some_and(test))
            };
            let has_failed = !all(&|state| state.assignment.is_some());
            if !has_failed && !all(&|state| cache.devices.are_reserved(&state.pod)) {
                return true;
            }
            for uid in members.iter() {
                pods.update(uid, |pods, state| {
                    state.awaits_gang_claims = false;
                    if has_failed && state.is_tentative() {
                        pods.unassign(state, cache);
                    }
                    pods.mark_dirty(uid);
                });
            }
            false
        });
    }
}
