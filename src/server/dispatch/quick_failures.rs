//! Finds a node on which a command starts and fails at once, time after time, while it works on
//! others. That is how a missing mount shows behind an interpreter, as in `python /mnt/train.py`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::LaunchScope;

/// A run that fails within this time may have failed for its node's sake.
pub(super) const QUICK: Duration = Duration::from_secs(5);

/// So many quick failures, and no other end, make a node suspect. A sweep in which every other
/// task fails seldom begins with as many.
const FAILURES_MIN: u32 = 8;

/// So many in a row make a node suspect on which the command has worked, as when a mount goes away.
const FAILURES_MIN_AFTER_WORKING: u32 = 32;

/// A command's record is dropped when it has not failed quickly for this long.
const REMEMBERED_FOR: Duration = Duration::from_secs(1200);

#[derive(Debug, Default)]
pub(super) struct QuickFailures(HashMap<LaunchScope, Record>);

#[derive(Debug)]
struct Record {
    last_failure: Instant,
    by_node: HashMap<Arc<str>, NodeRecord>,
}

/// How one command's runs have ended on one node.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeRecord {
    has_worked: bool,
    /// The quick failures in a row, and when the first of them came.
    failures: u32,
    first_failure: Option<Instant>,
}

impl NodeRecord {
    /// Nothing while the failures are few.
    pub fn failing_since(&self) -> Option<Instant> {
        self.first_failure.filter(|_| self.failures >= FAILURES_MIN)
    }

    pub fn has_lately_worked(&self) -> bool {
        self.has_worked && self.failing_since().is_none()
    }
}

impl QuickFailures {
    /// Returns whether the node is now suspect.
    pub fn note_failure(&mut self, node: &Arc<str>, scope: &LaunchScope, now: Instant) -> bool {
        let new = || Record { last_failure: now, by_node: HashMap::new() };
        let record = self.0.entry(scope.clone()).or_insert_with(new);
        record.last_failure = now;
        let on_node = record.by_node.entry(node.clone()).or_default();
        on_node.failures = on_node.failures.saturating_add(1);
        on_node.first_failure.get_or_insert(now);
        let needed = if on_node.has_worked { FAILURES_MIN_AFTER_WORKING } else { FAILURES_MIN };
        on_node.failures >= needed
    }

    /// A run has finished on the node, or got far before it failed.
    pub fn note_working(&mut self, node: &Arc<str>, scope: &LaunchScope, started_at: Instant) {
        let Some(record) = self.0.get_mut(scope) else { return };
        let on_node = record.by_node.entry(node.clone()).or_default();
        on_node.has_worked = true;
        // A run from before the failures says nothing of how the node is now.
        if on_node.first_failure.take_if(|first| *first <= started_at).is_some() {
            on_node.failures = 0;
        }
    }

    pub fn on(&self, node: &str, scope: &LaunchScope) -> NodeRecord {
        self.0.get(scope).and_then(|record| record.by_node.get(node)).copied().unwrap_or_default()
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, record| now < record.last_failure + REMEMBERED_FOR);
    }
}
