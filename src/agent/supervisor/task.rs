//! A task's processes as its supervisor drives them: running, paused for lack of a lease, or stopping.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use super::events::{Event, Events};
use super::signalling::Signalling;
use super::{EVICTION_GRACE, exit_code};
use crate::agent::folder::{RunFolder, RunSpec, SupervisorCommand};
use crate::agent::lease::Lease;
use crate::agent::spool::Spools;
use crate::agent::{tree, weights};
use crate::spec::Recipients;
use crate::spec::wording::span;

/// Timers stand still while the machine sleeps, and a lease does not.
const LEASE_CHECK_MAX: Duration = Duration::from_secs(1);

/// How often a stopping task with a terminal is searched for shells whose jobs have gone.
const SHELL_CHECK_PAUSE: Duration = Duration::from_millis(100);

/// Why a task must stop before its main process has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interruption {
    /// The scheduler ordered the stop, and knows the cause.
    Ordered,
    Evicted,
    Shutdown,
    Revoked,
}

pub(super) struct Task<'a> {
    folder: &'a RunFolder,
    job: &'a RunSpec,
    spools: &'a Spools,
    events: Events<'a>,
    main: Pid,
    code: Option<u8>,
    fatal_signal: Option<u8>,
    lease: Option<Lease>,
    pause: Option<Pause>,
    /// The length of the pauses that are over.
    paused_for: Duration,
    /// The first reason to stop that came.
    interruption: Option<Interruption>,
    /// What is left of the time between SIGTERM and SIGKILL. It does not run down during a pause.
    grace_left: Duration,
    signalling: Signalling,
    /// Whether the task will run again, so that its stop begins with its warning.
    is_warned_at_stop: bool,
    /// Whether a pause may end. A task whose stop cannot wait for the server is killed instead.
    may_resume: bool,
    /// Whether the supervisor got a signal, even if the task was stopping already.
    is_asked_to_exit: bool,
}

struct Pause {
    since: Instant,
    processes: tree::Paused,
}

impl<'a> Task<'a> {
    pub fn new(
        folder: &'a RunFolder,
        job: &'a RunSpec,
        main: Pid,
        events: Events<'a>,
        spools: &'a Spools,
    ) -> Self {
        Self {
            folder,
            job,
            spools,
            events,
            main,
            code: None,
            fatal_signal: None,
            lease: job.lease,
            pause: None,
            paused_for: Duration::ZERO,
            interruption: None,
            grace_left: Duration::from_millis(job.task.stop_grace_ms),
            signalling: Signalling::new(main, job.task.warning),
            is_warned_at_stop: false,
            may_resume: true,
            is_asked_to_exit: false,
        }
    }

    /// The signal that killed the main process.
    pub fn fatal_signal(&self) -> Option<u8> {
        self.fatal_signal
    }

    /// The main process's, once that has exited.
    pub fn code(&self) -> Option<u8> {
        self.code
    }

    /// Waits until the main process has exited or must stop.
    pub fn await_end(&mut self) -> Option<Interruption> {
        loop {
            let until_warning = match self.pause {
                None => self.signalling.warn_if_due(self.paused_for),
                Some(_) => Duration::MAX,
            };
            self.handle_next(until_warning);
            self.reap();
            match self.interruption {
                // The same signal may be what ended it.
                Some(Interruption::Shutdown) => return self.interruption,
                _ if self.code.is_some() => return None,
                Some(_) => return self.interruption,
                None => {}
            }
        }
    }

    /// Whether the supervisor is asked to exit within this time.
    pub fn is_signalled_within(&mut self, wait: Duration) -> bool {
        let until = Instant::now() + wait;
        while self.interruption.is_none() && Instant::now() < until {
            self.handle_next(until.saturating_duration_since(Instant::now()));
        }
        self.is_told_to_stop() && self.interruption == Some(Interruption::Shutdown)
    }

    pub fn is_told_to_stop(&mut self) -> bool {
        for event in self.events.take(Duration::ZERO) {
            self.handle(event);
        }
        self.interruption.is_some()
    }

    pub fn is_asked_to_exit(&mut self) -> bool {
        self.is_told_to_stop() && self.is_asked_to_exit
    }

    pub fn is_output_copied_within(&mut self, wait_max: Duration) -> bool {
        self.events.is_copied_within(wait_max)
    }

    /// Call it only once the output is copied.
    pub fn finish(self) {
        self.events.finish();
    }

    /// Returns when every process has gone.
    pub fn stop(&mut self) {
        // SIGTERM is sent when no more than this is left of the grace.
        let (mut terminate_at, mut is_terminated) = (None, false);
        while self.reap() {
            if self.pause.is_some() && self.may_resume {
                self.handle_next(Duration::MAX);
                continue;
            }
            let mut wait_max = self.grace_left;
            if self.pause.is_none() && !is_terminated {
                let at = *terminate_at.get_or_insert_with(|| self.grace_left - self.warn_of_stop());
                if self.grace_left > at && self.code.is_none() {
                    wait_max -= at;
                } else {
                    is_terminated = true;
                    tree::terminate(self.main);
                }
            }
            if self.pause.is_some() || self.grace_left.is_zero() {
                self.kill();
                self.handle_next(tree::POLL);
                continue;
            }
            let (since, grace_before) = (Instant::now(), self.grace_left);
            if self.job.task.terminal.is_some() && is_terminated {
                tree::hang_up_idle_shells();
                self.handle_next(wait_max.min(SHELL_CHECK_PAUSE));
            } else {
                self.handle_next(wait_max);
            }
            self.grace_left = self.grace_left.min(grace_before.saturating_sub(since.elapsed()));
        }
    }

    /// Returns how long SIGTERM is to wait. A warning is due here if the time limit was just lowered.
    fn warn_of_stop(&self) -> Duration {
        let is_wanted = self.is_warned_at_stop || self.signalling.is_due(self.paused_for);
        if is_wanted && self.code.is_none() {
            self.signalling.warn_of_stop(self.grace_left)
        } else {
            Duration::ZERO
        }
    }

    fn kill(&self) {
        // As one, or a script could outlive its child and go on to its next line. The group's id is
        // ours for as long as the main process is not reaped.
        if self.code.is_none() {
            let _ = killpg(self.main, Signal::SIGKILL);
        }
        tree::kill();
    }

    /// Takes in the next events, if any come in time, and then acts on the state of the lease.
    fn handle_next(&mut self, wait_max: Duration) {
        let running_on = self.lease.filter(|_| self.pause.is_none());
        let lease_left = running_on.map(|lease| lease.time_left().min(LEASE_CHECK_MAX));
        let wait_max = lease_left.map_or(wait_max, |left| wait_max.min(left.max(tree::POLL)));
        for event in self.events.take(wait_max) {
            self.handle(event);
        }
        let has_lapsed = self.lease.is_some_and(Lease::has_lapsed);
        if has_lapsed && self.pause.is_none() {
            self.pause = Some(Pause { since: Instant::now(), processes: tree::pause() });
            self.folder.note_pauses(self.paused_for, true);
        } else if let Some(Pause { since, processes }) = self.pause.take_if(|_| !has_lapsed) {
            let length = span(since.elapsed().as_secs_f64().ceil());
            self.spools
                .remark(&format!("paused for {length}, while its node could not reach the server"));
            processes.resume();
            self.paused_for += since.elapsed();
            self.folder.note_pauses(self.paused_for, false);
        }
        if self.pause.is_none() {
            self.signalling.send_accepted();
        }
    }

    fn handle(&mut self, event: Event) {
        let interruption = match event {
            Event::SupervisorCommand(SupervisorCommand::Sent(_)) => return,
            Event::SupervisorCommand(SupervisorCommand::Lease(renewed)) => {
                // The agent renews the lease only of a task that the server still has on this node.
                if self.may_resume || self.pause.is_none() {
                    self.lease = Some(renewed);
                }
                return;
            }
            Event::SupervisorCommand(SupervisorCommand::Promote) => {
                return weights::promote(self.job);
            }
            Event::SupervisorCommand(SupervisorCommand::Signal { id, signal }) => {
                return self.signalling.accept(id, signal.0, Recipients::Handlers);
            }
            Event::SupervisorCommand(SupervisorCommand::SignalTo { id, signal, to }) => {
                return self.signalling.accept(id, signal.0, to);
            }
            Event::SupervisorCommand(SupervisorCommand::TimeLimit(limit_ms)) => {
                let pausing = self.pause.as_ref().map(|pause| pause.since.elapsed());
                let paused_for = self.paused_for + pausing.unwrap_or_default();
                return self.signalling.set_time_limit(limit_ms, paused_for);
            }
            Event::SupervisorCommand(SupervisorCommand::WarnAtStop) => {
                self.is_warned_at_stop = true;
                return;
            }
            Event::SupervisorCommand(SupervisorCommand::Stop) => Interruption::Ordered,
            Event::SupervisorCommand(SupervisorCommand::Revoke) => Interruption::Revoked,
            Event::Signal => {
                self.is_asked_to_exit = true;
                Interruption::Shutdown
            }
            Event::SupervisorCommand(SupervisorCommand::Evict) => {
                // A process needs the CPU to give its memory back.
                weights::weigh_task(self.job, false);
                self.grace_left = self.grace_left.min(EVICTION_GRACE);
                Interruption::Evicted
            }
        };
        self.is_warned_at_stop |=
            matches!(interruption, Interruption::Evicted | Interruption::Shutdown);
        self.may_resume &= interruption == Interruption::Ordered;
        self.interruption.get_or_insert(interruption);
    }

    /// Collects the children that have exited, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(None) => return true,
                Err(_) => return false,
                Ok(Some((child, status))) if child.as_raw_pid() == self.main.as_raw() => {
                    if self.code.is_none() {
                        let status = ExitStatus::from_raw(status.as_raw());
                        self.code = Some(exit_code(status));
                        self.fatal_signal = status.signal().map(|signal| signal as u8);
                    }
                }
                Ok(Some(_)) => {}
            }
        }
    }
}
