//! All the pods that name each PodGroup or group of Kueue's, with those that have finished and
//! other schedulers'. The group's status counts them, and so does its minimum.

use std::collections::HashMap;
use std::sync::Arc;

use crate::kubernetes::objects::{GroupKind, GroupName, Name, Phase, Pod, PodTemplate};
use crate::kubernetes::translate::group_status::PodCounts;

#[derive(Debug, Default)]
pub struct GroupPods {
    by_group: HashMap<GroupName, HashMap<Name, GroupPod>>,
    groups: HashMap<Name, GroupName>,
}

#[derive(Debug, PartialEq)]
struct GroupPod {
    template: Arc<PodTemplate>,
    phase: Phase,
    is_bound: bool,
}

impl GroupPods {
    pub fn uids(&self) -> impl Iterator<Item = &Name> {
        self.groups.keys()
    }

    /// Takes a pod as it now is, or `None` if it has gone. Returns the groups that it was or is in.
    pub fn update(&mut self, uid: &Name, pod: Option<&Pod>) -> Vec<GroupName> {
        let mut touched = Vec::new();
        if let Some(old) = self.groups.remove(uid) {
            let pods = self.by_group.get_mut(&old).expect("a group is known while it has pods");
            pods.remove(uid);
            if pods.is_empty() {
                self.by_group.remove(&old);
            }
            touched.push(old);
        }
        if let Some((pod, group)) =
            pod.and_then(|it| Some((it, it.template.grouping.group.as_ref()?)))
        {
            let (template, phase) = (Arc::clone(&pod.template), pod.phase);
            let entry = GroupPod { template, phase, is_bound: pod.node.is_some() };
            self.by_group.entry(group.clone()).or_default().insert(uid.clone(), entry);
            self.groups.insert(uid.clone(), group.clone());
            touched.push(group.clone());
        }
        touched
    }

    /// The pods that have done their part of the minimum of a gang with this member.
    ///
    /// Several workloads may use one coscheduling PodGroup in turn, so there only the member's own counts.
    pub fn succeeded(&self, group: &GroupName, member: &PodTemplate) -> Vec<&PodTemplate> {
        let counts = |pod: &&GroupPod| {
            let is_own =
                member.controller.is_some() && member.controller == pod.template.controller;
            pod.phase == Phase::Succeeded && (is_own || group.kind != GroupKind::Coscheduling)
        };
        self.of(group).filter(counts).map(|pod| &*pod.template).collect()
    }

    /// Whether any of its pods is Allotter's. `None` if it has no pods.
    pub fn is_ours(&self, group: &GroupName) -> Option<bool> {
        Some(self.by_group.get(group)?.values().any(|pod| pod.template.is_ours))
    }

    /// The uids of its pods that wait for a node.
    pub fn unbound(&self, group: &GroupName) -> impl Iterator<Item = &Name> {
        let pods = self.by_group.get(group).into_iter().flatten();
        pods.filter(|(_, pod)| !pod.is_bound).map(|(uid, _)| uid)
    }

    pub fn counts(&self, group: &GroupName) -> PodCounts {
        let mut counts = PodCounts::default();
        for pod in self.of(group) {
            counts.bound += u32::from(pod.is_bound && !pod.phase.is_final());
            counts.running += u32::from(pod.phase == Phase::Running);
            counts.succeeded += u32::from(pod.phase == Phase::Succeeded);
            counts.failed += u32::from(pod.phase == Phase::Failed);
        }
        counts
    }

    fn of(&self, group: &GroupName) -> impl Iterator<Item = &GroupPod> + use<'_> {
        self.by_group.get(group).into_iter().flat_map(HashMap::values)
    }
}
