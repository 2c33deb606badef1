//! The watched objects other than pods, as they were last seen.

use std::collections::BTreeMap;
use std::ops::Bound;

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
}
