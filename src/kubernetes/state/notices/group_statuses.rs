//! Keeps the status of Volcano's PodGroups true.
//!
//! A PodGroup names no scheduler, and operators make its pods only once it is admitted. So where Volcano may
//! run too, a group with no pods is admitted only if Volcano has had time to judge it, and has not.

use std::time::Duration;

use allotter_actors::model::Time;

use super::Notice;
use super::pacer::Pacer;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{GroupKind, GroupName, Name};
use crate::kubernetes::options::Options;
use crate::kubernetes::state::group_pods::GroupPods;
use crate::kubernetes::state::pods::Pods;
use crate::kubernetes::translate::group_status;

/// Volcano judges every group once a second.
const WAIT_FOR_VOLCANO: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct GroupStatuses {
    /// Whether Allotter answers to Volcano's name, which then cannot be running.
    replaces_volcano: bool,
    pub(super) pacer: Pacer,
}

impl GroupStatuses {
    pub(super) fn new(options: &Options) -> Self {
        let replaces_volcano = options.scheduler_names.iter().any(|name| name == "volcano");
        Self { replaces_volcano, pacer: Pacer::default() }
    }

    pub fn note_new(&mut self, group: &Name, now: Time) {
        self.pacer.mark(group, if self.replaces_volcano { now } else { now + WAIT_FOR_VOLCANO });
    }

    /// The group's object, or one of its pods, has changed.
    pub fn note_change(&mut self, group: &GroupName, cache: &ClusterCache, now: Time) {
        if group.kind == GroupKind::Volcano && cache.volcano_groups.contains_key(&group.name) {
            self.pacer.mark(&group.name, now);
        }
    }

    pub(super) fn next(
        &mut self,
        cache: &ClusterCache,
        pods: &Pods,
        group_pods: &GroupPods,
        now: Time,
    ) -> Option<Notice> {
        self.pacer.next(now, |name| {
            let object = cache.volcano_groups.get(name)?;
            let group = GroupName { kind: GroupKind::Volcano, name: name.clone() };
            let awaits_admission = matches!(&*object.status.phase, "" | "Pending")
                && (self.replaces_volcano || object.status.conditions.is_empty());
            // The counts of a group whose last pod has gone are Allotter's to clear only if no Volcano runs.
            let has_lost_its_pods = self.replaces_volcano && object.status.phase == "Running";
            if !group_pods.is_ours(&group).unwrap_or(awaits_admission || has_lost_its_pods) {
                return None;
            }
            let unbound = group_pods.unbound(&group).filter_map(|uid| pods.get(uid));
            let waiting = unbound.filter(|state| state.desired_status.is_some());
            let first = waiting.min_by_key(|state| &state.pod.name);
            let condition = first.and_then(|it| it.desired_status.as_ref()).map(|it| &it.condition);
            let min = object.terms.minimum.as_ref().map_or(0, |minimum| minimum.members);
            let status = group_status::status(min, group_pods.counts(&group), condition);
            let uid = object.uid.clone();
            (status != object.status).then(|| Notice::GroupStatus {
                group: name.clone(),
                uid,
                status,
            })
        })
    }
}
