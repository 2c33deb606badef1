//! Tells the scheduler what each disruption budget allows.
//!
//! Watches of pods and of budgets are not ordered, so a victim may be seen to go before its budget is
//! seen to fall. Until then the budget is sent less that victim, or it would be spent twice.

use std::collections::BTreeMap;
use std::time::Duration;

use allotter_actors::model::{Command, PartitionConfig, Protection, Time};

use super::batch::Batch;
use super::pod_state::PodState;
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::unqualified;
use crate::kubernetes::objects::{Change, DisruptionBudget, Name};

/// The longest that a victim is taken off its budget. Evicting a pod that is not ready changes no
/// status, so there may be no update to wait for.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Budgets {
    /// By budget, the victims that terminate or have gone, and that its status may not count yet.
    uncounted: BTreeMap<Name, Vec<Victim>>,
}

#[derive(Debug)]
struct Victim {
    pod_name: Box<str>,
    until: Time,
}

impl Budgets {
    pub fn apply(
        &mut self,
        change: Change<DisruptionBudget>,
        cache: &mut ClusterCache,
        pods: &mut Pods,
        batch: &mut Batch,
        now: Time,
    ) {
        for (name, old) in change.apply(&mut cache.budgets) {
            let new = cache.budgets.get(&name);
            let [before, allowed] =
                [old.as_ref(), new].map(|budget| budget.map_or(0, |it| it.allowed));
            let had_uncounted = self.uncounted.contains_key(&name);
            match (&old, new, self.uncounted.get_mut(&name)) {
                // The API server's record of one eviction says nothing of the others.
                (Some(old), Some(new), Some(victims))
                    if !new.disrupted.is_subset(&old.disrupted) =>
                {
                    victims.retain(|victim| !new.disrupted.contains(&*victim.pod_name));
                }
                _ => drop(self.uncounted.remove(&name)),
            }
            if allowed != before || had_uncounted {
                self.send(&name, cache, batch);
            }
            let has_eased = new.is_none() || old.is_some() && allowed > before;
            let (namespace, _) = unqualified(&name);
            let is_selected =
                |uid: &&Name| old.iter().chain(new).any(|budget| budget.selects(&pods[*uid].pod));
            let selected: Vec<_> =
                pods.in_namespace(namespace).filter(is_selected).cloned().collect();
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

    /// The pod terminates or has gone, so the scheduler is about to stop counting it as a victim.
    pub fn note_leaving(
        &mut self,
        state: &mut PodState,
        cache: &ClusterCache,
        batch: &mut Batch,
        now: Time,
    ) {
        if state.eviction.is_some()
            && !state.is_disrupted
            && let Some(Protection::Budget(name)) = state.task.as_ref().map(|task| &task.protection)
        {
            let victim = Victim { pod_name: state.pod.name.clone(), until: now + STATUS_TIMEOUT };
            self.uncounted.entry(name.clone()).or_default().push(victim);
            self.send(name, cache, batch);
            state.is_disrupted = true;
        }
    }

    pub fn fire_timers(&mut self, cache: &ClusterCache, batch: &mut Batch, now: Time) {
        let mut eased = Vec::new();
        self.uncounted.retain(|name, victims| {
            if victims.extract_if(.., |victim| victim.until <= now).count() > 0 {
                eased.push(name.clone());
            }
            !victims.is_empty()
        });
        for name in &eased {
            self.send(name, cache, batch);
        }
    }

    fn send(&self, name: &Name, cache: &ClusterCache, batch: &mut Batch) {
        let in_status = cache.budgets.get(name).map_or(0, |budget| budget.allowed);
        let uncounted = self.uncounted.get(name).map_or(0, Vec::len);
        batch.push(Command::SetDisruptionBudget {
            partition: PartitionConfig::DEFAULT_NAME.into(),
            budget: name.clone(),
            allowed: in_status.saturating_sub(uncounted as u32),
        });
    }
}
