//! Totals of opportunistic tasks.

use super::Resources;

/// What the opportunistic tasks of one app or one account have been lent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Loans {
    pub used: Resources,
    /// The part of `used` that has been told to stop.
    pub leaving: Resources,
}

impl Loans {
    pub fn add(&mut self, more: &Self) {
        self.used = self.used.saturating_add(&more.used);
        self.leaving = self.leaving.saturating_add(&more.leaving);
    }
}
