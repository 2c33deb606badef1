//! How crowded a node is for a task, by the replicas of it that are there and in the node's domain.

/// What one replica counts for on the same node, and in the same domain.
#[derive(Clone, Copy, Debug)]
pub struct SpreadWeights {
    node: u64,
    domain: u64,
}

impl SpreadWeights {
    pub fn new(nodes: usize, domains: usize) -> Self {
        Self { node: weight(nodes), domain: weight(domains) }
    }

    /// The lowest is best. Those in the domain include those on the node.
    pub fn crowding(self, on_node: u32, in_domain: u32) -> u64 {
        self.node * u64::from(on_node) + self.domain * u64::from(in_domain)
    }
}

/// Sharing one of many places counts for more than sharing one of a few, as in kube-scheduler's topology
/// spread. It is in whole thousandths, so that equal counts tie exactly.
fn weight(places: usize) -> u64 {
    (1000.0 * (places as f64 + 2.0).ln()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_shared_only_once_the_other_zone_is_far_ahead() {
        let weights = SpreadWeights::new(11, 2);
        assert!(weights.crowding(0, 2) < weights.crowding(1, 1));
        assert!(weights.crowding(0, 3) > weights.crowding(1, 1));
    }
}
