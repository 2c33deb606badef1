//! The nodes that have been found too full for a demand. Shapes that differ only in their
//! constraints share this, or under `pack` each would walk over the same full nodes.

use crate::model::{Demand, NodeId, NodeSet};

/// Demands that are remembered. One more takes the place of the oldest.
const DEMANDS_MAX: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct TooFull {
    sets: Vec<(Demand, NodeSet)>,
    added: usize,
}

impl TooFull {
    /// The number of the demand's set, which holds until the next call.
    pub fn set_for(&mut self, demand: &Demand) -> usize {
        self.sets.iter().position(|(known, _)| known == demand).unwrap_or_else(|| {
            let (set, fresh) = (self.added % DEMANDS_MAX, (demand.clone(), NodeSet::default()));
            self.added += 1;
            match self.sets.get_mut(set) {
                Some(oldest) => *oldest = fresh,
                None => self.sets.push(fresh),
            }
            set
        })
    }

    pub fn nodes(&self, set: usize) -> &NodeSet {
        &self.sets[set].1
    }

    pub fn add(&mut self, set: usize, node: NodeId) {
        self.sets[set].1.set(node, true);
    }

    pub fn freed(&mut self, node: NodeId) {
        self.sets.iter_mut().for_each(|(_, nodes)| nodes.set(node, false));
    }
}
