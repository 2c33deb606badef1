//! Passes the cluster's metrics on to the scheduler, which lends and evicts by them.

use allotter_actors::model::Measurement;

use super::Reconciler;
use crate::kubernetes::state::MetricsPoll;

impl Reconciler {
    pub fn wants_metrics(&self) -> bool {
        self.pods.any_opportunistic()
    }

    /// To be called when both batches have been answered, so that the scheduler knows every node.
    pub fn apply_poll(&mut self, poll: MetricsPoll) -> Vec<Measurement> {
        if self.measurements.note_poll(&poll) {
            self.reviews.start_pass_soon();
        }
        self.measurements.measure(poll, &self.nodes, &mut self.pods)
    }
}
