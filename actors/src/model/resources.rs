//! Resource vectors: one integer for each resource, in millicores, bytes, thousandths of a device
//! or whole counts.

use std::fmt;
use std::ops::{Index, IndexMut};

/// How many resources may exist, the built-in ones included. A configuration with more is refused.
pub const RESOURCES_MAX: usize = 16;

/// The amount of a resource that nothing bounds.
pub const UNLIMITED: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceId(u8);

impl ResourceId {
    pub const CPU: Self = Self(0);
    pub const MEMORY: Self = Self(1);
    pub const GPU: Self = Self(2);
    /// Each task takes one.
    pub const SLOTS: Self = Self(3);
    /// Declared resources are numbered from here.
    pub const BUILT_IN: usize = 4;

    pub fn new(index: usize) -> Option<Self> {
        (index < RESOURCES_MAX).then_some(Self(index as u8))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..RESOURCES_MAX as u8).map(Self)
    }

    pub fn index(self) -> usize {
        usize::from(self.0) % RESOURCES_MAX
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceSet(u16);

impl ResourceSet {
    pub const EMPTY: Self = Self(0);

    pub fn with(self, resource: ResourceId) -> Self {
        Self(self.0 | 1 << resource.index())
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Without the built-in resources.
    pub fn declared(self) -> Self {
        Self(self.0 >> ResourceId::BUILT_IN << ResourceId::BUILT_IN)
    }

    pub fn contains(self, resource: ResourceId) -> bool {
        self.0 & 1 << resource.index() != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = ResourceId> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| ResourceId(rest.trailing_zeros() as u8))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<ResourceId> for ResourceSet {
    fn from_iter<I: IntoIterator<Item = ResourceId>>(resources: I) -> Self {
        resources.into_iter().fold(Self::EMPTY, Self::with)
    }
}

/// Signed, because a free amount goes below zero when a node shrinks under its tasks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Resources([i64; RESOURCES_MAX]);

impl Resources {
    pub const ZERO: Self = Self([0; RESOURCES_MAX]);
    pub const UNLIMITED: Self = Self([UNLIMITED; RESOURCES_MAX]);

    pub fn with(mut self, resource: ResourceId, amount: i64) -> Self {
        self[resource] = amount;
        self
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        ResourceId::all()
            .map(|resource| (resource, self[resource]))
            .filter(|&(_, amount)| amount != 0)
    }

    /// The larger amount of each resource.
    pub fn max_each(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine = theirs.max(*mine));
        self
    }

    /// The smaller amount of each resource.
    pub fn min_each(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine = theirs.min(*mine));
        self
    }

    /// Stops at [`UNLIMITED`]: for totals that are shown or compared, never taken back.
    pub fn saturating_add(mut self, other: &Self) -> Self {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine = mine.saturating_add(theirs);
        }
        self
    }

    pub fn saturating_sub(mut self, other: &Self) -> Self {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine = mine.saturating_sub(theirs);
        }
        self
    }
}

impl Index<ResourceId> for Resources {
    type Output = i64;

    fn index(&self, resource: ResourceId) -> &i64 {
        &self.0[resource.index()]
    }
}

impl IndexMut<ResourceId> for Resources {
    fn index_mut(&mut self, resource: ResourceId) -> &mut i64 {
        &mut self.0[resource.index()]
    }
}

impl FromIterator<(ResourceId, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (ResourceId, i64)>>(amounts: I) -> Self {
        let set = |all: Self, (resource, amount)| all.with(resource, amount);
        amounts.into_iter().fold(Self::ZERO, set)
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts = self.iter().map(|(resource, amount)| (resource.0, amount));
        f.debug_map().entries(amounts).finish()
    }
}
