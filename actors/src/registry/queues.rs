//! Finds an app's leaf, and refuses tasks that could never run there.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Bound, Demand, Fault, QueueConfig, QueueId, QueuePath, ResourceId};

#[derive(Debug)]
pub(super) struct Queues {
    /// Parents have no entry of their own to run in.
    leaves: BTreeMap<QueuePath, Arc<Leaf>>,
}

#[derive(Debug)]
pub(super) struct Leaf {
    pub id: QueueId,
    pub path: QueuePath,
    /// The maximums here and above that are amounts. A percentage may yet grow with the cluster.
    ceilings: Vec<(QueuePath, ResourceId, i64)>,
}

impl Queues {
    pub fn new(queues: &[QueueConfig]) -> Self {
        let by_path: BTreeMap<_, _> = queues.iter().map(|queue| (&queue.path, queue)).collect();
        let mut leaves = BTreeMap::new();
        for (queue, id) in queues.iter().zip(0..) {
            let path = std::iter::once(queue.path.clone()).chain(queue.path.ancestors());
            let ceilings = path.flat_map(|path| {
                by_path[&path].max.bounds().filter_map(move |(resource, bound)| match bound {
                    Bound::Amount(max) => Some((path.clone(), resource, max)),
                    Bound::Millionths(_) => None,
                })
            });
            let leaf =
                Leaf { id: QueueId(id), path: queue.path.clone(), ceilings: ceilings.collect() };
            leaves.insert(queue.path.clone(), Arc::new(leaf));
            if let Some(parent) = queue.path.parent() {
                leaves.remove(&parent);
            }
        }
        Self { leaves }
    }

    pub fn leaves(&self) -> impl Iterator<Item = (QueueId, &QueuePath)> {
        self.leaves.values().map(|leaf| (leaf.id, &leaf.path))
    }

    pub fn leaf(&self, named: Option<&QueuePath>) -> Result<&Arc<Leaf>, Fault> {
        let queue = named.cloned().unwrap_or_else(QueuePath::default_leaf);
        self.leaves.get(&queue).ok_or_else(|| {
            let is_below = |leaf: &&QueuePath| leaf.ancestors().any(|above| above == queue);
            let below: Vec<_> = self.leaves.keys().filter(is_below).cloned().collect();
            if below.is_empty() {
                Fault::UnknownQueue { queue, leaves: self.leaves.keys().cloned().collect() }
            } else {
                Fault::NotALeaf { queue, leaves: below }
            }
        })
    }
}

impl Leaf {
    /// `group` is the position to report.
    pub fn check(&self, demand: &Demand, group: usize) -> Result<(), Fault> {
        self.ceilings.iter().try_for_each(|&(ref queue, resource, max)| {
            let asked = demand.resources()[resource];
            if asked > max {
                return Err(Fault::AboveQueueMax {
                    group,
                    queue: queue.clone(),
                    resource,
                    asked,
                    max,
                });
            }
            Ok(())
        })
    }
}
