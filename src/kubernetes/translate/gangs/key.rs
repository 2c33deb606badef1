//! Which gang a pod is in, and the minimum that the cluster's objects give that gang.

use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{
    GangSize, GroupKind, GroupName, JobSet, JobSetPart, Minimum, Name, Pod, PodTemplate, qualified,
    unqualified,
};
use crate::kubernetes::translate::conditions::{PodCondition, REJECTED, WAITING_FOR_GANG};
use crate::spec::wording::quoted;

/// Each name is `namespace/name`. Where a pod could have several, the first here counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GangKey {
    /// YuniKorn's task groups, by the app's id.
    TaskGroups(Name),
    JobSet(Name),
    /// The Jobs of one entry of a JobSet whose entries start in turn.
    JobSetPart(JobSetPart),
    Job(Name),
    Group(GroupName),
}

impl GangKey {
    pub fn of(pod: &Pod, cache: &ClusterCache) -> Option<Self> {
        let template = &pod.template;
        if !template.is_ours || pod.is_gated || pod.is_terminating {
            return None;
        }
        if template.task_groups.is_some() || template.scheduling.task_group.is_some() {
            let id = pod.app_id().unwrap_or_default();
            return Some(Self::TaskGroups(qualified(&template.namespace, &id)));
        }
        Self::of_workload(template, cache).or(template.grouping.group.clone().map(Self::Group))
    }

    /// The gang that the pod's JobSet or Job asks for.
    pub fn of_workload(template: &PodTemplate, cache: &ClusterCache) -> Option<Self> {
        if let Some((part, set)) =
            template.grouping.job_set.as_ref().zip(cache.job_set_of(template))
            && set.terms.gang != Ok(None)
        {
            let whole = || Self::JobSet(part.job_set.clone());
            return Some(if set.is_ordered { Self::JobSetPart(part.clone()) } else { whole() });
        }
        let is_gang = match cache.job_of(template) {
            Some(job) => job.terms.gang != Ok(None),
            None => template.grouping.has_gang_annotation,
        };
        is_gang.then(|| template.job()).flatten().map(Self::Job)
    }

    /// The gang's name within its namespace.
    pub fn own_name(&self) -> &str {
        let (Self::TaskGroups(name)
        | Self::JobSet(name)
        | Self::JobSetPart(JobSetPart { job_set: name, .. })
        | Self::Job(name)
        | Self::Group(GroupName { name, .. })) = self;
        unqualified(name).1
    }

    /// The minimum of a gang with this member, or why its pods must wait. `None` for task groups.
    pub fn minimum(
        &self,
        member: &PodTemplate,
        cache: &ClusterCache,
    ) -> Option<Result<Minimum, PodCondition>> {
        let of_set = |name: &Name, only| {
            let set = cache.job_sets.get(name)?;
            Some(for_width(&set.terms.gang, width_left(name, set, only, cache)))
        };
        let (kind, name, found) = match self {
            Self::TaskGroups(_) => return None,
            Self::JobSet(name) => ("JobSet", name, of_set(name, None)),
            Self::JobSetPart(JobSetPart { job_set, replicated_job }) => {
                ("JobSet", job_set, of_set(job_set, Some(replicated_job)))
            }
            Self::Job(name) => {
                let job = cache.jobs.get(name);
                ("Job", name, job.map(|job| for_width(&job.terms.gang, job.width_left)))
            }
            Self::Group(GroupName { kind: GroupKind::Kueue, .. }) => {
                return Some(Ok(Minimum::of(member.grouping.size)));
            }
            Self::Group(group) => {
                ("PodGroup", &group.name, cache.pod_group(group).map(|it| it.terms.minimum.clone()))
            }
        };
        let subject = || format!("the {kind} {}", quoted(name));
        Some(match found {
            Some(Ok(minimum)) => Ok(minimum),
            Some(Err(fault)) => {
                Err(PodCondition::new(REJECTED, format!("{} cannot be used: {fault}", subject())))
            }
            None => Err(PodCondition::new(WAITING_FOR_GANG, subject() + " does not exist")),
        })
    }
}

fn for_width(gang: &Result<Option<GangSize>, String>, width: u32) -> Result<Minimum, String> {
    gang.clone().map(|size| Minimum::of(size.map_or(0, |size| size.of(width))))
}

/// How many pods the JobSet's Jobs run at once now, or those of `only` one of its entries.
fn width_left(name: &str, set: &JobSet, only: Option<&String>, cache: &ClusterCache) -> u32 {
    let mut width = 0_u32;
    for part in set.parts.iter().filter(|part| only.is_none_or(|only| *only == part.name)) {
        let prefix = format!("{name}-{}-", part.name);
        let is_own = |of: &JobSetPart| *of.job_set == *name && of.replicated_job == part.name;
        let made = cache.jobs_from(&prefix).filter(|job| job.job_set.as_ref().is_some_and(is_own));
        let over = made.fold(0_u32, |over, job| over.saturating_add(job.width - job.width_left));
        width = width.saturating_add(part.replicas.saturating_mul(part.width).saturating_sub(over));
    }
    width
}
