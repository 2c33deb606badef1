//! Keeps the scheduler's evictions within disruption budgets, and away from critical pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Eviction, Time};

use super::apps::Apps;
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
    now: Time,
) {
    for (name, old) in change.apply(&mut cache.budgets) {
        let new = cache.budgets.get(&name);
        let grew = new.is_none_or(|new| old.as_ref().is_some_and(|old| new.allowed > old.allowed));
        let (namespace, _) = name.split_once('/').unwrap_or_default();
        let is_selected =
            |uid: &&Name| old.iter().chain(new).any(|budget| budget.selects(&pods[*uid].pod));
        let selected: Vec<_> = pods.in_namespace(namespace).filter(is_selected).cloned().collect();
        for uid in &selected {
            if let Some(state) = pods.get_mut(uid).filter(|_| grew) {
                state.protected_until = now;
            }
            pods.mark_dirty(uid);
        }
    }
}

/// Whether the pod may not be a victim. The API server evicts none that is under two budgets.
pub fn is_protected(state: &PodState, cache: &ClusterCache, now: Time) -> bool {
    if state.eviction.is_some() || state.pod.is_terminating || !state.pod.template.is_ours {
        return false;
    }
    state.pod.is_critical
        || state.protected_until > now
        || match &cache.budgets_of(&state.pod)[..] {
            [] => false,
            [only] => cache.budgets[only].allowed == 0,
            _ => true,
        }
}

/// The victims for one app go all together or not at all, since some alone would free too little.
/// Returns whether any go.
pub fn start(
    victims: Vec<(Name, Option<Arc<Eviction>>)>,
    apps: &Apps,
    pods: &mut Pods,
    cache: &mut ClusterCache,
    now: Time,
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
        let is_premature = preemptor.is_some_and(|app| drop_preferences(&app, apps, pods));
        let mut costs = BTreeMap::<Name, u32>::new();
        let mut is_over = |uid: &&Name| {
            let state = &pods[*uid];
            let over = cache.budgets_of(&state.pod).into_iter().filter(|name| {
                let cost = costs.entry(name.clone()).or_default();
                *cost += 1;
                cache.budgets[name].spent + *cost > cache.budgets[name].allowed
            });
            over.count() > 0 || is_protected(state, cache, now)
        };
        let excess: Vec<_> = uids.iter().filter(&mut is_over).cloned().collect();
        if is_premature || !excess.is_empty() {
            for uid in &uids {
                pods.update(uid, cancel);
            }
            for uid in &excess {
                pods.update(uid, |pods, state| protect(pods, state, now));
            }
            continue;
        }
        for (name, cost) in costs {
            cache.budgets.entry(name).and_modify(|budget| budget.spent += cost);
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

/// The API server would not evict the pod.
pub fn refused(pods: &mut Pods, state: &mut PodState, cache: &mut ClusterCache, now: Time) {
    for name in cache.budgets_of(&state.pod) {
        cache.budgets.entry(name).and_modify(|it| it.spent = it.spent.saturating_sub(1));
    }
    state.eviction = None;
    cancel(pods, state);
    protect(pods, state, now);
}

/// Has a new task replace the one that was told to stop.
fn cancel(pods: &mut Pods, state: &mut PodState) {
    state.mark_stale();
    pods.mark_dirty(&state.pod.uid);
}

fn protect(pods: &mut Pods, state: &mut PodState, now: Time) {
    state.protected_until = now + PROTECTED_AFTER_REFUSAL;
    pods.mark_dirty_at(state.protected_until, &state.pod.uid);
}
