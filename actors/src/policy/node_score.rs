//! Node policies: which bucket of the index a node belongs in. Searches start at bucket 0.

use crate::index::BUCKETS;
use crate::model::{NodePolicy, ResourceId, Room, UNLIMITED};

const FULLEST: usize = BUCKETS - 1;

/// The resources that make up a node's load, if it has any of them.
const MAIN_RESOURCES: [ResourceId; 3] = [ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU];

pub fn bucket_of(policy: NodePolicy) -> fn(&Room) -> usize {
    match policy {
        NodePolicy::Spread => fullness,
        NodePolicy::Pack => |room| FULLEST - fullness(room),
    }
}

/// 0 for an empty node. Any other is from 1 to `FULLEST`, in equal steps of load.
fn fullness(room: &Room) -> usize {
    if room.is_empty() {
        return 0;
    }
    let load = mean_load(room, MAIN_RESOURCES).or_else(|| mean_load(room, ResourceId::all()));
    let steps = (load.unwrap_or(0.0) * FULLEST as f64) as usize;
    steps.min(FULLEST - 1) + 1
}

/// The mean share in use, over those of the resources that the node has a bounded amount of.
fn mean_load(room: &Room, resources: impl IntoIterator<Item = ResourceId>) -> Option<f64> {
    let (mut sum, mut count) = (0.0, 0.0);
    for resource in resources {
        let capacity = room.capacity()[resource];
        if (1..UNLIMITED).contains(&capacity) {
            sum += (capacity - room.free()[resource]) as f64 / capacity as f64;
            count += 1.0;
        }
    }
    (count > 0.0).then(|| sum / count)
}
