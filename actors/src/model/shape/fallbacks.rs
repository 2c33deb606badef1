//! The shapes of a task at each of its [sizes](crate::model::Constraints::fallbacks). Size 0 is the one that it
//! asks for first.
//!
//! A fallback's shape points to the shape that was asked for, so that one cannot point back. It is made when it is
//! needed, and gets the same id each time.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Preferring, Shape, Tiers};
use crate::model::{Resources, ShapeId};

/// The size is in the top byte of the id. The registry's ids never reach that, and those of whole nodes fill it.
const SIZE_SHIFT: u32 = 56;

impl Shape {
    /// For a shape as it was asked for.
    pub(crate) fn size_count(&self) -> usize {
        1 + self.fallbacks.as_ref().map_or(0, |fallbacks| fallbacks.len())
    }

    /// Which of its task's sizes it has.
    pub(crate) fn size(&self) -> usize {
        if self.demand.is_exclusive() { 0 } else { (self.id.0 >> SIZE_SHIFT) as usize }
    }

    /// The least that any of its sizes has of each resource.
    pub(crate) fn least(&self) -> Resources {
        let fallbacks = self.fallbacks.iter().flat_map(|fallbacks| fallbacks.iter());
        fallbacks.fold(*self.demand.resources(), |least, one| least.min_each(one.resources()))
    }

    /// The same task at this size, or at its last if it has fewer.
    #[inline]
    pub(crate) fn at_size(self: &Arc<Self>, size: usize) -> Cow<'_, Arc<Self>> {
        let asked = if self.size() > 0 { self.as_asked() } else { self };
        match size.min(asked.size_count() - 1) {
            0 => Cow::Borrowed(asked),
            size => Cow::Owned(asked.fallback(size)),
        }
    }

    /// The shapes of all its sizes, in order.
    pub(crate) fn sizes(self: &Arc<Self>) -> impl Iterator<Item = Cow<'_, Arc<Self>>> {
        (0..self.size_count()).map(|size| self.at_size(size))
    }

    fn fallback(self: &Arc<Self>, size: usize) -> Arc<Self> {
        let fallbacks = self.fallbacks.as_ref().expect("the shape has such a size");
        let preferring = self.preferring.as_deref().map(|own| Preferring {
            plain: own.plain.fallback(size),
            tiers: match &own.tiers {
                Tiers::Around(names) => Tiers::Around(names.clone()),
                Tiers::Listed(tiers) => Tiers::Listed(
                    tiers.iter().map(|(shape, step)| (shape.fallback(size), *step)).collect(),
                ),
            },
            named_nodes: own.named_nodes.clone(),
        });
        Arc::new(Self {
            id: ShapeId(self.id.0 | (size as u64) << SIZE_SHIFT),
            demand: fallbacks[size - 1].clone(),
            program: self.program.clone(),
            require: self.require.clone(),
            affinity_terms: self.affinity_terms.clone(),
            preferring: preferring.map(Box::new),
            with_soft_rules: self.with_soft_rules.iter().map(|one| one.fallback(size)).collect(),
            replica_set: self.replica_set.clone(),
            compact: self.compact.clone(),
            fallbacks: None,
            asked: Some(Arc::clone(self)),
            ..**self
        })
    }
}
