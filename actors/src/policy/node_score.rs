//! Node policies: which bucket of the index a node belongs in. Searches start at bucket 0.

use crate::model::{BUCKETS, NodePolicy, NodeResources, ResourceId, UNLIMITED};

const FULLEST: usize = BUCKETS - 1;

/// The resources that make up a node's load, if it has any of them.
const MAIN_RESOURCES: [ResourceId; 3] = [ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU];

pub fn bucket_of(policy: NodePolicy) -> fn(&NodeResources) -> usize {
    match policy {
        NodePolicy::Spread => fullness,
        NodePolicy::Even => fullness_with_slots,
        NodePolicy::Pack | NodePolicy::Fragmentation => |resources| FULLEST - fullness(resources),
    }
}

/// For the index of idle room: the more that is free, the earlier, in steps of a quarter of a doubling.
pub fn idlest_first(resources: &NodeResources) -> usize {
    let doublings = |amount: i64| (amount.max(1) as f64).log2();
    let free = resources.free();
    let steps =
        4.0 * (doublings(free[ResourceId::CPU]) + doublings(free[ResourceId::MEMORY] >> 20));
    FULLEST.saturating_sub(steps as usize)
}

fn fullness(resources: &NodeResources) -> usize {
    bucket_for(resources, load(resources))
}

/// Tasks that ask for little or nothing barely change a node's load, but each takes a slot.
fn fullness_with_slots(resources: &NodeResources) -> usize {
    let (load, slots) = (load(resources), mean_load(resources, [ResourceId::SLOTS]));
    bucket_for(resources, slots.map_or(load, |slots| slots.midpoint(load)))
}

/// 0 for an empty node. Any other is from 1 to `FULLEST`, in equal steps of load.
#[inline]
fn bucket_for(resources: &NodeResources, load: f64) -> usize {
    if resources.is_empty() {
        return 0;
    }
    ((load * FULLEST as f64) as usize).min(FULLEST - 1) + 1
}

#[inline]
fn load(resources: &NodeResources) -> f64 {
    let main = mean_load(resources, MAIN_RESOURCES);
    main.or_else(|| mean_load(resources, ResourceId::all())).unwrap_or(0.0)
}

/// The mean share in use, over those of the resources that the node has a bounded amount of.
#[inline]
fn mean_load(
    resources: &NodeResources,
    listed: impl IntoIterator<Item = ResourceId>,
) -> Option<f64> {
    let (mut sum, mut count) = (0.0, 0.0);
    for resource in listed {
        let capacity = resources.capacity()[resource];
        if (1..UNLIMITED).contains(&capacity) {
            sum += (capacity - resources.free()[resource]) as f64 / capacity as f64;
            count += 1.0;
        }
    }
    (count > 0.0).then(|| sum / count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Demand, ResourceSet, Resources};

    const CPU: ResourceId = ResourceId::CPU;
    const MEMORY: ResourceId = ResourceId::MEMORY;
    const SLOTS: ResourceId = ResourceId::SLOTS;

    /// A node with one task.
    fn node(capacity: &[(ResourceId, i64)], used: &[(ResourceId, i64)]) -> NodeResources {
        let mut resources =
            NodeResources::new(capacity.iter().copied().collect(), ResourceSet::EMPTY);
        resources.take(&Demand::new(used.iter().copied().collect(), ResourceSet::EMPTY), &[]);
        resources
    }

    #[test]
    fn any_task_at_all_sets_a_node_apart_from_empty_ones() {
        let empty = NodeResources::new(Resources::UNLIMITED, ResourceSet::EMPTY);
        let barely_used = node(&[(CPU, 1 << 40), (SLOTS, UNLIMITED)], &[]);
        let [spread, pack] = [NodePolicy::Spread, NodePolicy::Pack].map(bucket_of);
        assert_eq!((spread(&empty), spread(&barely_used)), (0, 1));
        assert_eq!((pack(&empty), pack(&barely_used)), (FULLEST, FULLEST - 1));
    }

    #[test]
    fn load_is_the_mean_over_the_main_resources_that_the_node_has() {
        let resources = node(&[(CPU, 4), (MEMORY, 8), (SLOTS, 1)], &[(CPU, 3), (MEMORY, 2)]);
        assert_eq!(fullness(&resources), 1 + FULLEST / 2);
    }

    #[test]
    fn a_node_without_them_is_judged_by_its_other_bounds() {
        assert_eq!(fullness(&node(&[(SLOTS, 4)], &[])), 1 + FULLEST / 4);
        assert_eq!(fullness(&node(&[(SLOTS, UNLIMITED)], &[])), 1);
    }

    #[test]
    fn a_node_shrunk_under_its_tasks_is_fullest() {
        assert_eq!(fullness(&node(&[(CPU, 1), (SLOTS, 9)], &[(CPU, 1 << 50)])), FULLEST);
    }
}
