//! The nodes' maintenance windows, and which of them a task would run into.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{NodeId, Time};

/// The windows that a run would overlap, on whichever node. Runs that overlap the same ones have the same value,
/// so it serves as a key for what is learnt about the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::partition) struct Overlap {
    ending_after: Time,
    beginning_before: Time,
}

impl Overlap {
    pub const NONE: Self = Self { ending_after: Time::ZERO, beginning_before: Time::ZERO };

    #[inline]
    pub fn is_none(self) -> bool {
        self.beginning_before == Time::ZERO
    }

    fn has(self, window: &Range<Time>) -> bool {
        window.start < self.beginning_before && self.ending_after < window.end
    }
}

/// A window stays here until the first round after its end.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Maintenance {
    /// Each node's windows in order of their starts.
    by_node: FxHashMap<NodeId, Vec<Range<Time>>>,
    starts: BTreeSet<(Time, NodeId)>,
    ends: BTreeSet<(Time, NodeId)>,
    /// When a node is next to be looked at, since one of its windows begins or ends.
    changes: BTreeSet<(Time, NodeId)>,
}

impl Maintenance {
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// The nodes that have a window, in no order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.by_node.keys().copied()
    }

    pub fn windows_of(&self, node: NodeId) -> &[Range<Time>] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Replaces the node's windows, leaving out those that have ended.
    pub(super) fn set(&mut self, node: NodeId, mut windows: Vec<Range<Time>>, now: Time) {
        for old in self.by_node.remove(&node).unwrap_or_default() {
            self.starts.remove(&(old.start, node));
            self.ends.remove(&(old.end, node));
            self.changes.remove(&(old.start, node));
            self.changes.remove(&(old.end, node));
        }
        windows.retain(|window| now < window.end);
        for window in &windows {
            self.starts.insert((window.start, node));
            self.ends.insert((window.end, node));
            self.changes.extend((now < window.start).then_some((window.start, node)));
            self.changes.insert((window.end, node));
        }
        if !windows.is_empty() {
            self.by_node.insert(node, windows);
        }
    }

    /// When a window next begins or ends, and on which node.
    pub fn next_change(&self) -> Option<(Time, NodeId)> {
        self.changes.first().copied()
    }

    /// For a run from `start` until its time limit, or for ever.
    #[inline]
    pub fn overlap(&self, start: Time, time_limit: Option<Duration>) -> Overlap {
        let Some(&(first_start, _)) = self.starts.first() else { return Overlap::NONE };
        let end = time_limit.map_or(Time::NEVER, |limit| start + limit);
        if end <= first_start {
            return Overlap::NONE;
        }
        let ended = self.ends.range(..=(start, NodeId(u32::MAX))).next_back();
        Overlap {
            ending_after: ended.map_or(Time::ZERO, |&(at, _)| at),
            beginning_before: self.first_start_from(end),
        }
    }

    /// Whether the node has one of these windows.
    #[inline]
    pub fn bars(&self, overlap: Overlap, node: NodeId) -> bool {
        !overlap.is_none() && self.windows_of(node).iter().any(|window| overlap.has(window))
    }

    /// The node's first window that has not ended.
    pub fn next_window(&self, node: NodeId, now: Time) -> Option<&Range<Time>> {
        self.windows_of(node).iter().find(|window| now < window.end)
    }

    /// The first time from `now` on at which the node's windows let such a run start.
    pub fn first_start_on(&self, node: NodeId, now: Time, time_limit: Option<Duration>) -> Time {
        self.windows_of(node).iter().fold(now, |start, window| {
            let is_over_by_then = time_limit.is_some_and(|limit| start + limit <= window.start);
            if is_over_by_then { start } else { start.max(window.end) }
        })
    }

    pub fn next_end_after(&self, time: Time) -> Option<Time> {
        self.ends.range((Excluded((time, NodeId(u32::MAX))), Unbounded)).next().map(|&(at, _)| at)
    }

    /// The first time at which a run that has yet to start would overlap a window that it does not now.
    pub fn overlap_grows_at(&self, now: Time, time_limit: Option<Duration>) -> Time {
        match time_limit.map(|limit| (limit, self.first_start_from(now + limit))) {
            Some((limit, start)) if start < Time::NEVER => {
                now + start.since(now + limit) + Duration::from_nanos(1)
            }
            _ => Time::NEVER,
        }
    }

    fn first_start_from(&self, time: Time) -> Time {
        self.starts.range((time, NodeId(0))..).next().map_or(Time::NEVER, |&(at, _)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: NodeId = NodeId(3);

    fn at(hours: u64) -> Time {
        Time::ZERO + Duration::from_secs(hours * 3600)
    }

    fn limit(hours: u64) -> Option<Duration> {
        Some(at(hours).since(Time::ZERO))
    }

    fn two_windows() -> Maintenance {
        let mut maintenance = Maintenance::default();
        maintenance.set(NODE, vec![at(2)..at(3), at(5)..at(6)], Time::ZERO);
        maintenance
    }

    #[test]
    fn a_run_may_end_as_a_window_begins_and_start_as_one_ends() {
        let maintenance = two_windows();
        let bars = |start, limit| maintenance.bars(maintenance.overlap(at(start), limit), NODE);
        assert!(!bars(0, limit(2)) && !bars(3, limit(2)) && !bars(6, None));
        assert!(bars(1, limit(2)) && bars(2, limit(1)) && bars(3, limit(3)) && bars(3, None));
        assert!(!maintenance.bars(maintenance.overlap(at(0), None), NodeId(0)));
    }

    #[test]
    fn a_run_waits_for_the_first_gap_that_is_long_enough() {
        let first_start = |limit| two_windows().first_start_on(NODE, at(1), limit);
        assert_eq!([limit(1), limit(2), limit(3), None].map(first_start), [1, 3, 6, 6].map(at));
    }
}
