//! One run in its supervisor, from the start of the task until its end is on disk. The working
//! directory is the run's folder.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant};

use super::events::Events;
use super::signals::Signals;
use super::task::{Interruption, Task};
use super::{UNKNOWN, shutdown, stdin};
use crate::agent::final_usage::{FinalUsage, Reaped};
use crate::agent::folder::{Pipes, RunFolder, RunOutcome, RunSpec};
use crate::agent::launch::{self, CANNOT_START, Launched, StartFault};
use crate::agent::lease::Lease;
use crate::agent::oom::OomWatch;
use crate::agent::spool::{DISK_RETRY_PAUSE, Spools, is_disk_full};
use crate::agent::stdin::INPUT_SOCKET;
use crate::agent::stdio::SupervisorEnds;
use crate::agent::{tree, weights};
use crate::spec::IncidentName;

/// How long to wait for the end of the output once the tree has gone. Only a process outside it
/// that was handed the pipe, such as an SSH master, or a full disk makes this run out.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);

/// What the supervisor may do after a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Afterwards {
    TakeAnother,
    Exit,
}

pub(super) fn supervise(pipes: Pipes, signals: &Signals) -> io::Result<(RunOutcome, Afterwards)> {
    let folder = RunFolder(".".into());
    let job = folder.job()?;
    let spools = Spools::new(&folder, &job.task, pipes.notify_writer);
    let ending = match start(&folder, &job, &spools, signals, pipes.control_pipe) {
        Ok(Some(started)) => return Ok(see_through(started, &folder, &job, &spools, signals)),
        Ok(None) => RunOutcome::Lost,
        Err(error) => {
            let reason = format!("cannot supervise the task: {error}");
            spools.remark(&reason);
            folder.note_reason(&reason);
            match error.kind() {
                // The kernel refuses the task's own limits, as it would on any node.
                ErrorKind::InvalidInput => RunOutcome::Exited(CANNOT_START),
                _ => RunOutcome::Incident(IncidentName::NodeFault, Some(CANNOT_START)),
            }
        }
    };
    Ok((note_unstarted(ending, &folder, &job), Afterwards::Exit))
}

struct Started<'a> {
    task: Task<'a>,
    at: Instant,
    /// The CPU time of this supervisor's earlier tasks.
    cpu_before: Duration,
    oom: OomWatch,
    faults: io::PipeReader,
    /// Kept open until the task has gone.
    terminal: Option<OwnedFd>,
}

/// `None` if the lease has lapsed already.
fn start<'a>(
    folder: &'a RunFolder,
    job: &'a RunSpec,
    spools: &'a Spools,
    signals: &'a Signals,
    control_pipe: File,
) -> io::Result<Option<Started<'a>>> {
    if job.lease.is_some_and(Lease::has_lapsed) {
        return Ok(None);
    }
    let (at, oom, cpu_before) = (Instant::now(), OomWatch::start(job), Reaped::so_far().cpu_time);
    folder.note_start(&job.instance, cpu_before)?;
    if let Some(cgroup) = &job.cgroup {
        cgroup.create(job.task.millicores, job.task.memory_bytes)?;
    }
    let is_weighed = job.task.loan_bytes.is_none() || weights::try_weigh_task(job, true);
    let listener = job.task.stdin.then(|| UnixListener::bind(INPUT_SOCKET)).transpose()?;
    let Launched { main, ends, faults } = launch::start(folder, job, || signals.release())?;
    let SupervisorEnds { input, output, terminal } = ends;
    if let Some((listener, input)) = listener.zip(input)
        && let Err(error) = stdin::start(listener, input, spools)
    {
        // It would take the end of its pipe for that of its input.
        tree::kill();
        return Err(error);
    }
    if !is_weighed {
        // Further tries take a thread, which the fork would not have allowed.
        weights::weigh_task(job, true);
    }
    let events = Events::new(signals, control_pipe, output, spools);
    let task = Task::new(folder, job, main, events, spools);
    Ok(Some(Started { task, at, cpu_before, oom, faults, terminal }))
}

fn note_unstarted(ending: RunOutcome, folder: &RunFolder, job: &RunSpec) -> RunOutcome {
    if let Some(cgroup) = &job.cgroup {
        cgroup.remove();
    }
    // Waiting for disk space would keep the task from another node. The agent sees the exit.
    let _ = folder.note_end(ending, None);
    ending
}

/// Returns once the task's last process has gone, and its output and its end are on disk.
fn see_through(
    started: Started,
    folder: &RunFolder,
    job: &RunSpec,
    spools: &Spools,
    signals: &Signals,
) -> (RunOutcome, Afterwards) {
    let Started { mut task, at, cpu_before, oom, faults, terminal } = started;
    let mut interruption = task.await_end();
    let (lifetime, code) = (at.elapsed(), task.code().unwrap_or(UNKNOWN));
    let fault = task.code().and_then(|_| StartFault::read(faults));
    let ended_by_itself = interruption.is_none() && fault.is_none();
    if ended_by_itself && task.is_signalled_within(shutdown::signal_wait(lifetime, code)) {
        interruption = Some(Interruption::Shutdown);
    }
    task.stop();
    drop(terminal);
    let final_usage = FinalUsage::measure(at.elapsed(), cpu_before, job.cgroup.as_ref());
    let final_usage = FinalUsage { signal: task.fatal_signal(), ..final_usage };
    // After the final usage is measured, which would count the process that this starts.
    if ended_by_itself
        && interruption.is_none()
        && (shutdown::has_begun(lifetime, code, signals)
            || task.is_signalled_within(Duration::ZERO))
    {
        interruption = Some(Interruption::Shutdown);
    }
    let is_copied = await_output(&mut task, spools);

    let stopped = |ending, cause: &str| {
        spools.remark(&format!("stopped, since {cause}"));
        ending
    };
    let ending = match (fault, interruption) {
        (Some(StartFault { incident, reason }), _) => {
            folder.note_reason(&reason);
            RunOutcome::Incident(incident, task.code())
        }
        (_, None | Some(Interruption::Ordered)) => {
            RunOutcome::Exited(task.code().unwrap_or(UNKNOWN))
        }
        (_, Some(Interruption::Evicted)) => {
            stopped(RunOutcome::Evicted, "it is opportunistic and its node is short of memory")
        }
        (_, Some(Interruption::Shutdown)) => stopped(
            RunOutcome::Incident(IncidentName::Shutdown, None),
            "its machine is shutting down, or its supervisor was told to exit",
        ),
        (_, Some(Interruption::Revoked)) => {
            stopped(RunOutcome::Lost, "the server no longer has it on this node")
        }
    };
    let ending = oom.review(ending, folder, job, spools);
    if let Some(cgroup) = &job.cgroup {
        cgroup.remove();
    }
    spools.note_lost_output(folder);
    let is_noted = loop {
        match folder.note_end(ending, Some(final_usage)) {
            Err(error) if is_disk_full(&error) && !task.is_told_to_stop() => {
                thread::sleep(DISK_RETRY_PAUSE);
            }
            noted => break noted.is_ok(),
        }
    };
    // If the end is not on disk, an agent that is still the parent takes it from the exit code.
    if !is_noted || !is_copied || task.is_asked_to_exit() {
        return (ending, Afterwards::Exit);
    }
    task.finish();
    (ending, Afterwards::TakeAnother)
}

/// Sits out a full disk, unless somebody waits for the task's resources. Says whether the output
/// came to its end.
fn await_output(task: &mut Task, spools: &Spools) -> bool {
    spools.end_back_pressure();
    let mut since = Instant::now();
    while !task.is_output_copied_within(DISK_RETRY_PAUSE) {
        if since.elapsed() < LAST_OUTPUT_WAIT {
            continue;
        }
        if !spools.has_met_full_disk() {
            return false;
        }
        if task.is_told_to_stop() {
            spools.stop_waiting_for_disk();
        }
        since = Instant::now();
    }
    true
}
