//! The queue trees. Each queue has the ledger of its own apps, and parents are summed when somebody
//! asks.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{Config, Ledger, QueueConfig, QueueOrigin, QueuePath, Resources};

use super::View;

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub partition: Arc<str>,
    pub config: Arc<QueueConfig>,
    pub origin: QueueOrigin,
    pub leaf: bool,
    /// With those of all the queues below it.
    pub ledger: Ledger,
    /// The partition's, which percentages are of.
    pub capacity: Resources,
}

#[derive(Clone, Debug)]
struct Entry {
    config: Arc<QueueConfig>,
    origin: QueueOrigin,
    ledger: Ledger,
}

#[derive(Debug, Default)]
pub struct Queues(HashMap<(Arc<str>, QueuePath), Entry>);

impl Queues {
    /// A reader may come before the scheduler's first events do.
    pub(super) fn new(config: &Config) -> Self {
        let mut queues = Self::default();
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
        let key = (partition, config.path.clone());
        let ledger = self.0.remove(&key).map(|entry| entry.ledger).unwrap_or_default();
        self.0.insert(key, Entry { config, origin, ledger });
    }

    pub(super) fn remove(&mut self, partition: Arc<str>, queue: QueuePath) {
        self.0.remove(&(partition, queue));
    }

    /// The queues of a partition that is left out get no events of their own.
    pub(super) fn keep_partitions_of(&mut self, config: &Config) {
        self.0.retain(|(name, _), _| config.partitions.iter().any(|kept| kept.name == *name));
    }

    pub(super) fn change(&mut self, partition: Arc<str>, queue: QueuePath, ledger: Ledger) {
        if let Some(entry) = self.0.get_mut(&(partition, queue)) {
            entry.ledger = ledger;
        }
    }
}

impl QueueSummary {
    /// What the queues are listed by.
    pub fn key(&self) -> (&str, &QueuePath) {
        (&self.partition, &self.config.path)
    }

    fn count_child(&mut self, child: &Self) {
        self.ledger.used = self.ledger.used.saturating_add(&child.ledger.used);
        self.ledger.running += child.ledger.running;
        self.ledger.waiting += child.ledger.waiting;
        self.ledger.apps += child.ledger.apps;
        // A parent that a reload has made a leaf takes apps while its old children drain.
        self.leaf &= child.origin == QueueOrigin::Draining && self.origin != QueueOrigin::Draining;
    }
}

impl View {
    /// Partition by partition, each queue before its children.
    pub fn queues(&self) -> Vec<QueueSummary> {
        let state = self.read();
        let mut capacities = HashMap::new();
        let summary = |((partition, _), entry): (&(Arc<str>, _), &Entry)| {
            let Entry { config, origin, ledger } = entry.clone();
            let capacity = *capacities
                .entry(partition.clone())
                .or_insert_with(|| state.nodes.totals(partition).capacity());
            let leaf = config.template.is_none();
            QueueSummary { partition: partition.clone(), config, origin, leaf, ledger, capacity }
        };
        let mut queues: Vec<_> = state.queues.0.iter().map(summary).collect();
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
