//! Updates of the objects that make pods a gang: PodGroups, Jobs and JobSets.

use super::Reconciler;
use crate::kubernetes::objects::{Change, GroupKind, GroupName, Job, JobSet, Name, PodGroup};
use crate::kubernetes::translate::GangKey;

impl Reconciler {
    pub(super) fn apply_pod_groups(&mut self, kind: GroupKind, change: Change<PodGroup>) {
        let store = match kind {
            GroupKind::Volcano => &mut self.cache.volcano_groups,
            _ => &mut self.cache.pod_groups,
        };
        for (name, old) in change.apply(store) {
            let group = GroupName { kind, name };
            let new = self.cache.pod_group(&group);
            if kind == GroupKind::Volcano && old.is_none() {
                self.notices.group_statuses.note_new(&group.name, self.now);
            }
            self.notices.group_statuses.note_change(&group, &self.cache, self.now);
            if old.as_ref().map(|it| &it.terms) != new.map(|it| &it.terms) {
                self.pods.mark_all_dirty(self.group_pods.unbound(&group));
                self.gangs.mark_dirty(GangKey::Group(group));
            }
        }
    }

    pub(super) fn apply_jobs(&mut self, change: Change<Job>) {
        for (name, old) in change.apply(&mut self.cache.jobs) {
            let new = self.cache.jobs.get(&name);
            if let Some(part) = new.or(old.as_ref()).and_then(|job| job.job_set.clone()) {
                self.gangs.mark_dirty(GangKey::JobSet(part.job_set.clone()));
                self.gangs.mark_dirty(GangKey::JobSetPart(part));
            }
            let deadline = new.and_then(|job| job.deadline);
            self.forecasts.note_deadline(&name, deadline.is_some());
            if old.as_ref().map(|it| (&it.uid, &it.terms, it.deadline))
                != new.map(|it| (&it.uid, &it.terms, deadline))
            {
                self.regroup(&name);
            }
            self.gangs.mark_dirty(GangKey::Job(name));
        }
    }

    pub(super) fn apply_job_sets(&mut self, change: Change<JobSet>) {
        for (name, _) in change.apply(&mut self.cache.job_sets) {
            self.regroup(&name);
        }
    }

    /// Puts the pods of a Job or a JobSet in the gang that it now asks for, if any, and has them reconciled.
    fn regroup(&mut self, workload: &Name) {
        for uid in self.pods.of_workload(workload).cloned().collect::<Vec<_>>() {
            self.pods.update(&uid, |pods, state| {
                self.gangs.update_member(state, &self.cache);
                pods.mark_dirty(&uid);
            });
        }
    }
}
