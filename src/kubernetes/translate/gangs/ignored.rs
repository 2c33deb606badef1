//! What a pod or its workload says of a gang, a topology or a delay that Allotter does not obey.

use super::{GangKey, Totals, topology};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{GANG_ANNOTATION, Minimum, PodTemplate};
use crate::kubernetes::translate::delay;
use crate::spec::wording::quoted;

/// A sentence for each request that is not obeyed. `gang` is the pod's.
pub fn ignored(
    template: &PodTemplate,
    gang: Option<&GangKey>,
    cache: &ClusterCache,
) -> Vec<String> {
    let grouping = &template.grouping;
    let (job, job_set) = (cache.job_of(template), cache.job_set_of(template));
    let pod_group = cache.pod_group_of(template);
    let mut sentences = grouping.ignored.clone();
    sentences.extend(template.task_groups.iter().flatten().flat_map(|it| it.ignored.clone()));
    sentences.extend(job.iter().flat_map(|job| job.terms.ignored.clone()));
    sentences.extend(job_set.iter().flat_map(|set| set.terms.ignored.clone()));
    sentences.extend(pod_group.iter().flat_map(|group| group.terms.ignored.clone()));
    sentences.extend(delay::ignored(template));
    for request in topology::requests(template, cache) {
        if gang.is_none() {
            sentences.extend(
                request.keys.iter().map(|key| format!("{key} has an effect only in a gang")),
            );
        } else if !request.of_gang.is_empty() && topology::is_pinned_by_kueue(template, cache) {
            sentences
                .push("its gang's topology has no effect on it, since Kueue has placed it".into());
        }
    }
    let of_workload = GangKey::of_workload(template, cache);
    if grouping.has_gang_annotation && of_workload.is_none() && job.is_none() {
        sentences.push(format!("{GANG_ANNOTATION} has an effect only on a Job or a JobSet"));
    }
    // Volcano's controller gives any pod a PodGroup with a minimum of 1, which asks for nothing.
    let is_one_pod =
        |minimum: &Minimum| Totals::new(&minimum.resources).is_used_up_by(&template.request);
    let is_trivial = pod_group.is_some_and(|it| {
        it.terms.minimum.as_ref().is_ok_and(|min| min.members <= 1 && is_one_pod(min))
    });
    let of_group = grouping.group.clone().filter(|_| !is_trivial).map(GangKey::Group);
    for other in of_workload.iter().chain(&of_group) {
        if let Some(own) = gang.filter(|&own| own != other) {
            let (other, own) = (quoted(other.own_name()), quoted(own.own_name()));
            sentences.push(format!("its gang {other} has no effect, since it is also in {own}"));
        }
    }
    sentences.sort();
    sentences.dedup();
    sentences
}
