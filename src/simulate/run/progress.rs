//! How much of a simulation is done.

use allotter_actors::model::Time;

use crate::simulate::cluster::Cluster;
use crate::simulate::plan::Plan;

/// Each step is one unit of work. Starting an app's tasks is another, since a backlog may take far
/// longer to clear than to arrive.
pub(super) struct Progress {
    units: usize,
    steps_taken: usize,
    /// When the run ends, if an expectation says so.
    end: Option<Time>,
}

impl Progress {
    pub fn new(plan: &Plan) -> Self {
        let end = plan.expectations.last().map(|last| last.at).filter(|&at| at > Time::ZERO);
        Self { units: plan.steps() + plan.arrivals(), steps_taken: 0, end }
    }

    pub fn note_step(&mut self) {
        self.steps_taken += 1;
    }

    /// The share of the work or of the time, whichever is further on.
    pub fn share(&self, cluster: &Cluster, now: Time) -> f64 {
        let done = (self.steps_taken + cluster.rejections.len()) as f64 + cluster.apps_started;
        let of_work = done / self.units.max(1) as f64;
        let of_time = self.end.map_or(0.0, |end| now.as_secs_f64() / end.as_secs_f64());
        of_work.max(of_time).min(1.0)
    }
}
