//! The small process that watches over one task. It outlives its agent, and minds the lease itself.
//! Orphans of the task become its children, so it can tell when the whole tree has gone, and it
//! exits only then.
//!
//! It starts in the run's folder, with the leash as its stdin and the bell as its stdout.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitCode, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::bill::Bill;
use super::folder::{Ending, Folder, Job, Tug};
use super::launch::CANNOT_START;
use super::lease::Lease;
use super::oom::OomWatch;
use super::program::{LAUNCH, own_program};
use super::spool::Spool;
use super::{Stream, tree, weights};

/// How long to wait for the end of the output once the tree has gone. Only a process outside it
/// that was handed the pipe, such as an SSH master, makes this run out.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);

/// Timers stand still while the machine sleeps, and a lease does not.
const LEASE_CHECK_MAX: Duration = Duration::from_secs(1);

/// Between SIGTERM and SIGKILL when memory is short. A longer wait would leave it to the kernel.
pub(super) const EVICTION_GRACE: Duration = Duration::from_millis(300);

pub(super) const SIGNALLED: u8 = 128;
const UNKNOWN: u8 = 255;

enum Event {
    Signal(i32),
    Tug(Tug),
}

/// A stop that is not the task's fault, and why it came.
#[derive(PartialEq)]
struct Mishap(Ending, &'static str);

const EVICTED: Mishap =
    Mishap(Ending::Evicted, "it is opportunistic and its node is short of memory");
const DISMISSED: Mishap = Mishap(Ending::Lost, "its supervisor was told to exit");
const CUT_OFF: Mishap = Mishap(Ending::Lost, "its node has lost touch with the server");

pub(super) fn supervise() -> ExitCode {
    let folder = Folder(".".into());
    let Ok(job) = folder.job() else { return CANNOT_START.into() };
    let [stdout, stderr] =
        Stream::BOTH.map(|stream| Spool::new(folder.log(stream), job.task.log_bytes_max));
    let (started, oom) = (Instant::now(), OomWatch::start(&job));
    let ending = run(&folder, &job, &stdout, &stderr).unwrap_or_else(|error| {
        stderr.remark(&format!("cannot supervise the task: {error}"));
        Ending::Exited(CANNOT_START)
    });
    let ending = oom.review(ending, (&folder, &job), &stderr);
    let bill = folder.started().and_then(|_| Bill::draw_up(started.elapsed(), job.cgroup.as_ref()));
    job.cgroup.iter().for_each(|cgroup| cgroup.remove());
    // If this fails, an agent that is still its parent has the exit code.
    let _ = folder.note_end(ending, bill);
    match ending {
        Ending::Exited(code) => code.into(),
        Ending::Lost | Ending::Evicted => UNKNOWN.into(),
    }
}

fn run(folder: &Folder, job: &Job, stdout: &Arc<Spool>, stderr: &Arc<Spool>) -> io::Result<Ending> {
    // Out of reach of the agent's terminal and its Ctrl-C.
    nix::unistd::setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let events = listen()?;
    if job.lease.is_some_and(Lease::has_lapsed) {
        return Ok(Ending::Lost);
    }
    folder.note_start(&job.instance)?;
    if let Some(cgroup) = &job.cgroup {
        cgroup.create(job.task.millicores, job.task.memory_bytes)?;
    }
    if job.task.loan_bytes.is_some() {
        weights::weigh_task(job, true);
    }
    let (copying, copied) = mpsc::channel();
    let main = own_program(LAUNCH)
        .stdin(Stdio::null())
        .stdout(stdout.pipe(copying.clone())?)
        .stderr(stderr.pipe(copying)?)
        // In a group of its own, its `kill 0` does not reach the supervisor.
        .process_group(0)
        .spawn()?;
    let mut task = Task { job, main, code: None, lease: job.lease, events };
    let mishap = task.await_end();
    let grace = Duration::from_millis(job.task.stop_grace_ms);
    task.stop(if mishap == Some(EVICTED) { grace.min(EVICTION_GRACE) } else { grace });
    let _ = copied.recv_timeout(LAST_OUTPUT_WAIT);
    if let Some(Mishap(ending, cause)) = mishap {
        stderr.remark(&format!("stopped, since {cause}"));
        return Ok(ending);
    }
    Ok(Ending::Exited(task.code.unwrap_or(UNKNOWN)))
}

fn listen() -> io::Result<mpsc::Receiver<Event>> {
    // Handling these also keeps the task from inheriting them as ignored.
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
    let (sender, events) = mpsc::channel();
    let tugs = sender.clone();
    thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal)))
    })?;
    thread::Builder::new().spawn(move || {
        let lines = io::stdin().lines().map_while(Result::ok);
        let mut understood = lines.filter_map(|line| serde_json::from_str(&line).ok());
        understood.try_for_each(|tug| tugs.send(Event::Tug(tug)))
    })?;
    Ok(events)
}

pub(super) fn exit_code(status: ExitStatus) -> u8 {
    let signalled = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
    status.code().or(signalled).map_or(UNKNOWN, |code| code as u8)
}

struct Task<'a> {
    job: &'a Job,
    main: Child,
    code: Option<u8>,
    lease: Option<Lease>,
    events: mpsc::Receiver<Event>,
}

impl Task<'_> {
    /// Waits until the main process has exited or must stop. Says why, if that is the node's fault.
    fn await_end(&mut self) -> Option<Mishap> {
        loop {
            let event = self.next_event(Duration::MAX);
            self.reap();
            match event {
                _ if self.code.is_some() => return None,
                Some(Event::Tug(Tug::Stop)) => return None,
                Some(Event::Tug(Tug::Evict)) => return Some(EVICTED),
                Some(Event::Signal(signal)) if signal != SIGCHLD => return Some(DISMISSED),
                _ if self.lease.is_some_and(Lease::has_lapsed) => return Some(CUT_OFF),
                _ => {}
            }
        }
    }

    fn next_event(&mut self, patience: Duration) -> Option<Event> {
        let lease_left = self.lease.map(|lease| lease.time_left().min(LEASE_CHECK_MAX));
        let patience = lease_left.map_or(patience, |left| left.min(patience)).max(tree::POLL);
        let event = self.events.recv_timeout(patience).ok()?;
        match event {
            // One that has lapsed stays so: the task may have been given to another node meanwhile.
            Event::Tug(Tug::Lease(renewed)) if !self.lease.is_some_and(Lease::has_lapsed) => {
                self.lease = Some(renewed);
            }
            Event::Tug(Tug::Promote) => weights::promote(self.job),
            // A process needs the CPU to give its memory back.
            Event::Tug(Tug::Evict) => weights::weigh_task(self.job, false),
            _ => {}
        }
        Some(event)
    }

    fn main_id(&self) -> Pid {
        Pid::from_raw(self.main.id() as i32)
    }

    /// Collects the children that have exited, and says whether any is left.
    fn reap(&mut self) -> bool {
        // Asked first, because `waitpid` below cannot report a death by a real-time signal.
        if self.code.is_none() {
            self.code = self.main.try_wait().map_or(Some(UNKNOWN), |status| status.map(exit_code));
        }
        loop {
            let (child, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Err(Errno::ECHILD) => return false,
                Ok(WaitStatus::Exited(child, code)) => (child, code as u8),
                Ok(WaitStatus::Signaled(child, signal, _)) => (child, SIGNALLED + signal as u8),
                _ => continue,
            };
            if child == self.main_id() {
                self.code.get_or_insert(code);
            }
        }
    }

    fn stop(&mut self, mut grace: Duration) {
        if !self.reap() {
            return;
        }
        tree::terminate(self.main_id());
        let told_at = Instant::now();
        while self.reap() {
            let grace_left = grace.saturating_sub(told_at.elapsed());
            if grace_left.is_zero() || self.lease.is_some_and(Lease::is_over) {
                // As one, or a script could outlive its child and go on to its next line. The
                // group's id is ours for as long as the main process is not reaped.
                if self.code.is_none() {
                    let _ = killpg(self.main_id(), Signal::SIGKILL);
                }
                tree::kill();
            }
            if let Some(Event::Tug(Tug::Evict)) = self.next_event(grace_left) {
                grace = grace.min(told_at.elapsed() + EVICTION_GRACE);
            }
        }
    }
}
