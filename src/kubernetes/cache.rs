//! The watched objects other than pods, as they were last seen.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use allotter_actors::model::{RACK, Selector};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::devices::Devices;
use super::objects::{
    AdmissionPolicy, Amounts, DisruptionBudget, GroupKind, GroupName, Job, JobSet, Name, Namespace,
    Node, Phase, Pod, PodGroup, PodTemplate, PriorityClass,
};
use super::volumes::Volumes;
use crate::spec::pods::{CLAIMED_DEVICES, CLAIMED_GPUS};

#[derive(Debug, Default)]
pub struct ClusterCache {
    pub nodes: BTreeMap<Name, Node>,
    pub namespaces: BTreeMap<Name, Namespace>,
    pub priority_classes: BTreeMap<Name, PriorityClass>,
    pub budgets: BTreeMap<Name, DisruptionBudget>,
    pub pod_groups: BTreeMap<Name, PodGroup>,
    pub volcano_groups: BTreeMap<Name, PodGroup>,
    pub jobs: BTreeMap<Name, Job>,
    pub job_sets: BTreeMap<Name, JobSet>,
    pub policies: BTreeMap<Name, AdmissionPolicy>,
    pub policy_bindings: BTreeMap<Name, AdmissionPolicy>,
    pub volumes: Volumes,
    pub devices: Devices,
    /// The answers of [`ClusterCache::racks_with`], since many pods prefer the same nodes.
    racks: Mutex<FxHashMap<Selector, BTreeSet<String>>>,
}

/// Tenants write the selectors, so only so many are remembered.
const RACK_SELECTORS_MAX: usize = 1024;

impl ClusterCache {
    /// The racks that have a node which matches.
    pub fn racks_with(&self, nodes: &Selector) -> BTreeSet<String> {
        let mut known = self.racks.lock();
        if let Some(racks) = known.get(nodes) {
            return racks.clone();
        }
        if known.len() >= RACK_SELECTORS_MAX {
            known.clear();
        }
        let in_racks = self.nodes.values().filter_map(|node| Some((node, node.labels.get(RACK)?)));
        let matching = in_racks.filter(|(node, _)| nodes.matches(&node.labels));
        let racks: BTreeSet<_> = matching.map(|(_, rack)| rack.clone()).collect();
        known.insert(nodes.clone(), racks.clone());
        racks
    }

    /// For when a node has come, gone or changed its labels.
    pub fn forget_racks(&self) {
        self.racks.lock().clear();
    }

    /// What the node offers to resource claims, beside its `allocatable`.
    pub fn claimed_amounts(&self, node: &Name) -> Amounts {
        let (devices, gpus) = self.devices.capacity(node);
        let amounts = [(CLAIMED_DEVICES, devices), (CLAIMED_GPUS, gpus)].into_iter();
        amounts.filter(|it| it.1 > 0).map(|(name, count)| (name.into(), count.into())).collect()
    }

    /// Whether an unbound pod should get a node. A pod may be seen before its namespace is.
    pub fn is_schedulable(&self, pod: &Pod) -> bool {
        !pod.is_gated
            && !pod.is_terminating
            && self.namespaces.contains_key(&*pod.template.namespace)
    }

    /// The disruption budgets that the API server would check before it evicted the pod.
    pub fn budgets_of(&self, pod: &Pod) -> Vec<Name> {
        if self.budgets.is_empty() || pod.phase == Phase::Pending || pod.is_terminating {
            return Vec::new();
        }
        let prefix = format!("{}/", pod.template.namespace);
        let own = with_prefix(&self.budgets, &prefix);
        own.filter(|(_, budget)| budget.selects(pod)).map(|(name, _)| name.clone()).collect()
    }

    pub fn pod_group(&self, group: &GroupName) -> Option<&PodGroup> {
        match group.kind {
            GroupKind::Coscheduling => self.pod_groups.get(&group.name),
            GroupKind::Volcano => self.volcano_groups.get(&group.name),
            GroupKind::Kueue => None,
        }
    }

    pub fn pod_group_of(&self, pod: &PodTemplate) -> Option<&PodGroup> {
        self.pod_group(pod.grouping.group.as_ref()?)
    }

    pub fn job_of(&self, pod: &PodTemplate) -> Option<&Job> {
        let uid = &pod.controller.as_ref()?.uid;
        self.jobs.get(&pod.job()?).filter(|job| job.uid == *uid)
    }

    pub fn job_set_of(&self, pod: &PodTemplate) -> Option<&JobSet> {
        self.job_sets.get(&pod.grouping.job_set.as_ref()?.job_set)
    }

    /// The Jobs whose `namespace/name` begins so.
    pub fn jobs_from<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Job> {
        with_prefix(&self.jobs, prefix).map(|(_, job)| job)
    }

    /// Whether the pod's Job or JobSet has yet to be seen, which may make it one of a gang.
    pub fn lacks_workload(&self, pod: &PodTemplate) -> bool {
        pod.job().is_some()
            && (self.job_of(pod).is_none()
                || pod.grouping.job_set.is_some() && self.job_set_of(pod).is_none())
    }
}

fn with_prefix<'a, T>(
    all: &'a BTreeMap<Name, T>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a Name, &'a T)> {
    let from = all.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from.take_while(move |(name, _)| name.starts_with(prefix))
}
