//! Passes the cluster's metrics on to the scheduler, which lends and evicts by them.

use allotter_actors::model::Measurement;

use super::Reconciler;
use crate::kubernetes::state::{MetricsPoll, MetricsScope};

impl Reconciler {
    pub fn wanted_metrics(&self) -> Option<MetricsScope> {
        MetricsScope::of(self.pods.count(), self.pods.namespaces_with_opportunistic())
    }

    /// To be called when both batches have been answered, so that the scheduler knows every node.
    pub fn apply_poll(&mut self, poll: MetricsPoll) -> Vec<Measurement> {
        if self.measurements.note_poll(&poll) {
            self.reviews.start_pass_soon();
        }
        self.measurements.measure(poll, &self.nodes, &mut self.pods)
    }
}
