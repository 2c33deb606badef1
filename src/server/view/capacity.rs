//! The parts of the capacity that shares are of.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{Resources, Time};

use super::View;

#[derive(Clone, Copy, Debug, Default)]
pub struct Capacities {
    /// What allocations are a share of. As for guarantees, a node that is drained or in maintenance counts only
    /// for what still runs on it.
    pub usable: Resources,
    /// What use is a share of: the nodes with a fresh measurement.
    pub measured: Resources,
}

impl Capacities {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            usable: self.usable.saturating_add(&other.usable),
            measured: self.measured.saturating_add(&other.measured),
        }
    }
}

impl View {
    /// By partition. One with no node is left out.
    pub fn capacities(&self, now: Time) -> HashMap<Arc<str>, Capacities> {
        let mut partitions = HashMap::<_, Capacities>::new();
        self.each_node(|entry| {
            let usable = if entry.availability.is_open(now) {
                entry.capacity
            } else {
                entry.used.saturating_add(&entry.lent).min_each(&entry.capacity)
            };
            let measured = entry.sample(now).map_or(Resources::ZERO, |_| entry.capacity);
            let sums = partitions.entry(entry.node.partition.clone()).or_default();
            *sums = sums.plus(Capacities { usable, measured });
        });
        partitions
    }
}
