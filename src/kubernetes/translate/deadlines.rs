//! By when a pod has been stopped for its own `activeDeadlineSeconds`, or for its Job's.

use std::time::Duration;

use allotter_actors::model::{ExternalLimit, Time};

use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Pod;

/// A pending pod's deadline is rounded up to a multiple of this, so that the pods of Jobs that are made
/// together are identical to the scheduler.
const PENDING_STEP_SECONDS: u64 = 60;

pub fn while_pending(pod: &Pod, cache: &ClusterCache) -> Option<ExternalLimit> {
    let limit = limit(pod, cache)?;
    let seconds = limit.deadline.since(Time::ZERO).as_secs().next_multiple_of(PENDING_STEP_SECONDS);
    Some(ExternalLimit { deadline: Time::ZERO + Duration::from_secs(seconds), ..limit })
}

/// For a bound pod. Until the kubelet reports a start, the bind stands for it.
pub fn expected_end(pod: &Pod, cache: &ClusterCache) -> Option<Time> {
    pod.node.as_ref()?;
    Some(limit(pod, cache)?.end(pod.started.unwrap_or(pod.since)))
}

/// A Job has started before its pods do, so its length bounds theirs too.
fn limit(pod: &Pod, cache: &ClusterCache) -> Option<ExternalLimit> {
    let of_job = cache.job_of(&pod.template).and_then(|job| job.deadline);
    let length = pod.active_deadline.into_iter().chain(of_job.map(|job| job.length)).min()?;
    let deadline = of_job.and_then(|job| Some(job.since? + job.length)).unwrap_or(Time::NEVER);
    let grace = pod.termination_grace;
    Some(ExternalLimit { length: length.saturating_add(grace), deadline: deadline + grace })
}
