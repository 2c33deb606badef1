//! The small process that watches over one task. It outlives its agent, and enforces the lease.
//! Orphans of the task become its children, so it can tell when the whole tree has gone, and it
//! exits only then.
//!
//! It starts in the run's folder. Its stdin is the control pipe, and its stdout the notification
//! pipe.

mod shutdown;
mod task;

use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::task::{Event, Interruption, Task};
use super::final_usage::FinalUsage;
use super::folder::{RunFolder, RunOutcome, RunSpec, SupervisorCommand};
use super::launch::{CANNOT_START, StartFault};
use super::lease::Lease;
use super::oom::OomWatch;
use super::program::{LAUNCH, own_program};
use super::spool::{DISK_RETRY_PAUSE, Spools, is_disk_full};
use super::weights;
use crate::spec::IncidentName;

/// How long to wait for the end of the output once the tree has gone. Only a process outside it
/// that was handed the pipe, such as an SSH master, or a full disk makes this run out.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);

/// The time between SIGTERM and SIGKILL when memory is short. A longer wait would leave the kill to
/// the kernel.
pub(super) const EVICTION_GRACE: Duration = Duration::from_millis(300);

pub(super) const SIGNALLED: u8 = 128;
const UNKNOWN: u8 = 255;

pub(super) fn supervise() -> ExitCode {
    let folder = RunFolder(".".into());
    let Ok(job) = folder.job() else { return CANNOT_START.into() };
    let spools = Spools::new(&folder, &job.task);
    let ending = match start(&folder, &job, &spools) {
        Ok(Some(started)) => see_through(started, &folder, &job, &spools),
        Ok(None) => note_unstarted(RunOutcome::Lost, &folder, &job),
        Err(error) => {
            let reason = format!("cannot supervise the task: {error}");
            spools.remark(&reason);
            folder.note_reason(&reason);
            let ending = match error.kind() {
                // The kernel refuses the task's own limits, as it would on any node.
                ErrorKind::InvalidInput => RunOutcome::Exited(CANNOT_START),
                _ => RunOutcome::Incident(IncidentName::NodeFault, Some(CANNOT_START)),
            };
            note_unstarted(ending, &folder, &job)
        }
    };
    ending.exit_code().unwrap_or(UNKNOWN).into()
}

struct Started<'a> {
    task: Task<'a>,
    at: Instant,
    oom: OomWatch,
    /// Disconnects when all of the task's output has been written.
    copied: mpsc::Receiver<()>,
    /// Has what the launch step says, if that could not become the command.
    faults: io::PipeReader,
}

/// `None` if the lease has lapsed already.
fn start<'a>(
    folder: &'a RunFolder,
    job: &'a RunSpec,
    spools: &'a Spools,
) -> io::Result<Option<Started<'a>>> {
    // Out of reach of the agent's terminal and its Ctrl-C.
    nix::unistd::setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let events = listen(spools.clone())?;
    if job.lease.is_some_and(Lease::has_lapsed) {
        return Ok(None);
    }
    let (at, oom) = (Instant::now(), OomWatch::start(job));
    folder.note_start(&job.instance)?;
    if let Some(cgroup) = &job.cgroup {
        cgroup.create(job.task.millicores, job.task.memory_bytes)?;
    }
    if job.task.loan_bytes.is_some() {
        weights::weigh_task(job, true);
    }
    let (copying, copied) = mpsc::channel();
    let [stdout, stderr] = spools.pipes(&copying)?;
    let (faults, fault_writer) = io::pipe()?;
    let main = own_program(LAUNCH)
        .stdin(fault_writer)
        .stdout(stdout)
        .stderr(stderr)
        // In a group of its own, its `kill 0` does not reach the supervisor.
        .process_group(0)
        .spawn()?;
    Ok(Some(Started {
        task: Task::new(folder, job, main, events, spools),
        at,
        oom,
        copied,
        faults,
    }))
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
fn see_through(started: Started, folder: &RunFolder, job: &RunSpec, spools: &Spools) -> RunOutcome {
    let Started { mut task, at, oom, copied, faults } = started;
    let mut interruption = task.await_end();
    let (lifetime, code) = (at.elapsed(), task.code().unwrap_or(UNKNOWN));
    let fault = task.code().and_then(|_| StartFault::read(faults));
    let ended_by_itself = interruption.is_none() && fault.is_none();
    if ended_by_itself && task.is_signalled_within(shutdown::signal_wait(lifetime, code)) {
        interruption = Some(Interruption::Shutdown);
    }
    task.stop();
    let final_usage = FinalUsage::measure(at.elapsed(), job.cgroup.as_ref());
    // After the final usage is measured, which would count the process that this starts.
    if ended_by_itself
        && interruption.is_none()
        && (shutdown::has_begun(lifetime, code) || task.is_signalled_within(Duration::ZERO))
    {
        interruption = Some(Interruption::Shutdown);
    }
    await_output(&mut task, spools, &copied);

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
    // If this fails for good, an agent that is still its parent has the exit code.
    while folder.note_end(ending, final_usage).is_err_and(|error| is_disk_full(&error))
        && !task.is_told_to_stop()
    {
        thread::sleep(DISK_RETRY_PAUSE);
    }
    ending
}

/// Sits out a full disk, unless somebody waits for the task's resources.
fn await_output(task: &mut Task, spools: &Spools, copied: &mpsc::Receiver<()>) {
    spools.end_back_pressure();
    while copied.recv_timeout(LAST_OUTPUT_WAIT) == Err(RecvTimeoutError::Timeout)
        && spools.has_met_full_disk()
    {
        if task.is_told_to_stop() {
            spools.stop_waiting_for_disk();
        }
    }
}

fn listen(spools: Spools) -> io::Result<mpsc::Receiver<Event>> {
    // Handling these also keeps the task from inheriting them as ignored.
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
    let (sender, events) = mpsc::channel();
    let command_sender = sender.clone();
    thread::Builder::new().spawn(move || {
        let event = |signal| if signal == SIGCHLD { Event::Child } else { Event::Signal };
        signals.forever().try_for_each(|signal| sender.send(event(signal)))
    })?;
    thread::Builder::new().spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(SupervisorCommand::Sent(lengths)) => spools.acknowledge(lengths),
                Ok(command) => drop(command_sender.send(Event::SupervisorCommand(command))),
                // An agent of a later version may know more orders.
                Err(_) => {}
            }
        }
    })?;
    Ok(events)
}

pub(super) fn exit_code(status: ExitStatus) -> u8 {
    let signalled = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
    status.code().or(signalled).map_or(UNKNOWN, |code| code as u8)
}
