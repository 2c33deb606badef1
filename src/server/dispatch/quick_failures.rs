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

/// A command's record is dropped when it has not failed quickly for this long.
const REMEMBERED_FOR: Duration = Duration::from_secs(1200);

#[derive(Debug, Default)]
pub(super) struct QuickFailures(HashMap<LaunchScope, Record>);

#[derive(Debug)]
struct Record {
    last_failure: Instant,
    by_node: HashMap<Arc<str>, NodeRecord>,
}

#[derive(Clone, Copy, Debug)]
enum NodeRecord {
    OnlyFailures(u32),
    Works,
}

impl QuickFailures {
    /// Returns whether the node is now suspect.
    pub fn note_failure(&mut self, node: &Arc<str>, scope: &LaunchScope, now: Instant) -> bool {
        let new = || Record { last_failure: now, by_node: HashMap::new() };
        let record = self.0.entry(scope.clone()).or_insert_with(new);
        record.last_failure = now;
        match record.by_node.entry(node.clone()).or_insert(NodeRecord::OnlyFailures(0)) {
            NodeRecord::OnlyFailures(count) => {
                *count = count.saturating_add(1);
                *count >= FAILURES_MIN
            }
            NodeRecord::Works => false,
        }
    }

    /// A run has finished on the node, or got far before it failed.
    pub fn note_working(&mut self, node: &Arc<str>, scope: &LaunchScope) {
        if let Some(record) = self.0.get_mut(scope) {
            record.by_node.insert(node.clone(), NodeRecord::Works);
        }
    }

    pub fn has_worked_on(&self, node: &str, scope: &LaunchScope) -> bool {
        let record = self.0.get(scope).and_then(|record| record.by_node.get(node));
        matches!(record, Some(NodeRecord::Works))
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, record| now < record.last_failure + REMEMBERED_FOR);
    }
}
