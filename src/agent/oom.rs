//! Whether the kernel killed a process of a task for lack of memory, and whose lack that was.

use signal_hook::consts::SIGKILL;

use super::folder::{Ending, Folder, Job};
use super::procfs;
use super::spool::Spool;
use super::supervisor::SIGNALLED;
use crate::spec::Kind;

const KILLED: Ending = Ending::Exited(SIGNALLED + SIGKILL as u8);

#[derive(Debug)]
pub(super) struct OomWatch {
    /// On the whole machine, which is all that there is to go by without a cgroup.
    kills_before: Option<i64>,
}

impl OomWatch {
    pub fn start(job: &Job) -> Self {
        let matters = job.cgroup.is_none() && job.task.loan_bytes.is_some();
        Self { kills_before: matters.then(procfs::oom_kills).flatten() }
    }

    /// An opportunistic task that failed since it was killed for the machine's sake was evicted.
    pub fn review(&self, ending: Ending, (folder, job): (&Folder, &Job), stderr: &Spool) -> Ending {
        let was_killed = match (&job.cgroup, self.kills_before) {
            (Some(cgroup), _) => cgroup.saw_oom_kill(),
            (None, Some(before)) => ending == KILLED && procfs::oom_kills() > Some(before),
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
        stderr.remark(&format!("out of memory, so the kernel killed a process: {cause}"));
        let has_failed = matches!(ending, Ending::Exited(1..));
        if has_failed && !is_its_own && folder.is_on_loan(job) { Ending::Evicted } else { ending }
    }
}
