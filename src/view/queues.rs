//! The queue trees. Only leaves' ledgers are stored; parents are summed when somebody asks.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{Config, Ledger, PartitionConfig, QueueConfig, QueuePath, Resources};

use super::View;

#[derive(Debug)]
pub struct QueueSummary {
    pub partition: Arc<str>,
    pub config: QueueConfig,
    pub leaf: bool,
    /// With those of all the queues below it.
    pub ledger: Ledger,
    /// The partition's, which percentages are of.
    pub capacity: Resources,
}

#[derive(Debug)]
pub struct Queues {
    partitions: Arc<[PartitionConfig]>,
    ledgers: Ledgers,
}

type Ledgers = HashMap<(Arc<str>, QueuePath), Ledger>;

impl Queues {
    pub(super) fn new(config: &Config) -> Self {
        Self { partitions: config.partitions.as_slice().into(), ledgers: HashMap::new() }
    }

    pub(super) fn change(&mut self, partition: Arc<str>, queue: QueuePath, ledger: Ledger) {
        self.ledgers.insert((partition, queue), ledger);
    }
}

impl View {
    /// Partition by partition, each queue before its children.
    pub fn queues(&self) -> Vec<QueueSummary> {
        let state = self.read();
        let (partitions, leaves) = (state.queues.partitions.clone(), state.queues.ledgers.clone());
        let totals: Vec<_> = partitions.iter().map(|each| state.nodes.totals(&each.name)).collect();
        drop(state);

        let mut ledgers = with_parents(leaves);
        let mut summaries = Vec::new();
        for (partition, totals) in partitions.iter().zip(totals) {
            let (queues, capacity) = (partition.queues(), totals.capacity());
            for (position, queue) in queues.iter().enumerate() {
                let parent_of_next = queues.get(position + 1).and_then(|next| next.path.parent());
                let key = (partition.name.clone(), queue.path.clone());
                summaries.push(QueueSummary {
                    partition: partition.name.clone(),
                    config: queue.clone(),
                    leaf: parent_of_next.as_ref() != Some(&queue.path),
                    ledger: ledgers.remove(&key).unwrap_or_default(),
                    capacity,
                });
            }
        }
        summaries
    }
}

fn with_parents(leaves: Ledgers) -> Ledgers {
    let mut all = Ledgers::new();
    for ((partition, leaf), ledger) in leaves {
        for queue in leaf.ancestors().chain([leaf]) {
            let total = all.entry((partition.clone(), queue)).or_default();
            total.used = total.used.saturating_add(&ledger.used);
            total.running += ledger.running;
            total.waiting += ledger.waiting;
            total.apps += ledger.apps;
        }
    }
    all
}
