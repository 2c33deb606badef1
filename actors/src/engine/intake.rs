//! Chooses the calls that a step takes, so that it stays short.
//!
//! Calls for one partition keep their order, and may pass those for another. A call that is not for
//! one partition alone passes none, and none passes it.

use crate::registry::Footprint;

pub(super) struct Intake<T> {
    waiting: Vec<(Footprint, T)>,
    /// The last step left calls behind and took none that was over the limit, so the next may.
    large_calls_due: bool,
}

impl<T> Intake<T> {
    pub fn new() -> Self {
        Self { waiting: Vec::new(), large_calls_due: false }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, footprint: Footprint, call: T) {
        self.waiting.push((footprint, call));
    }

    /// The calls of one step, whose sizes add up to at most `limit` in each partition. A call is never
    /// split, so one that is larger takes turns with the rest.
    pub fn take(&mut self, limit: usize) -> Vec<T> {
        let mut with_large = self.large_calls_due;
        let mut calls = self.select(limit, with_large);
        if calls.is_empty() {
            with_large = true;
            calls = self.select(limit, with_large);
        }
        self.large_calls_due = !with_large && !self.waiting.is_empty();
        calls
    }

    fn select(&mut self, limit: usize, with_large: bool) -> Vec<T> {
        // The first is for the calls that are not for one partition.
        let mut lanes = vec![Lane::default()];
        let mut any_left = false;
        let is_taken = |(Footprint { partition, size }, _): &mut (Footprint, T)| {
            let position = partition.map_or(0, |number| number + 1);
            if lanes.len() <= position {
                lanes.resize(position + 1, Lane::default());
            }
            let is_behind = lanes[0].closed || partition.is_none() && any_left;
            let lane = &mut lanes[position];
            let fits = lane.taken + *size <= limit || with_large && lane.taken == 0;
            lane.closed |= is_behind || !fits;
            lane.taken += *size;
            any_left |= lane.closed;
            !lane.closed
        };
        self.waiting.extract_if(.., is_taken).map(|(_, call)| call).collect()
    }
}

#[derive(Clone, Default)]
struct Lane {
    taken: usize,
    /// A call has been left for a later step, and so are those behind it.
    closed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The positions of the calls that each step takes, under a limit of 10.
    fn steps(calls: &[(Option<usize>, usize)]) -> Vec<Vec<usize>> {
        let mut intake = Intake::new();
        for (position, &(partition, size)) in calls.iter().enumerate() {
            intake.push(Footprint { partition, size }, position);
        }
        std::iter::from_fn(|| (!intake.is_empty()).then(|| intake.take(10))).take(20).collect()
    }

    #[test]
    fn a_call_passes_the_backlog_of_another_partition_but_not_that_of_its_own() {
        let calls = [(Some(0), 6), (Some(0), 6), (Some(0), 1), (Some(1), 6)];
        assert_eq!(steps(&calls), [vec![0, 3], vec![1, 2]]);
    }

    #[test]
    fn a_call_for_no_one_partition_keeps_its_place() {
        let calls = [(Some(0), 6), (Some(0), 6), (None, 1), (Some(1), 1)];
        assert_eq!(steps(&calls), [vec![0], vec![1, 2, 3]]);
    }

    #[test]
    fn calls_over_the_limit_go_one_in_a_step_and_after_small_ones_elsewhere() {
        let calls = [(Some(0), 50), (Some(0), 50), (Some(1), 1)];
        assert_eq!(steps(&calls), [[2], [0], [1]]);
    }

    #[test]
    fn a_stream_of_small_calls_does_not_starve_a_large_one() {
        let mut intake = Intake::new();
        intake.push(Footprint { partition: Some(0), size: 50 }, "large");
        let mut step = || {
            intake.push(Footprint { partition: Some(1), size: 1 }, "small");
            intake.take(10)
        };
        assert_eq!([step(), step()], [vec!["small"], vec!["large", "small"]]);
    }
}
