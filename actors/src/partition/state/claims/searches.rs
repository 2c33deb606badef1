//! What each shape has learnt about the index, and the nodes that it looks among.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::{Finder, Search};
use crate::model::{NodeSet, Shape, ShapeId};
use crate::partition::state::nodes::{AffinityIndex, Overlap, Stamp};

/// Searches kept for shapes that no longer wait, since the same shapes tend to come again.
const IDLE_SEARCHES_KEPT: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Searches {
    /// Tasks of one shape may differ in their time limits, and so in the maintenance windows that bar them.
    by_shape: FxHashMap<(ShapeId, Overlap), CachedSearch>,
    /// How many the last sweep left.
    kept: usize,
}

#[derive(Clone)]
struct CachedSearch {
    search: Search,
    /// The number of its selector.
    require: Option<u64>,
    /// The selected nodes that have what it must be beside.
    beside: Option<NodeSet>,
    started: Stamp,
}

impl Searches {
    /// A search starts over when a rule may have opened nodes that it has passed.
    pub fn of<'a>(
        &'a mut self,
        shape: &Shape,
        windows: Overlap,
        finder: &Finder,
        affinity_index: &'a AffinityIndex,
    ) -> (&'a mut Search, Option<&'a NodeSet>) {
        let selected =
            shape.require.as_ref().and_then(|require| affinity_index.label_index.cached(require));
        let start = || {
            let mut beside = affinity_index.beside(shape);
            beside.iter_mut().zip(selected).for_each(|(beside, nodes)| beside.intersect(nodes));
            let require = shape.require.as_ref().map(|require| require.number);
            let is_plain = shape.require.is_none()
                && shape.affinity_terms.is_none()
                && shape.replica_set.is_none()
                && !shape.has_command;
            let search = finder.search(!is_plain);
            CachedSearch { search, require, beside, started: affinity_index.now() }
        };
        let cached = self.by_shape.entry((shape.id, windows)).or_insert_with(start);
        if affinity_index.widened_since(shape, cached.started) {
            *cached = start();
        }
        (&mut cached.search, cached.beside.as_ref().or(selected))
    }

    pub fn clear(&mut self) {
        self.by_shape.clear();
        self.kept = 0;
    }

    /// Drops the searches of shapes that do not wait, once their number has doubled since the last
    /// sweep. Returns the selectors that are then still in use.
    pub fn tidy(&mut self, waiting: impl Iterator<Item = ShapeId>) -> Option<FxHashSet<u64>> {
        (self.by_shape.len() > 2 * self.kept + IDLE_SEARCHES_KEPT).then(|| {
            let waiting: FxHashSet<ShapeId> = waiting.collect();
            self.by_shape.retain(|(shape, _), _| waiting.contains(shape));
            self.kept = self.by_shape.len();
            self.by_shape.values().filter_map(|cached| cached.require).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::NodeIndex;
    use crate::model::NodePolicy;
    use crate::partition::state::fixture::{Nodes, shape};
    use crate::policy::node_score;

    #[test]
    fn searches_that_outlast_a_sweep_are_not_swept_again_until_they_have_doubled() {
        let finder = Finder::new(&NodeIndex::new(64, node_score::bucket_of(NodePolicy::Pack)));
        let (nodes, mut searches) = (Nodes::of(&[]), Searches::default());
        let mut sweeps_with = |count: i64| {
            for amount in 0..count {
                searches.of(&shape(amount), Overlap::NONE, &finder, nodes.cache.affinity_index());
            }
            searches.tidy((0..900).map(ShapeId)).is_some()
        };
        assert!(sweeps_with(900));
        assert!(!sweeps_with(900));
        assert!(!sweeps_with(1800));
        assert!(sweeps_with(2100));
        assert_eq!(searches.by_shape.len(), 900);
    }
}
