//! The status of a Volcano PodGroup. Volcano's scheduler writes it, and operators wait for it.

use super::PodCondition;
use super::conditions::WAITING_FOR_GANG;
use crate::kubernetes::objects::{GroupCondition, GroupStatus};

/// How many of a group's pods are in each state.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodCounts {
    /// Those that have a node and have not finished.
    pub bound: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// `waiting` is the condition of a pod of the group that has no node.
///
/// No group is left `Pending`, for which operators make no pods. Whether it fits is decided when they exist.
pub fn status(min: u32, counts: PodCounts, waiting: Option<&PodCondition>) -> GroupStatus {
    let PodCounts { bound, running, succeeded, failed } = counts;
    let has_started = bound + succeeded + failed >= min.max(1);
    let phase = match (has_started, bound, waiting) {
        (false, ..) => "Inqueue",
        (true, 0, None) => "Completed",
        (true, ..) => "Running",
    };
    let condition = |kind: &str, reason: &str, message: &str| GroupCondition {
        r#type: kind.into(),
        reason: reason.into(),
        message: message.into(),
    };
    let condition = match waiting {
        Some(PodCondition { reason, message }) if bound + succeeded < min.max(1) => {
            let lacks_pods = *reason == WAITING_FOR_GANG;
            let reason = if lacks_pods { "NotEnoughTasks" } else { "NotEnoughResources" };
            Some(condition("Unschedulable", reason, message))
        }
        _ => has_started.then(|| condition("Scheduled", "Scheduled", "its minimum is bound")),
    };
    let conditions = condition.into_iter().collect();
    GroupStatus { phase: phase.into(), running, succeeded, failed, conditions }
}
