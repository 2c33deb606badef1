//! What each shape has learnt about the index, and the nodes that it looks among.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::{Finder, Search};
use crate::model::{NodeSet, Shape, ShapeId};
use crate::partition::state::nodes::{AffinityIndex, Stamp};

/// Searches kept for shapes that no longer wait, since the same shapes tend to come again.
const IDLE_SEARCHES_KEPT: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Searches(FxHashMap<ShapeId, CachedSearch>);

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
        finder: &Finder,
        affinity_index: &'a AffinityIndex,
    ) -> (&'a mut Search, Option<&'a NodeSet>) {
        let selected =
            shape.require.as_ref().and_then(|require| affinity_index.label_index.cached(require));
        let start = || {
            let mut beside = affinity_index.beside(shape);
            beside.iter_mut().zip(selected).for_each(|(beside, nodes)| beside.intersect(nodes));
            let require = shape.require.as_ref().map(|require| require.number);
            let is_plain =
                shape.require.is_none() && shape.affinity_terms.is_none() && !shape.has_command;
            let search = finder.search(!is_plain);
            CachedSearch { search, require, beside, started: affinity_index.now() }
        };
        let cached = self.0.entry(shape.id).or_insert_with(start);
        if affinity_index.widened_since(shape, cached.started) {
            *cached = start();
        }
        (&mut cached.search, cached.beside.as_ref().or(selected))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Drops the searches of shapes that do not wait, once there are many more than `classes`. Returns
    /// the selectors that are then still in use.
    pub fn tidy(
        &mut self,
        classes: usize,
        waiting: impl Iterator<Item = ShapeId>,
    ) -> Option<FxHashSet<u64>> {
        (self.0.len() > 2 * classes + IDLE_SEARCHES_KEPT).then(|| {
            let waiting: FxHashSet<ShapeId> = waiting.collect();
            self.0.retain(|shape, _| waiting.contains(shape));
            self.0.values().filter_map(|cached| cached.require).collect()
        })
    }
}
