//! Tells the scheduler of disruption budgets and protected pods, and marks the victims that it chooses.

use std::time::Duration;

use allotter_actors::model::{Command, Eviction, PartitionConfig, Protection, Time};

use super::batch::Batch;
use super::pod_state::{EvictionState, PodState};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Change, DisruptionBudget, Name};
use crate::spec::wording;

/// A pod whose eviction was refused is no victim for this long, unless its budget grows.
const PROTECTED_AFTER_REFUSAL: Duration = Duration::from_secs(30);

pub fn apply_budgets(
    change: Change<DisruptionBudget>,
    cache: &mut ClusterCache,
    pods: &mut Pods,
    batch: &mut Batch,
    now: Time,
) {
    for (name, old) in change.apply(&mut cache.budgets) {
        let new = cache.budgets.get(&name);
        let [before, allowed] = [old.as_ref(), new].map(|budget| budget.map_or(0, |it| it.allowed));
        if allowed != before {
            let partition = PartitionConfig::DEFAULT_NAME.into();
            batch.push(Command::SetDisruptionBudget { partition, budget: name.clone(), allowed });
        }
        let has_eased = new.is_none() || old.is_some() && allowed > before;
        let (namespace, _) = name.split_once('/').unwrap_or_default();
        let is_selected =
            |uid: &&Name| old.iter().chain(new).any(|budget| budget.selects(&pods[*uid].pod));
        let selected: Vec<_> = pods.in_namespace(namespace).filter(is_selected).cloned().collect();
        for uid in &selected {
            let state = pods.get_mut(uid).expect("only known pods are indexed");
            if has_eased {
                state.protected_until = now;
            }
            state.is_disrupted |= state.eviction.is_some()
                && new.is_some_and(|budget| budget.disrupted.contains(&*state.pod.name));
            pods.mark_dirty(uid);
        }
    }
}

/// The protection that the task of an assigned pod should have.
pub fn protection(state: &PodState, cache: &ClusterCache, now: Time) -> Protection {
    if state.eviction.is_some() {
        // Watches of pods and of budgets are not ordered, so a victim stays under its budget, even
        // while it terminates, until the very update that lowers the budget for it.
        let task = state.task.as_ref().filter(|_| !state.is_disrupted);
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
            let why = cause.map_or_else(|| "evicted".into(), wording::eviction);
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
