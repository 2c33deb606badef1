//! When the simulated nodes report their use.
//!
//! They do so every [`PERIOD`], but a report that only repeats the one before, long after anything
//! changed, cannot lead to a decision. Those are left out, but for the last before each instant at
//! which something else happens, since that keeps the samples fresh.

use std::time::Duration;

use allotter_actors::model::{Config, Overcommit, Time};

const PERIOD: Duration = Duration::from_secs(5);

/// Longer than a busy CPU takes to evict.
const PRESSURE_SPAN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Reports {
    /// Each partition's overcommit settings.
    terms: Vec<Overcommit>,
    last: Time,
    /// No report is left out before this time.
    unsettled_until: Time,
    /// When warm-ups began, in order.
    starts: Vec<Time>,
}

impl Reports {
    pub fn new(config: &Config, start: Time) -> Self {
        let mut reports = Self { last: tick_before(start), ..Self::default() };
        reports.configure(config, start);
        reports
    }

    pub fn configure(&mut self, config: &Config, now: Time) {
        self.terms = config.partitions.iter().map(|partition| partition.overcommit).collect();
        self.note_new_use(now);
    }

    pub fn note_change(&mut self, now: Time) {
        self.unsettled_until = self.unsettled_until.max(now + PRESSURE_SPAN);
    }

    pub fn note_start(&mut self, now: Time) {
        self.note_change(now);
        if self.starts.last() != Some(&now) {
            self.starts.push(now);
        }
    }

    /// The old use stays in a prediction for somewhat more than its window.
    pub fn note_new_use(&mut self, now: Time) {
        let window = self.terms.iter().map(|terms| terms.window).max().unwrap_or_default();
        self.note_change(now + window + window);
    }

    /// The next report that can matter, given the next instant at which anything else happens.
    pub fn next(&self, other: Option<Time>) -> Option<Time> {
        let following = self.last + PERIOD;
        if following <= self.unsettled_until {
            return Some(following);
        }
        let warm = self.terms.iter().filter_map(|terms| {
            let warmed = self.starts.partition_point(|&start| start + terms.warm_up <= self.last);
            Some(*self.starts.get(warmed)? + terms.warm_up)
        });
        let before = other.map(tick_before).filter(|&tick| tick > self.last);
        warm.map(|at| tick_before(at) + PERIOD).chain(before).min()
    }

    /// Whether the nodes report at this instant. It says so once.
    pub fn take_due(&mut self, now: Time) -> bool {
        let due = now > self.last && tick_before(now) + PERIOD == now;
        if due {
            self.last = now;
        }
        due
    }
}

/// The last multiple of the period that is earlier than `at`, or else the start.
fn tick_before(at: Time) -> Time {
    let seconds = at.since(Time::ZERO).saturating_sub(Duration::from_nanos(1)).as_secs();
    Time::ZERO + Duration::from_secs(seconds - seconds % PERIOD.as_secs())
}
