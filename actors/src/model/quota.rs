//! Guarantees and maximums, as amounts or as parts of a partition's capacity.

use super::{ResourceId, Resources, UNLIMITED};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Amount(i64),
    /// A part of the partition's present capacity: 25% is 250,000.
    Millionths(u32),
}

impl Bound {
    /// A part is rounded down, but never to nothing.
    pub fn resolve(self, capacity: i64) -> i64 {
        match self {
            Self::Amount(amount) => amount,
            Self::Millionths(0) => 0,
            Self::Millionths(_) if capacity == 0 || capacity == UNLIMITED => capacity,
            Self::Millionths(part) => {
                let amount = i128::from(capacity) * i128::from(part) / 1_000_000;
                i64::try_from(amount).unwrap_or(UNLIMITED).max(1)
            }
        }
    }
}

/// Bounds on some resources. It says nothing of those that it does not list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota(Vec<(ResourceId, Bound)>);

impl Quota {
    pub fn bounds(&self) -> impl Iterator<Item = (ResourceId, Bound)> + '_ {
        self.0.iter().copied()
    }

    /// The listed amounts, in a partition of this capacity.
    pub fn resolve(&self, capacity: &Resources) -> impl Iterator<Item = (ResourceId, i64)> {
        self.bounds().map(|(resource, bound)| (resource, bound.resolve(capacity[resource])))
    }
}

impl FromIterator<(ResourceId, Bound)> for Quota {
    fn from_iter<I: IntoIterator<Item = (ResourceId, Bound)>>(bounds: I) -> Self {
        let mut bounds: Vec<_> = bounds.into_iter().collect();
        bounds.sort_by_key(|&(resource, _)| resource);
        Self(bounds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_rounds_down_but_not_to_nothing() {
        assert_eq!(Bound::Millionths(500_000).resolve(5), 2);
        assert_eq!(Bound::Millionths(10_000).resolve(4), 1);
        assert_eq!(Bound::Millionths(10_000).resolve(0), 0);
        assert_eq!(Bound::Millionths(0).resolve(100), 0);
    }

    #[test]
    fn a_part_of_a_huge_capacity_does_not_wrap() {
        assert_eq!(Bound::Millionths(500_000).resolve(1 << 62), 1 << 61);
        assert_eq!(Bound::Millionths(500_000).resolve(UNLIMITED), UNLIMITED);
    }
}
