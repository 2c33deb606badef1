//! Whether the kernel killed a process of a task for lack of memory, and whose lack that was.

use signal_hook::consts::SIGKILL;

use super::cgroup::Cgroup;
use super::folder::{RunFolder, RunOutcome, RunSpec};
use super::proc_stats;
use super::spool::Spools;
use super::supervisor::SIGNALLED;
use super::tree::MARK_VARIABLE;
use crate::spec::{IncidentName, Kind};

const KILLED: u8 = SIGNALLED + SIGKILL as u8;

/// For a process of a task: whether the kernel has killed another for lack of memory.
pub fn has_own_task_run_out_of_memory() -> bool {
    let mark = std::env::var(MARK_VARIABLE).unwrap_or_default();
    Cgroup::own().is_ok_and(|own| own.is_that_of(&mark) && own.saw_oom_kill())
}

#[derive(Debug)]
pub(super) struct OomWatch {
    /// The machine's count of OOM kills at the start. Without a cgroup there is no other evidence.
    kills_before: Option<i64>,
}

impl OomWatch {
    pub fn start(job: &RunSpec) -> Self {
        let matters = job.cgroup.is_none() && job.task.loan_bytes.is_some();
        Self { kills_before: matters.then(proc_stats::oom_kills).flatten() }
    }

    /// A task that lost any process in this way has failed, whatever its main process says. If it is
    /// opportunistic and was killed for the machine's sake, it was evicted.
    pub fn review(
        &self,
        ending: RunOutcome,
        folder: &RunFolder,
        job: &RunSpec,
        spools: &Spools,
    ) -> RunOutcome {
        let was_killed = match (&job.cgroup, self.kills_before) {
            (Some(cgroup), _) => cgroup.saw_oom_kill(),
            (None, Some(before)) => {
                ending == RunOutcome::Exited(KILLED) && proc_stats::oom_kills() > Some(before)
            }
            (None, None) => false,
        };
        if !was_killed {
            return ending;
        }
        let asked = job.task.memory_bytes;
        let is_its_own = job.cgroup.as_ref().is_some_and(|cgroup| cgroup.has_met_limit(asked));
        let cause = match asked {
            0 => "the task asked for none, so none was set aside for it".into(),
            _ if is_its_own => {
                format!("the task may use the {} that it asked for", Kind::Bytes.show(asked))
            }
            _ => "the machine had none left".into(),
        };
        spools.remark(&format!("out of memory, so the kernel killed a process: {cause}"));
        match ending {
            RunOutcome::Exited(_) if !is_its_own && folder.is_on_loan(job) => RunOutcome::Evicted,
            RunOutcome::Exited(0) => RunOutcome::Incident(IncidentName::OutOfMemory, Some(KILLED)),
            RunOutcome::Exited(code) => RunOutcome::Incident(IncidentName::OutOfMemory, Some(code)),
            _ => ending,
        }
    }
}
