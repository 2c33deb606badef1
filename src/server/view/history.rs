//! The recent past: totals over all partitions, taken every few seconds and kept in memory only.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Resources, Time, Usage};
use tokio::time::MissedTickBehavior;

use super::{Capacities, View};

const POINT_EVERY: Duration = Duration::from_secs(5);

/// An hour's worth. Older ones are dropped.
const POINTS_KEPT: usize = 720;

#[derive(Clone, Debug, Default)]
pub struct Point {
    pub at: Time,
    /// The apps with a task that holds resources.
    pub running_apps: u64,
    pub running_tasks: u64,
    pub waiting_tasks: u64,
    /// This and the next are counted since the server started.
    pub placements: u64,
    pub releases: u64,
    /// The requests of guaranteed tasks.
    pub allocated: Resources,
    /// The use of the nodes that have a fresh measurement, if any has.
    pub used: Option<Usage>,
    pub capacity: Resources,
    pub capacities: Capacities,
}

#[derive(Debug, Default)]
pub(super) struct History(VecDeque<Point>);

impl History {
    fn push(&mut self, point: Point) {
        if self.0.len() == POINTS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(point);
    }
}

impl View {
    /// The totals as they are now.
    pub fn point(&self) -> Point {
        let (state, at) = (self.read(), Time::wall_clock());
        let mut point = Point {
            at,
            running_apps: state.apps.running(),
            placements: state.placements,
            releases: state.releases,
            ..Point::default()
        };
        for partition in state.node_policies.keys() {
            let capacity = state.nodes.totals(partition).capacity();
            point.capacity = point.capacity.saturating_add(&capacity);
        }
        drop(state);
        self.each_queue_usage(|usage| {
            point.running_tasks += usage.running;
            point.waiting_tasks += usage.waiting;
            point.allocated = point.allocated.saturating_add(&usage.used);
        });
        point.capacities =
            self.capacities(at).into_values().fold(point.capacities, Capacities::plus);
        let samples = self.fresh_samples(at);
        point.used = samples.iter().map(|(_, sample)| sample.total).reduce(Usage::plus);
        point
    }

    /// The recorded points, oldest first.
    pub fn history(&self) -> Vec<Point> {
        self.history.lock().0.iter().cloned().collect()
    }

    pub async fn keep_history_for_ever(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(POINT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let point = self.point();
            self.history.lock().push(point);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_points_are_kept() {
        let mut history = History::default();
        (0..2000).for_each(|placements| history.push(Point { placements, ..Point::default() }));
        let kept = history.0.iter().map(|point| point.placements);
        assert!(kept.eq(2000 - POINTS_KEPT as u64..2000));
    }
}
