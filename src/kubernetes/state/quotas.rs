//! The quotas in namespaces' annotations. They bind our pods in the namespace, whatever their queues.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{ResourceId, Resources};

use super::State;
use super::asks::TaskSpec;
use super::entry::PodState;
use super::wording::{PodCondition, QUOTA_EXCEEDED, REJECTED};

#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// Of the namespaces that have one.
    used: HashMap<String, Resources>,
    changed: HashSet<String>,
}

impl State {
    /// Whether the namespace has room for so many more of each of these.
    pub(super) fn check_quota<'a>(
        &self,
        namespace: &str,
        asks: impl Iterator<Item = (&'a TaskSpec, u32)> + Clone,
    ) -> Result<(), PodCondition> {
        let Some(known) = self.namespaces.get(namespace) else { return Ok(()) };
        let quota = known.quota.as_ref().map_err(|fault| {
            let message = format!("the quota of the namespace {namespace} cannot be used: {fault}");
            PodCondition::new(REJECTED, message)
        })?;
        let all_used = self.quotas.used.get(namespace).unwrap_or(&Resources::ZERO);
        for (id, max) in quota.iter().filter_map(|limit| self.resources.bound(limit)) {
            let each = asks.clone().map(|(ask, count)| taken(ask)[id].saturating_mul(count.into()));
            let asked = each.fold(0, i64::saturating_add);
            if asked > 0 && asked > max - all_used[id] {
                let [used, max, asked] =
                    [all_used[id], max, asked].map(|n| self.catalog.show(id, n));
                let name = self.catalog.name(id);
                let usage =
                    format!("the namespace {namespace} uses {used} of its quota of {max} {name}");
                return Err(PodCondition::new(
                    QUOTA_EXCEEDED,
                    format!("{usage}, and {asked} is needed"),
                ));
            }
        }
        Ok(())
    }

    /// Counts the pod as this from now on, or not at all.
    pub(super) fn charge(&mut self, entry: &mut PodState, ask: Option<&Arc<TaskSpec>>) {
        let namespace = &entry.pod.template.namespace;
        let known = self.namespaces.get(&**namespace);
        let is_bounded = known.is_some_and(|it| it.quota.as_ref().is_ok_and(|all| !all.is_empty()));
        let ask = ask.filter(|_| is_bounded && self.is_ours(&entry.pod));
        if entry.charged.as_ref() == ask {
            return;
        }
        let used = self.quotas.used.entry(namespace.clone()).or_default();
        for (ask, sign) in [(entry.charged.as_ref(), -1), (ask, 1)] {
            let amounts = ask.map_or(Resources::ZERO, |ask| taken(ask));
            amounts.iter().for_each(|(id, amount)| used[id] += sign * amount);
        }
        if *used == Resources::ZERO {
            self.quotas.used.remove(namespace);
        }
        self.quotas.changed.insert(namespace.clone());
        entry.charged = ask.cloned();
    }

    /// Has the pods that wait under a quota look at it again, if more or less of it is used.
    pub(super) fn review_quotas(&mut self) {
        for namespace in std::mem::take(&mut self.quotas.changed) {
            let pods = self.by_namespace.of(&namespace);
            self.changed.extend(pods.filter(|&uid| self.reviews.unplaced.contains(uid)).cloned());
        }
    }
}

fn taken(ask: &TaskSpec) -> Resources {
    ask.resources.with(ResourceId::SLOTS, 1)
}
