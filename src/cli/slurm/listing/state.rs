//! Slurm's states of a job, and its reasons for waiting.

use std::str::FromStr;

use crate::spec::wording::quoted;
use crate::wire::{BlockerKind, BlockerSummary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Running,
    /// Only `squeue` and `scontrol` show it.
    Completing,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    Preempted,
    OutOfMemory,
    /// One of Slurm's that filters may name, and that no job here ever has.
    Unused,
}

const NAMES: [(State, &str, &str); 24] = [
    (State::Pending, "PENDING", "PD"),
    (State::Running, "RUNNING", "R"),
    (State::Completing, "COMPLETING", "CG"),
    (State::Completed, "COMPLETED", "CD"),
    (State::Cancelled, "CANCELLED", "CA"),
    (State::Failed, "FAILED", "F"),
    (State::Timeout, "TIMEOUT", "TO"),
    (State::NodeFail, "NODE_FAIL", "NF"),
    (State::Preempted, "PREEMPTED", "PR"),
    (State::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
    (State::Unused, "SUSPENDED", "S"),
    (State::Unused, "BOOT_FAIL", "BF"),
    (State::Unused, "DEADLINE", "DL"),
    (State::Unused, "CONFIGURING", "CF"),
    (State::Unused, "RESIZING", "RS"),
    (State::Unused, "RESV_DEL_HOLD", "RD"),
    (State::Unused, "REQUEUED", "RQ"),
    (State::Unused, "REQUEUE_FED", "RF"),
    (State::Unused, "REQUEUE_HOLD", "RH"),
    (State::Unused, "REVOKED", "RV"),
    (State::Unused, "SIGNALING", "SI"),
    (State::Unused, "SPECIAL_EXIT", "SE"),
    (State::Unused, "STAGE_OUT", "SO"),
    (State::Unused, "STOPPED", "ST"),
];

impl State {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn code(self) -> &'static str {
        NAMES[self as usize].2
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Completing | Self::Unused)
    }
}

impl FromStr for State {
    type Err = miette::Report;

    fn from_str(text: &str) -> miette::Result<Self> {
        let is_named = |(_, name, code): &&(Self, &str, &str)| {
            name.eq_ignore_ascii_case(text) || code.eq_ignore_ascii_case(text)
        };
        NAMES.iter().find(is_named).map(|&(state, ..)| state).ok_or_else(|| {
            let used = NAMES.iter().filter(|(state, ..)| *state != Self::Unused);
            let help = used.map(|(_, name, _)| *name).collect::<Vec<_>>().join(",");
            let help = format!("Valid job states include: {help}");
            miette::miette!(help = help, "Invalid job state specified: {}", quoted(text))
        })
    }
}

/// A queue's limits have the names of an association's, and its limits on one user those of a QOS's.
pub(super) fn reason(blocker: &BlockerSummary) -> &'static str {
    use BlockerKind::*;
    match (blocker.kind, blocker.resource.as_deref(), blocker.per_user) {
        (Suspended, ..) => "JobHeldUser",
        (Dependency, ..) => "Dependency",
        (MaxRunning, ..) => "JobArrayTaskLimit",
        (RetryDelay | StartAfter, ..) => "BeginTime",
        (Regrouping, ..) => "Cleaning",
        (MaxApps, _, true) | (Max, Some("slots"), true) => "QOSMaxJobsPerUserLimit",
        (MaxApps, _, false) | (Max, Some("slots"), false) => "AssocGrpJobsLimit",
        (Max, Some("cpu"), true) => "QOSMaxCpuPerUserLimit",
        (Max, Some("cpu"), false) => "AssocGrpCpuLimit",
        (Max, Some("memory"), true) => "QOSMaxMemoryPerUser",
        (Max, Some("memory"), false) => "AssocGrpMemLimit",
        (Max, _, true) => "QOSMaxGRESPerUser",
        (Max, _, false) => "AssocGrpGRES",
        (Budget, Some("cpu"), _) => "AssocGrpCPUMinutesLimit",
        (Budget, Some("memory"), _) => "AssocGrpMemMinutes",
        (Budget, ..) => "AssocGrpGRESMinutes",
        (QuotaHeld | BehindGang, ..) => "Priority",
        (NoRoom, ..) if blocker.behind => "Priority",
        (NoRoom | HoldsOut | Reclaiming | TooFewMembers, ..) => "Resources",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_is_read_from_its_own_names() {
        for (state, name, code) in NAMES.into_iter().filter(|(state, ..)| *state != State::Unused) {
            assert_eq!((state.name(), state.code()), (name, code));
            assert_eq!(code.to_lowercase().parse::<State>().unwrap(), state);
        }
    }
}
