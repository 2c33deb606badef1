//! Divides a gang's pods into the groups of an open gang, each with a minimum and perhaps placeholders.

use std::sync::Arc;

use allotter_actors::model::GangTimeouts;

use super::slices::SliceCache;
use super::totals::{Totals, is_device};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Minimum, PLACEHOLDER_TIMEOUT, PodTemplate, TaskGroups};
use crate::spec::GANG_TASKS_MAX;

/// The group of the pods that belong in no other.
const GENERAL: usize = 0;

/// Pods of further sizes are elastic, which bounds the groups of a gang.
const SIZES_MAX: usize = 16;

#[derive(Debug, Default)]
pub struct Layout {
    pub groups: Vec<Group>,
    /// The group of each member.
    pub positions: Vec<usize>,
    pub timeouts: GangTimeouts,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub min: u32,
    /// What to hold for each missing member. Without it, the gang waits for them to exist.
    pub placeholder: Option<Arc<PodTemplate>>,
}

impl Layout {
    pub fn of_task_groups(definition: &TaskGroups, members: &[&Arc<PodTemplate>]) -> Self {
        // A placeholder has no devices, so members with resource claims start only once they all exist.
        let holds_place = |name: &String| {
            let is_in_group =
                |it: &&Arc<PodTemplate>| it.scheduling.task_group.as_ref() == Some(name);
            !members.iter().all(|it| it.has_device_claims) || !members.iter().any(is_in_group)
        };
        let named = definition.groups.iter().map(|group| Group {
            min: group.min,
            placeholder: holds_place(&group.name).then(|| Arc::clone(&group.template)),
        });
        let position = |member: &&Arc<PodTemplate>| {
            let name = member.scheduling.task_group.as_ref();
            let found = definition.groups.iter().position(|group| Some(&group.name) == name);
            found.map_or(GENERAL, |position| position + 1)
        };
        let start = (!definition.is_hard).then_some(definition.timeout);
        Self {
            groups: [Group::default()].into_iter().chain(named).collect(),
            positions: members.iter().map(position).collect(),
            timeouts: GangTimeouts { placeholders: definition.timeout, start },
        }
    }

    /// The groups are the general one, one for each role, the pods beyond `minResources`, its slices, and then one
    /// for each size of the pods that have come for those. `members` are in the order in which they
    /// count towards the minimum, and pods that have `succeeded` count before them.
    pub fn of_minimum(
        minimum: &Minimum,
        succeeded: &[&PodTemplate],
        members: &[&Arc<PodTemplate>],
        slices: &mut SliceCache,
        cache: &ClusterCache,
    ) -> Self {
        let general = minimum.members - minimum.roles.values().sum::<u32>();
        let mut vacant: Vec<_> =
            [general].into_iter().chain(minimum.roles.values().copied()).collect();
        let mut left = Totals::new(&minimum.resources);
        let mut fill = |vacant: &mut [u32], pod: &PodTemplate| {
            let role =
                minimum.roles.keys().position(|role| pod.grouping.role.as_ref() == Some(role));
            let position =
                role.map(|it| it + 1).into_iter().chain([GENERAL]).find(|&it| vacant[it] > 0)?;
            vacant[position] -= 1;
            left.take(&pod.request, 1);
            Some(position)
        };
        let beyond: Vec<_> =
            succeeded.iter().filter(|pod| fill(&mut vacant, pod).is_none()).collect();
        let groups = vacant.iter().map(|&min| Group { min, placeholder: None }).collect();
        let filled: Vec<_> = members.iter().map(|pod| fill(&mut vacant, pod)).collect();
        let mut layout = Self {
            groups,
            positions: filled.iter().map(|position| position.unwrap_or(GENERAL)).collect(),
            timeouts: GangTimeouts { placeholders: PLACEHOLDER_TIMEOUT, start: None },
        };
        for pod in beyond {
            left.take(&pod.request, 1);
        }
        // While pods of `minMember` are missing, what is left may be theirs.
        if !left.is_used_up() && vacant.iter().all(|&count| count == 0) && !members.is_empty() {
            let further: Vec<_> =
                (0..members.len()).filter(|&member| filled[member].is_none()).collect();
            layout.add_rest(left, members, &further, slices, cache);
        }
        layout
    }

    /// Adds what `minResources` has beyond the pods of `minMember`. The `further` members take it as far as
    /// it goes. The missing ones are taken to be like the last of those, as a Spark app's executors are.
    fn add_rest(
        &mut self,
        mut left: Totals,
        members: &[&Arc<PodTemplate>],
        further: &[usize],
        slices: &mut SliceCache,
        cache: &ClusterCache,
    ) {
        // In the general group, a pod beyond the minimum would make the first pod look elastic.
        for &member in further {
            self.positions[member] = self.groups.len();
        }
        self.groups.push(Group::default());
        let whole = left.clone();
        let devices: Vec<_> =
            whole.left().map(|(name, _)| name).filter(|it| is_device(it)).collect();
        let mut sized = Vec::new();
        let (mut sizes, mut last, mut is_complete) =
            (Vec::<(&Arc<PodTemplate>, u32)>::new(), None, false);
        for &member in further {
            let pod = members[member];
            let size = sizes.iter().position(|(other, _)| other.request == pod.request);
            let fitting = left.fitting(&pod.request);
            is_complete |= fitting == Some(0);
            if fitting.is_none_or(|count| count == 0) || size.is_none() && sizes.len() == SIZES_MAX
            {
                continue;
            }
            let size = size.unwrap_or_else(|| {
                sizes.push((pod, 0));
                sizes.len() - 1
            });
            sizes[size].1 += 1;
            left.take(&pod.request, 1);
            sized.push((member, size));
            last = Some(size);
        }
        let mut by_size: Vec<_> =
            sizes.iter().map(|&(_, min)| Group { min, placeholder: None }).collect();
        let has_devices = |pod: &PodTemplate| {
            let is_asked = |name: &String| pod.request.iter().any(|(own, _)| own == name);
            left.left().all(|(name, _)| !is_device(name) || is_asked(name))
        };
        if is_complete {
            left = Totals::default();
        } else if let Some(size) = last.filter(|&size| has_devices(sizes[size].0)) {
            let (pod, _) = sizes[size];
            let missing = left.fitting(&pod.request).unwrap_or(0).min(GANG_TASKS_MAX as i64) as u32;
            by_size[size].min += missing;
            by_size[size].placeholder = (missing > 0).then(|| Arc::clone(pod));
            left = Totals::default();
        }
        self.groups.extend(slices.groups(&left, &devices, members[0], cache));
        for (member, size) in sized {
            self.positions[member] = self.groups.len() + size;
        }
        self.groups.extend(by_size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::objects::{Amounts, Node};

    const GPU: &str = "nvidia.com/gpu";

    fn amounts(cores: i64, gpus: i64) -> Amounts {
        let all = [("cpu".into(), cores * 1000), (GPU.into(), gpus)];
        all.into_iter().filter(|&(_, amount)| amount > 0).collect()
    }

    fn pod(cores: i64, gpus: i64) -> Arc<PodTemplate> {
        Arc::new(PodTemplate { request: amounts(cores, gpus), ..PodTemplate::default() })
    }

    fn with_role(role: &str) -> Arc<PodTemplate> {
        let mut pod = PodTemplate::default();
        pod.grouping.role = Some(role.into());
        Arc::new(pod)
    }

    fn lay_out(
        minimum: &Minimum,
        succeeded: &[&PodTemplate],
        pods: &[&Arc<PodTemplate>],
    ) -> Layout {
        let mut cache = ClusterCache::default();
        let allocatable = [amounts(64, 8), vec![("pods".into(), 110)]].concat();
        cache.nodes.insert("n".into(), Node { allocatable, ..Node::default() });
        Layout::of_minimum(minimum, succeeded, pods, &mut SliceCache::default(), &cache)
    }

    /// The groups that have a minimum, each with what its placeholders ask for.
    fn groups(layout: &Layout) -> Vec<(u32, Option<Amounts>)> {
        let request = |group: &Group| group.placeholder.as_ref().map(|it| it.request.clone());
        layout.groups.iter().filter(|it| it.min > 0).map(|it| (it.min, request(it))).collect()
    }

    #[test]
    fn the_rest_of_min_resources_is_sliced_until_a_pod_shows_its_size() {
        let minimum = Minimum { resources: amounts(13, 0), ..Minimum::of(1) };
        let (driver, executor) = (pod(1, 0), pod(4, 0));
        let alone = lay_out(&minimum, &[], &[&driver]);
        assert_eq!(groups(&alone), [(1, None), (12, Some(amounts(1, 0)))]);
        for count in 1..3 {
            let pods = [vec![&driver], vec![&executor; count]].concat();
            assert_eq!(
                groups(&lay_out(&minimum, &[], &pods)),
                [(1, None), (3, Some(amounts(4, 0)))]
            );
        }
        let more = lay_out(&minimum, &[], &[vec![&driver], vec![&executor; 4]].concat());
        assert_eq!(groups(&more), [(1, None), (3, None)]);
        assert_eq!(more.positions, [GENERAL, 3, 3, 3, 1], "the fourth executor is elastic");
    }

    #[test]
    fn a_pod_without_the_devices_that_are_left_is_no_model_for_the_rest() {
        let minimum = Minimum { resources: amounts(11, 4), ..Minimum::of(1) };
        let layout = lay_out(&minimum, &[], &[&pod(1, 0), &pod(2, 0)]);
        let slice = vec![(GPU.into(), 1), ("cpu".into(), 2000)];
        assert_eq!(groups(&layout), [(1, None), (4, Some(slice)), (1, None)]);
    }

    #[test]
    fn nothing_is_held_for_pods_that_have_succeeded_or_that_min_member_waits_for() {
        let minimum = Minimum { resources: amounts(4, 0), ..Minimum::of(4) };
        let one = pod(1, 0);
        assert_eq!(groups(&lay_out(&minimum, &[&one, &one, &one], &[&one])), [(1, None)]);
        assert_eq!(groups(&lay_out(&minimum, &[], &[&one])), [(4, None)]);
    }

    #[test]
    fn pods_beyond_the_minimum_of_their_role_make_up_the_general_one() {
        let roles = [("master".into(), 1), ("worker".into(), 1)].into();
        let worker = with_role("worker");
        let layout = lay_out(&Minimum { roles, ..Minimum::of(3) }, &[], &[&worker; 3]);
        assert_eq!(groups(&layout), vec![(1, None); 3]);
        assert_eq!(layout.positions, [2, GENERAL, GENERAL], "no worker stands for the master");
    }
}
