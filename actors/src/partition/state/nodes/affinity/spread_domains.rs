//! The domains that a spread is measured over, and how full the emptiest is.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{NodeId, NodeSet};
use crate::partition::state::nodes::label_index::Domain;

#[derive(Clone, Debug, Default)]
pub(super) struct SpreadDomains {
    nodes: NodeSet,
    /// Each with how many of those nodes it has.
    domains: FxHashMap<Domain, u32>,
    /// By each count above zero, how many domains have it.
    levels: BTreeMap<u32, usize>,
    occupied: usize,
}

impl SpreadDomains {
    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(node)
    }

    pub fn domains(&self) -> impl ExactSizeIterator<Item = Domain> {
        self.domains.keys().copied()
    }

    pub fn add(&mut self, node: NodeId, domain: Domain) {
        self.nodes.set(node, true);
        *self.domains.entry(domain).or_default() += 1;
    }

    /// Its tasks have stopped counting.
    pub fn remove(&mut self, node: NodeId, domain: Domain) {
        self.nodes.set(node, false);
        let nodes = self.domains.get_mut(&domain).expect("the node was added");
        *nodes -= 1;
        if *nodes == 0 {
            self.domains.remove(&domain);
        }
    }

    /// Some domain's count has changed.
    pub fn shift(&mut self, from: u32, to: u32) {
        if let Some(domains) = self.levels.get_mut(&from) {
            (*domains, self.occupied) = (*domains - 1, self.occupied - 1);
            (*domains == 0).then(|| self.levels.remove(&from));
        }
        if to > 0 {
            *self.levels.entry(to).or_default() += 1;
            self.occupied += 1;
        }
    }

    pub fn lowest(&self) -> u32 {
        let all_occupied = self.occupied == self.domains.len();
        self.levels.keys().next().copied().filter(|_| all_occupied).unwrap_or(0)
    }
}
