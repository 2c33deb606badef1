//! Whether a task runs again after an attempt that did not finish.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Cause, Incident, TaskOutcome};
use crate::model::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// Further runs of a task that fails.
    pub retries: u32,
    /// The pause before each of them.
    pub delay: Duration,
    /// If false, an attempt that is evicted or loses its node has failed.
    pub rerun: bool,
    /// A task that has lost this many nodes has failed, whatever retries it has left. Pods have no
    /// limit, and nor have apps that were stored before there was one.
    pub crash_limit: Option<u32>,
}

impl RetryPolicy {
    pub const DEFAULT_DELAY: Duration = Duration::from_secs(10);

    /// Whether a task has failed for good once its attempts have ended like this.
    pub fn is_used_up(&self, attempts: AttemptCounts) -> bool {
        self.crash_limit.is_some_and(|limit| attempts.crashed >= limit)
            || self.failures(attempts) > self.retries
    }

    fn failures(&self, AttemptCounts { failed, evicted, crashed, .. }: AttemptCounts) -> u32 {
        let interrupted = if self.rerun { 0 } else { evicted.saturating_add(crashed) };
        failed.saturating_add(interrupted)
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries: 0, delay: Self::DEFAULT_DELAY, rerun: true, crash_limit: None }
    }
}

/// Some attempts of one task, counted by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptCounts {
    /// With those that passed the time limit.
    pub failed: u32,
    pub evicted: u32,
    /// They lost their node. One that its node could not start is not among them.
    pub crashed: u32,
    pub requeued: u32,
}

impl AttemptCounts {
    pub fn of(cause: Cause, incident: Option<Incident>) -> Self {
        let never_started = matches!(
            incident,
            Some(Incident::NodeFault | Incident::NoAccount | Incident::NoProgram)
        );
        Self {
            failed: matches!(cause, Cause::Failed | Cause::TimeLimit).into(),
            evicted: (cause == Cause::Evicted).into(),
            crashed: (cause == Cause::NodeLost && !never_started).into(),
            requeued: (cause == Cause::Requeued).into(),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            failed: self.failed.saturating_add(other.failed),
            evicted: self.evicted.saturating_add(other.evicted),
            crashed: self.crashed.saturating_add(other.crashed),
            requeued: self.requeued.saturating_add(other.requeued),
        }
    }
}

/// An app's policy, and what its tasks have used of it.
#[derive(Clone, Debug)]
pub(super) struct Retries {
    policy: RetryPolicy,
    /// For the tasks that may run again, and whose earlier attempts count against the policy.
    earlier: FxHashMap<TaskId, AttemptCounts>,
}

impl Retries {
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, earlier: FxHashMap::default() }
    }

    /// How the task ends with this attempt. `None` if it may run again.
    pub fn outcome(
        &self,
        task: TaskId,
        cause: Cause,
        incident: Option<Incident>,
    ) -> Option<TaskOutcome> {
        match cause {
            Cause::Finished => return Some(TaskOutcome::Finished),
            Cause::Cancelled => return Some(TaskOutcome::Cancelled),
            Cause::Requeued => return None,
            Cause::Failed | Cause::TimeLimit | Cause::Evicted | Cause::NodeLost => {}
        }
        let earlier = self.earlier.get(&task).copied().unwrap_or_default();
        let all = earlier.plus(AttemptCounts::of(cause, incident));
        self.policy.is_used_up(all).then_some(TaskOutcome::Failed)
    }

    /// Whether such an attempt has failed, and was not merely interrupted.
    pub fn is_failure(&self, attempt: AttemptCounts) -> bool {
        self.policy.failures(attempt) > 0
    }

    pub fn delay_after(&self, attempt: AttemptCounts) -> Duration {
        if self.is_failure(attempt) { self.policy.delay } else { Duration::ZERO }
    }

    /// For attempts after which the task waited again.
    pub fn count(&mut self, task: TaskId, attempts: AttemptCounts) {
        if self.is_failure(attempts) || attempts.crashed > 0 && self.policy.crash_limit.is_some() {
            let earlier = self.earlier.entry(task).or_default();
            *earlier = earlier.plus(attempts);
        }
    }

    pub fn forget(&mut self, task: TaskId) {
        if !self.earlier.is_empty() {
            self.earlier.remove(&task);
        }
    }
}
