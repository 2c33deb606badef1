//! One run of one task, as the actors pass it among themselves.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Allocation, Seq};

/// A task that is placed again is a new tenancy, with a new `placement`.
#[derive(Clone, Debug)]
pub(crate) struct Tenancy {
    pub placement: Seq,
    pub allocation: Arc<Allocation>,
}

/// A batch for one app or node, which mostly has one member.
pub(crate) type Tenancies = SmallVec<[Tenancy; 1]>;

impl Deref for Tenancy {
    type Target = Allocation;

    fn deref(&self) -> &Allocation {
        &self.allocation
    }
}

impl Tenancy {
    /// Splits into one batch for each key, keeping the order inside a batch.
    pub fn batches<K: Ord + Copy>(
        tenancies: impl IntoIterator<Item = Self>,
        key: impl Fn(&Allocation) -> K,
    ) -> impl Iterator<Item = (K, Tenancies)> {
        let mut keyed: SmallVec<[(K, Self); 1]> =
            tenancies.into_iter().map(|tenancy| (key(&tenancy), tenancy)).collect();
        keyed.sort_by_key(|&(key, _)| key);
        let mut rest = keyed.into_iter();
        std::iter::from_fn(move || {
            let &(key, _) = rest.as_slice().first()?;
            let size = rest.as_slice().iter().take_while(|(other, _)| *other == key).count();
            Some((key, rest.by_ref().take(size).map(|(_, tenancy)| tenancy).collect()))
        })
    }
}
