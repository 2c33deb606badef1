//! Tells the scheduler of protected pods, and marks the victims that it chooses.

use std::time::Duration;

use allotter_actors::model::{Eviction, Protection, Time};

use super::pod_state::{EvictionState, PodState};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::spec::redaction::Redaction;
use crate::spec::wording;

/// A pod whose eviction was refused is no victim for this long, unless its budget grows.
const PROTECTED_AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// The protection that the task of an assigned pod should have.
pub fn protection(state: &PodState, cache: &ClusterCache, now: Time) -> Protection {
    if state.eviction.is_some() {
        // A victim stays under its budget until the budget's status counts it, or until it
        // terminates, when `Budgets` counts it instead.
        let task = state.task.as_ref().filter(|_| !state.is_disrupted && !state.pod.is_terminating);
        return task.map_or(Protection::None, |task| task.protection.clone());
    }
    if state.pod.is_terminating || !state.pod.template.is_ours {
        return Protection::None;
    }
    if state.pod.is_critical || state.protected_until > now {
        return Protection::Full;
    }
    match &cache.budgets_of(&state.pod)[..] {
        [] => Protection::None,
        [only] => Protection::Budget(only.clone()),
        // The API server evicts no pod that is under two budgets.
        _ => Protection::Full,
    }
}

/// The scheduler has told the pod's task to stop. A pod whose bind has not been sent just loses its node.
pub fn start(uid: &Name, cause: Option<&Eviction>, pods: &mut Pods, cache: &mut ClusterCache) {
    pods.update(uid, |pods, state| {
        if state.is_tentative() {
            pods.unassign(state, cache);
        } else if state.eviction.is_none() {
            let redaction = Redaction::Outside(&state.pod.template.namespace);
            let cause = cause.map(|cause| redaction.eviction(cause.clone()));
            let why = cause.as_ref().map_or_else(|| "evicted".into(), wording::eviction);
            state.eviction = Some(EvictionState::Decided { why: why.into() });
        }
        pods.mark_dirty(uid);
    });
}

/// The API server would not evict the pod, so a protected task replaces the one that was told to stop.
pub fn refused(pods: &mut Pods, state: &mut PodState, now: Time) {
    (state.eviction, state.is_disrupted) = (None, false);
    state.protected_until = now + PROTECTED_AFTER_REFUSAL;
    state.mark_stale();
    pods.mark_dirty(&state.pod.uid);
    pods.mark_dirty_at(state.protected_until, &state.pod.uid);
}
