//! Task groups and PodGroups as the scheduler's open gangs.

use std::sync::Arc;

use allotter_actors::model::{GangGroup, GangRequest, GangTimeouts};

use super::conditions::PodCondition;
use super::tasks::{TaskSpec, Translator};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, Pod, TaskGroups};

#[derive(Clone, Debug, PartialEq)]
pub struct GangSpec {
    groups: Vec<GroupSpec>,
    timeouts: GangTimeouts,
    /// Why a task group has no placeholders, so that the gang waits for all that group's pods.
    pub fault: Option<PodCondition>,
}

#[derive(Clone, Debug, PartialEq)]
struct GroupSpec {
    /// `None` for the last group, which has the pods that name no other.
    name: Option<String>,
    min: u32,
    placeholder: Option<Arc<TaskSpec>>,
}

impl GangSpec {
    pub fn of_pod_group(min: u32) -> Self {
        let groups = vec![GroupSpec { name: None, min, placeholder: None }];
        Self { groups, timeouts: GangTimeouts::default(), fault: None }
    }

    pub fn of_task_groups(
        definition: &TaskGroups,
        translator: &mut Translator,
        cache: &ClusterCache,
    ) -> Self {
        let (mut groups, mut fault) = (Vec::new(), None);
        for group in &definition.groups {
            let placeholder = translator.pending(&group.template, Vec::new(), cache);
            fault = fault.or(placeholder.clone().err());
            let name = Some(group.name.clone());
            groups.push(GroupSpec { name, min: group.min, placeholder: placeholder.ok() });
        }
        groups.push(GroupSpec { name: None, min: 0, placeholder: None });
        let start = (!definition.is_hard).then_some(definition.timeout);
        Self { groups, timeouts: GangTimeouts { placeholders: definition.timeout, start }, fault }
    }

    /// The position of a member's group.
    pub fn group_of(&self, pod: &Pod) -> usize {
        let named = &pod.template.scheduling.task_group;
        self.groups.iter().position(|group| group.name == *named).unwrap_or(self.groups.len() - 1)
    }

    /// Lowers the minimum for a member that runs outside the gang's app.
    pub fn count_outside_member(&mut self, pod: &Pod) {
        let position = self.group_of(pod);
        self.groups[position].min = self.groups[position].min.saturating_sub(1);
    }

    pub fn placeholder_count(&self) -> u32 {
        self.groups.iter().filter(|group| group.placeholder.is_some()).map(|group| group.min).sum()
    }

    pub fn request(&self, app: Name) -> GangRequest {
        let group = |GroupSpec { min, placeholder, .. }: &GroupSpec| GangGroup {
            min: *min,
            placeholder: placeholder.as_ref().map(|spec| spec.tasks(*min)),
        };
        GangRequest {
            app,
            groups: self.groups.iter().map(group).collect(),
            timeouts: self.timeouts,
        }
    }
}
