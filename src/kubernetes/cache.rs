//! The watched objects other than pods, as they were last seen.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use allotter_actors::model::Resources;

use super::objects::{
    AdmissionPolicy, DisruptionBudget, Name, Namespace, Node, Pod, PodGroup, PriorityClass,
};
use super::volumes::Volumes;

#[derive(Debug, Default)]
pub struct ClusterCache {
    pub nodes: BTreeMap<Name, Node>,
    pub namespaces: BTreeMap<Name, Namespace>,
    pub priority_classes: BTreeMap<Name, PriorityClass>,
    pub budgets: BTreeMap<Name, DisruptionBudget>,
    pub pod_groups: BTreeMap<Name, PodGroup>,
    pub policies: BTreeMap<Name, AdmissionPolicy>,
    pub policy_bindings: BTreeMap<Name, AdmissionPolicy>,
    pub volumes: Volumes,
    pub quota_usage: QuotaUsage,
}

impl ClusterCache {
    /// Whether an unbound pod should get a node. A pod may be seen before its namespace is.
    pub fn is_schedulable(&self, pod: &Pod) -> bool {
        !pod.is_gated
            && !pod.is_terminating
            && self.namespaces.contains_key(&*pod.template.namespace)
    }

    /// The disruption budgets that the API server would check before it evicted the pod.
    pub fn budgets_of(&self, pod: &Pod) -> Vec<Name> {
        if self.budgets.is_empty() || !pod.has_started || pod.is_terminating {
            return Vec::new();
        }
        let prefix = format!("{}/", pod.template.namespace);
        let from = self.budgets.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let own = from.take_while(|(name, _)| name.starts_with(&prefix));
        own.filter(|(_, budget)| budget.selects(pod)).map(|(name, _)| name.clone()).collect()
    }

    /// Counts the pod as this much towards its namespace's quota from now on, or not at all.
    pub fn charge(&mut self, pod: &Pod, amounts: Option<Resources>) {
        let namespace = &pod.template.namespace;
        let known = self.namespaces.get(&**namespace);
        let is_bounded = known.is_some_and(|it| it.quota.as_ref().is_ok_and(|all| !all.is_empty()));
        let new = amounts.filter(|_| is_bounded && pod.template.is_ours);
        let usage = &mut self.quota_usage;
        let old = match new {
            Some(new) => usage.by_pod.insert(pod.uid.clone(), new),
            None => usage.by_pod.remove(&pod.uid),
        };
        if old == new {
            return;
        }
        let used = usage.by_namespace.entry(namespace.clone()).or_default();
        for (amounts, sign) in [(old, -1), (new, 1)] {
            for (id, amount) in amounts.unwrap_or(Resources::ZERO).iter() {
                used[id] += sign * amount;
            }
        }
        if *used == Resources::ZERO {
            usage.by_namespace.remove(namespace);
        }
        usage.changed.insert(namespace.clone());
    }
}

/// What our pods use in the namespaces that have a quota.
#[derive(Debug, Default)]
pub struct QuotaUsage {
    by_namespace: HashMap<String, Resources>,
    by_pod: HashMap<Name, Resources>,
    changed: std::collections::HashSet<String>,
}

impl QuotaUsage {
    pub fn of(&self, namespace: &str) -> &Resources {
        self.by_namespace.get(namespace).unwrap_or(&Resources::ZERO)
    }

    pub fn counts(&self, pod: &Pod) -> bool {
        self.by_pod.contains_key(&pod.uid)
    }

    /// The namespaces whose use has changed since the last call.
    pub fn take_changed(&mut self) -> impl Iterator<Item = String> + use<> {
        std::mem::take(&mut self.changed).into_iter()
    }
}
