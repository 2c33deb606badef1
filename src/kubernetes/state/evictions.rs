//! Tells the scheduler of disruption budgets and protected pods, and marks the victims that it chooses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Command, Eviction, PartitionConfig, Protection, Time};

use super::apps::Apps;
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

/// The victims for one app go all together or not at all, since some alone would free too little.
/// Returns whether any go.
pub fn start(
    victims: Vec<(Name, Option<Arc<Eviction>>)>,
    apps: &Apps,
    pods: &mut Pods,
    cache: &mut ClusterCache,
) -> bool {
    let mut by_cause = BTreeMap::<_, Vec<Name>>::new();
    for (uid, eviction) in victims {
        let preemptor = match eviction.as_deref() {
            Some(Eviction::Guarantee { app, .. } | Eviction::Priority { app, .. }) => {
                Some(app.clone())
            }
            _ => None,
        };
        let why = eviction.map_or_else(|| "evicted".into(), |it| wording::eviction(&it));
        by_cause.entry((preemptor, why)).or_default().push(uid);
    }
    let mut any = false;
    for ((preemptor, why), uids) in by_cause {
        if preemptor.is_some_and(|app| drop_preferences(&app, apps, pods)) {
            for uid in &uids {
                pods.resubmit(uid, cache);
            }
            continue;
        }
        for uid in &uids {
            pods.update(uid, |pods, state| {
                if state.is_tentative() {
                    pods.unassign(state, cache);
                } else if state.eviction.is_none() {
                    state.eviction = Some(EvictionState::Decided { why: why.as_str().into() });
                }
            });
            pods.mark_dirty(uid);
        }
        any = true;
    }
    any
}

/// Nothing is evicted for a preference. Returns whether any of the app's pending pods had one.
fn drop_preferences(app: &Name, apps: &Apps, pods: &mut Pods) -> bool {
    let mut any = false;
    for uid in apps.pods_in(app) {
        let state = pods.get_mut(uid).expect("only known pods have tasks");
        if state.task.as_ref().is_some_and(|task| task.node.is_none() && task.spec.has_soft_rules) {
            state.dropped_preferences += 1;
            pods.mark_dirty(uid);
            any = true;
        }
    }
    any
}

/// The API server would not evict the pod, so a protected task replaces the one that was told to stop.
pub fn refused(pods: &mut Pods, state: &mut PodState, now: Time) {
    (state.eviction, state.is_disrupted) = (None, false);
    state.protected_until = now + PROTECTED_AFTER_REFUSAL;
    state.mark_stale();
    pods.mark_dirty(&state.pod.uid);
    pods.mark_dirty_at(state.protected_until, &state.pod.uid);
}
