//! Amounts of resources at half the size, which compare and merge in a few instructions. Summaries
//! use them, rounded whichever way lets no search miss anything.

use std::ops::Index;

use crate::model::{RESOURCES_MAX, ResourceId, Resources};

/// Makes up for the rounding in a division.
const SLACK: f32 = 1.0 + 4.0 * f32::EPSILON;

/// None is negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::partition) struct Rounded([f32; RESOURCES_MAX]);

impl Rounded {
    pub const ZERO: Self = Self([0.0; RESOURCES_MAX]);
    /// More than any amount.
    pub const INFINITE: Self = Self([f32::INFINITY; RESOURCES_MAX]);

    pub fn up(amounts: &Resources) -> Self {
        Self::of(amounts, |exact, near| if (near as i64) < exact { near.next_up() } else { near })
    }

    pub fn down(amounts: &Resources) -> Self {
        Self::of(amounts, |exact, near| if (near as i64) > exact { near.next_down() } else { near })
    }

    fn of(amounts: &Resources, round: impl Fn(i64, f32) -> f32) -> Self {
        let mut rounded = Self::ZERO;
        for (resource, amount) in amounts.iter().filter(|&(_, amount)| amount > 0) {
            rounded.0[resource.index()] = round(amount, amount as f32);
        }
        rounded
    }

    pub fn get(&self, resource: ResourceId) -> i64 {
        self[resource] as i64
    }

    #[inline]
    pub fn lower_to(&mut self, other: &Self) {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine = if theirs < *mine { theirs } else { *mine };
        }
    }

    #[inline]
    pub fn raise_to(&mut self, other: &Self) {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine = if theirs > *mine { theirs } else { *mine };
        }
    }

    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        // `&` lets the compiler test several resources at once.
        self.0.iter().zip(room.0).fold(true, |fits, (&amount, room)| fits & (amount <= room))
    }

    /// At least as many times as it fits.
    pub fn copies_in(&self, room: &Self) -> u32 {
        let listed = self.0.iter().zip(room.0).filter(|&(&amount, _)| amount > 0.0);
        listed.map(|(amount, room)| (room / amount * SLACK) as u32).min().unwrap_or(u32::MAX)
    }
}

impl Index<ResourceId> for Rounded {
    type Output = f32;

    fn index(&self, resource: ResourceId) -> &f32 {
        &self.0[resource.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(amount: i64) -> Resources {
        Resources::ZERO.with(ResourceId::MEMORY, amount)
    }

    #[test]
    fn rounding_never_hides_a_fit_or_an_excess() {
        for amount in [1, 4000, (1 << 33) + 1, (1 << 33) - 1, 999_999_999_999, i64::MAX / 4] {
            let (asked, less) = (memory(amount), memory(amount - 1));
            assert!(Rounded::down(&asked).fits_in(&Rounded::up(&asked)));
            assert!(!Rounded::up(&asked).fits_in(&Rounded::down(&less)));
            assert_eq!(Rounded::down(&asked).copies_in(&Rounded::up(&memory(3 * amount))), 3);
        }
    }

    #[test]
    fn an_overdrawn_resource_keeps_out_only_what_asks_for_it() {
        let room = Rounded::up(&memory(-5));
        assert!(Rounded::ZERO.fits_in(&room));
        assert!(!Rounded::down(&memory(1)).fits_in(&room));
    }
}
