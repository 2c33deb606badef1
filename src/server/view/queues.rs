//! The queue trees. Each queue has the usage of its own apps, and parents are summed when somebody
//! asks.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{
    Config, QueueConfig, QueueOrigin, QueuePath, QueueUsage, Resources, Usage,
};

use super::{Measured, View};

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub partition: Arc<str>,
    pub config: Arc<QueueConfig>,
    pub origin: QueueOrigin,
    pub leaf: bool,
    /// The queue's usage, including that of all the queues below it.
    pub usage: QueueUsage,
    /// What those tasks use, if any has a fresh sample.
    pub measured: Option<Usage>,
    /// The partition's, which percentages are of.
    pub capacity: Resources,
}

#[derive(Clone, Debug)]
struct Entry {
    config: Arc<QueueConfig>,
    origin: QueueOrigin,
    usage: QueueUsage,
}

#[derive(Debug, Default)]
pub struct Queues {
    entries: HashMap<(Arc<str>, QueuePath), Entry>,
    /// The configuration's partitions. A recovery also tells of any that only its history has.
    partitions: Vec<Arc<str>>,
}

impl Queues {
    /// A reader may come before the scheduler's first events do.
    pub(super) fn new(config: &Config) -> Self {
        let mut queues = Self::default();
        queues.keep_partitions_of(config);
        for partition in &config.partitions {
            for queue in partition.queues() {
                let config = Arc::new(queue.clone());
                queues.configure(partition.name.clone(), config, QueueOrigin::Declared);
            }
        }
        queues
    }

    pub(super) fn configure(
        &mut self,
        partition: Arc<str>,
        config: Arc<QueueConfig>,
        origin: QueueOrigin,
    ) {
        if !self.partitions.contains(&partition) {
            return;
        }
        let key = (partition, config.path.clone());
        let usage = self.entries.remove(&key).map(|entry| entry.usage).unwrap_or_default();
        self.entries.insert(key, Entry { config, origin, usage });
    }

    /// Each queue's own usage, without the queues below it.
    pub(super) fn queue_usage(&self) -> impl Iterator<Item = &QueueUsage> {
        self.entries.values().map(|entry| &entry.usage)
    }

    pub(super) fn remove(&mut self, partition: Arc<str>, queue: QueuePath) {
        self.entries.remove(&(partition, queue));
    }

    /// The queues of a partition that is left out get no events of their own.
    pub(super) fn keep_partitions_of(&mut self, config: &Config) {
        self.partitions = config.partitions.iter().map(|kept| kept.name.clone()).collect();
        self.entries.retain(|(name, _), _| self.partitions.contains(name));
    }

    pub(super) fn change(&mut self, partition: Arc<str>, queue: QueuePath, usage: QueueUsage) {
        if let Some(entry) = self.entries.get_mut(&(partition, queue)) {
            entry.usage = usage;
        }
    }
}

impl QueueSummary {
    /// What the queues are listed by.
    pub fn key(&self) -> (&str, &QueuePath) {
        (&self.partition, &self.config.path)
    }

    fn count_child(&mut self, child: &Self) {
        self.usage.add(&child.usage);
        self.measured = self.measured.into_iter().chain(child.measured).reduce(Usage::plus);
        // A parent that a reload has made a leaf takes apps while its old children drain.
        self.leaf &= child.origin == QueueOrigin::Draining && self.origin != QueueOrigin::Draining;
    }
}

impl View {
    /// Partition by partition, each queue before its children.
    pub fn queues(&self) -> Vec<QueueSummary> {
        self.queues_with(&HashMap::new())
    }

    /// The same, with their parts of what [`View::measured`] gave.
    pub fn queues_with(&self, measured: &HashMap<Arc<str>, Measured>) -> Vec<QueueSummary> {
        let state = self.read();
        let mut capacities = HashMap::new();
        let summary = |((partition, _), entry): (&(Arc<str>, _), &Entry)| {
            let Entry { config, origin, usage } = entry.clone();
            let capacity = *capacities
                .entry(partition.clone())
                .or_insert_with(|| state.nodes.totals(partition).capacity());
            let leaf = config.template.is_none();
            // A sample outlasts the tasks in it by a few seconds.
            let sums = measured.get(partition).filter(|_| usage.running > 0);
            let measured = sums.and_then(|sums| sums.queues.get(&config.path)).copied();
            QueueSummary {
                partition: partition.clone(),
                config,
                origin,
                leaf,
                usage,
                measured,
                capacity,
            }
        };
        let mut queues: Vec<_> = state.queues.entries.iter().map(summary).collect();
        drop(state);

        queues.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        for position in (0..queues.len()).rev() {
            let (before, [child, ..]) = queues.split_at_mut(position) else { continue };
            let Some(parent) = child.config.path.parent() else { continue };
            let key = (&*child.partition, &parent);
            if let Ok(found) = before.binary_search_by(|queue| queue.key().cmp(&key)) {
                before[found].count_child(child);
            }
        }
        queues
    }
}
