//! What nodes and their tasks were last measured to use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Measurement, QueuePath, Time, Usage};

use super::{Progress, State, View};
use crate::history::{Sampled, Samples};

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
        let of_runs = self.run_samples.get().map(|samples| &**samples);
        measurements.iter().for_each(|measurement| _ = state.measure(measurement, now, of_runs));
    }

    pub fn stale_after_in(&self, partition: &str) -> Option<Duration> {
        self.state.read().stale_after.get(partition).copied()
    }

    /// From the first call on, each task's samples are added up there.
    pub fn run_samples(&self) -> Arc<Samples> {
        self.run_samples.get_or_init(Arc::default).clone()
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
    fn measure(
        &mut self,
        measurement: &Measurement,
        at: Time,
        of_runs: Option<&Samples>,
    ) -> Option<()> {
        let (entry, runs) = self.nodes.with_runs(&measurement.node)?;
        let stale_after = *self.stale_after.get(&entry.node.partition)?;
        let interval = entry.sample(at).map(|last| at.since(last.at));
        let over_interval = |&(placement, used)| {
            let &(app, task) = runs.get(&placement)?;
            let Progress::Placed { since, .. } = self.apps.get(app)?.task(task)?.progress else {
                return None;
            };
            let ran = at.since(since).min(interval.unwrap_or(stale_after));
            // An agent divides a task's cpu time by the whole interval, however late the task started.
            let averaged = interval.filter(|_| entry.node.runs_commands).unwrap_or(ran);
            Some((placement, Sampled::new(used, ran, averaged)))
        };
        if let Some(of_runs) = of_runs {
            of_runs.add(measurement.tasks.iter().filter_map(over_interval));
        }
        let (mut of_tasks, mut tasks) = (Usage::default(), Vec::new());
        for &(placement, used) in &measurement.tasks {
            of_tasks = of_tasks.plus(used);
            let app = runs.get(&placement).and_then(|&(app, _)| self.apps.get(app));
            tasks.extend(app.map(|app| (app.summary().app.queue.clone(), used)));
        }
        let fresh_until = at + stale_after;
        let total = measurement.total.max_each(of_tasks);
        entry.sample = Some(Arc::new(Sample { at, total, fresh_until, tasks }));
        Some(())
    }
}
