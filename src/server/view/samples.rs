//! What nodes and their tasks were last measured to use.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{Measurement, QueuePath, Time, Usage};

use super::{State, View};

/// Shared, so that a reader adds samples up outside the lock.
#[derive(Debug)]
pub struct Sample {
    pub at: Time,
    /// The use of the whole machine.
    pub total: Usage,
    pub(super) fresh_until: Time,
    /// Each task's use, with its queue.
    pub(super) tasks: Vec<(QueuePath, Usage)>,
}

/// The fresh samples of one partition, added up.
#[derive(Debug, Default)]
pub struct Measured {
    pub nodes: u64,
    pub total: Usage,
    /// The use of each queue's own tasks.
    pub(super) queues: HashMap<QueuePath, Usage>,
}

impl View {
    /// Takes what the scheduler was told, of which no event tells. Unknown nodes are skipped.
    pub fn measure(&self, measurements: &[Measurement]) {
        self.measure_at(measurements, Time::wall_clock());
    }

    pub(super) fn measure_at(&self, measurements: &[Measurement], now: Time) {
        let mut state = self.state.write();
        measurements.iter().for_each(|measurement| _ = state.measure(measurement, now));
    }

    /// Each partition's measured use. One with no fresh sample is left out.
    pub fn measured(&self, now: Time) -> HashMap<Arc<str>, Measured> {
        let mut partitions = HashMap::<_, Measured>::new();
        for (partition, sample) in self.fresh_samples(now) {
            let sums = partitions.entry(partition).or_default();
            sums.nodes += 1;
            sums.total = sums.total.plus(sample.total);
            for (queue, used) in &sample.tasks {
                let sum = sums.queues.entry(queue.clone()).or_default();
                *sum = sum.plus(*used);
            }
        }
        partitions
    }

    /// The fresh samples, each with its node's partition.
    pub(super) fn fresh_samples(&self, now: Time) -> Vec<(Arc<str>, Arc<Sample>)> {
        let mut samples = Vec::new();
        self.each_node(|entry| {
            let with_partition = |last: &Arc<Sample>| (entry.node.partition.clone(), last.clone());
            samples.extend(entry.sample(now).map(with_partition));
        });
        samples
    }
}

impl State {
    fn measure(&mut self, measurement: &Measurement, at: Time) -> Option<()> {
        let (entry, runs) = self.nodes.with_runs(&measurement.node)?;
        let (mut of_tasks, mut tasks) = (Usage::default(), Vec::new());
        for &(placement, used) in &measurement.tasks {
            of_tasks = of_tasks.plus(used);
            let app = runs.get(&placement).and_then(|&(app, _)| self.apps.get(app));
            tasks.extend(app.map(|app| (app.summary().app.queue.clone(), used)));
        }
        let fresh_until = at + *self.stale_after.get(&entry.node.partition)?;
        let total = measurement.total.max_each(of_tasks);
        entry.sample = Some(Arc::new(Sample { at, total, fresh_until, tasks }));
        Some(())
    }
}
