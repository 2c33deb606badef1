//! A ratio that can be sorted.

/// A number that is not negative. Such floats sort as their bits do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score(u64);

impl Score {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u64::MAX);

    pub fn new(ratio: f64) -> Self {
        debug_assert!(ratio.is_sign_positive() && !ratio.is_nan());
        Self(ratio.to_bits())
    }

    pub fn value(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// As a [`Score`], at half the size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoundedScore(u32);

impl RoundedScore {
    pub fn new(ratio: f64) -> Self {
        Self((Score::new(ratio).value() as f32).to_bits())
    }
}
