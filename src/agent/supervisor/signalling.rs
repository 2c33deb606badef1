//! When a task gets its warning and its user's signals. The supervisor keeps both, so a restart of
//! the agent or the server neither repeats nor delays them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::recipients;
use crate::agent::protocol::WarningTerms;
use crate::spec::Recipients;

/// The pause before a warning is tried again, while no process handles it yet.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A warning that does not wait for a handler would kill a program that has yet to set one up. So it
/// leaves a run this long to start, or a quarter of its time limit if that is less.
const START_UP_MS: u64 = 10_000;

/// More than the server ever has unconfirmed for one run.
const IDS_KEPT: usize = 256;

pub(super) struct Signalling {
    main: Pid,
    warning: Option<WarningTerms>,
    started_at: Instant,
    /// Whether the task has had the warning for its present time limit.
    is_warned: bool,
    /// Signals that wait for a pause to end.
    held: Vec<(Signal, Recipients)>,
    /// The ids of the latest signals, oldest first.
    seen: VecDeque<u64>,
}

impl Signalling {
    pub fn new(main: Pid, warning: Option<WarningTerms>) -> Self {
        let (is_warned, held, seen) = Default::default();
        Self { main, warning, started_at: Instant::now(), is_warned, held, seen }
    }

    pub fn accept(&mut self, id: u64, signal: Signal, to: Recipients) {
        if self.seen.contains(&id) {
            return;
        }
        if self.seen.len() == IDS_KEPT {
            self.seen.pop_front();
        }
        self.seen.push_back(id);
        self.held.push((signal, to));
    }

    /// Call it only while the task is not paused, or SIGCONT would end the pause.
    pub fn send_accepted(&mut self) {
        for (signal, to) in self.held.drain(..) {
            recipients::send(signal, to, self.main);
        }
    }

    /// A task whose limit is raised after its warning is warned again, ahead of the new limit.
    pub fn set_time_limit(&mut self, limit_ms: Option<u64>, paused_for: Duration) {
        let Some(warning) = &mut self.warning else { return };
        warning.time_limit_ms = limit_ms;
        self.is_warned &= self.time_until_warning(paused_for) == Some(Duration::ZERO);
    }

    /// Sends the warning if it is due. Returns when to call this again.
    pub fn warn_if_due(&mut self, paused_for: Duration) -> Duration {
        if let Some(warning) = self.warning.filter(|_| self.is_due(paused_for)) {
            // Only handlers are waited for: a step that began later would get it unprepared.
            self.is_warned = self.warn(&warning) || warning.to != Recipients::Handlers;
        }
        match self.time_until_warning(paused_for).filter(|_| !self.is_warned) {
            Some(Duration::ZERO) => RETRY_PAUSE,
            wait => wait.unwrap_or(Duration::MAX),
        }
    }

    pub fn is_due(&self, paused_for: Duration) -> bool {
        !self.is_warned && self.time_until_warning(paused_for) == Some(Duration::ZERO)
    }

    /// Warns a task that must stop within `grace`. Returns how long SIGTERM is to wait, since it
    /// would kill a program that handles only the warning.
    pub fn warn_of_stop(&self, grace: Duration) -> Duration {
        let heeded = self.warning.filter(|warning| self.warn(warning));
        heeded.map_or(Duration::ZERO, |one| Duration::from_millis(one.before_ms).min(grace / 4 * 3))
    }

    /// Returns false if no process got the warning.
    fn warn(&self, warning: &WarningTerms) -> bool {
        recipients::send_only_to(warning.to, warning.signal.0, self.main)
    }

    fn time_until_warning(&self, paused_for: Duration) -> Option<Duration> {
        let WarningTerms { to, before_ms, time_limit_ms, elapsed_ms, .. } = self.warning?;
        let limit_ms = time_limit_ms?;
        let earliest = if to == Recipients::Handlers { 0 } else { START_UP_MS.min(limit_ms / 4) };
        let after_start =
            limit_ms.saturating_sub(before_ms).saturating_sub(elapsed_ms).max(earliest);
        let due = Duration::from_millis(after_start) + paused_for;
        Some(due.saturating_sub(self.started_at.elapsed()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::SignalName;

    const HOUR: Duration = Duration::from_secs(3600);
    const HOUR_MS: u64 = 3_600_000;

    /// Three hours into a limit of four, and to be warned two hours ahead.
    fn overdue() -> Signalling {
        Signalling::new(
            Pid::this(),
            Some(WarningTerms {
                signal: SignalName(Signal::SIGUSR1),
                to: Recipients::Handlers,
                before_ms: 2 * HOUR_MS,
                time_limit_ms: Some(4 * HOUR_MS),
                elapsed_ms: 3 * HOUR_MS,
            }),
        )
    }

    #[test]
    fn paused_time_postpones_the_warning() {
        let mut signalling = overdue();
        signalling.set_time_limit(Some(5 * HOUR_MS), Duration::ZERO);
        assert!(signalling.is_due(Duration::ZERO));
        assert!(!signalling.is_due(HOUR));
    }

    #[test]
    fn only_a_limit_that_moves_the_warning_into_the_future_brings_another() {
        let mut signalling = overdue();
        signalling.is_warned = true;
        for (hours, stays_warned) in [(4, true), (3, true), (6, false)] {
            signalling.set_time_limit(Some(hours * HOUR_MS), Duration::ZERO);
            assert_eq!(signalling.is_warned, stays_warned);
        }
    }

    #[test]
    fn a_warning_that_waits_for_no_handler_lets_the_program_start() {
        let mut signalling = overdue();
        assert!(signalling.is_due(Duration::ZERO));
        signalling.warning =
            signalling.warning.map(|terms| WarningTerms { to: Recipients::Main, ..terms });
        assert!(!signalling.is_due(Duration::ZERO));
    }

    #[test]
    fn a_repeated_order_is_one_signal() {
        let mut signalling = Signalling::new(Pid::this(), None);
        [7, 8, 7].into_iter().for_each(|id| signalling.accept(id, Signal::SIGHUP, Recipients::All));
        assert_eq!(signalling.held.len(), 2);
    }
}
