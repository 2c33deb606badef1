//! A better request for tasks whose peak use was far from what they asked for.

use std::time::Duration;

use allotter_actors::model::{ResourceId, Resources, Usage};

use super::Catalog;

/// A shorter run has too few samples to tell what it needs.
pub const TELLING_RUN_MIN: Duration = Duration::from_secs(5);

/// A request is too large at this many times the peak.
const WASTEFUL: i64 = 2;
/// A suggestion is the peak and this part more. A peak that is as far above its request is too high.
const HEADROOM_DIVISOR: i64 = 4;

/// Each resource with the least difference that is worth a word, and what suggestions round up to.
const SCALES: [(ResourceId, i64, i64); 2] =
    [(ResourceId::CPU, 1000, 100), (ResourceId::MEMORY, 128 << 20, 64 << 20)];

/// The peak use of an app's measured tasks that asked for the same cpu and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peak {
    pub requested: Usage,
    pub peak: Usage,
    pub tasks: u32,
    pub longest_run: Duration,
    /// Whether every task ran to its end. One that was cut short might have gone on to use more.
    pub all_finished: bool,
}

impl Peak {
    /// Has only the resources in which another request is called for, within the catalog's limits.
    pub fn suggestion(&self, catalog: &Catalog) -> Option<Resources> {
        let with_headroom = |amount: i64| amount.saturating_add(amount / HEADROOM_DIVISOR);
        let is_telling = self.longest_run >= TELLING_RUN_MIN;
        let better = |(id, difference_min, step): (ResourceId, i64, i64)| {
            let (asked, peak) = (self.requested.resources()[id], self.peak.resources()[id]);
            // Memory that was taken was needed, however short the run.
            let too_small = peak > with_headroom(asked) && (is_telling || id == ResourceId::MEMORY);
            let too_large = peak <= asked / WASTEFUL && is_telling && self.all_finished;
            if !(too_small || too_large) || (asked - peak).abs() < difference_min {
                return None;
            }
            let rounded = ((with_headroom(peak) - 1).max(0) / step + 1).saturating_mul(step);
            let limits = catalog.limits(id);
            let allowed = limits.max.map_or(rounded, |max| max.min(rounded));
            let granted = limits.grant(allowed, catalog.kind(id)).ok()?;
            (if too_small { granted > asked } else { granted < asked }).then_some((id, granted))
        };
        let suggested: Resources = SCALES.into_iter().filter_map(better).collect();
        (suggested != Resources::ZERO).then_some(suggested)
    }
}
