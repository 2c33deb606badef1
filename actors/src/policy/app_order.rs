//! The order of apps in a leaf queue.

use std::cmp::Reverse;
use std::time::Duration;

use super::Score;
use crate::model::{App, AppId};

/// Added to both the wait and the predicted length, so that very short apps do not swamp the order.
const SMOOTHING: Duration = Duration::from_secs(10 * 60);

/// After this long an app goes first come, first served, ahead of all that have waited less.
const AGED_AFTER: Duration = Duration::from_secs(36 * 3600);

/// The lowest goes first, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    score: Score,
    pub app: AppId,
}

impl Rank {
    /// The score is [`Score::FIRST`] for `fifo`, the app's dominant share for `fair`, and
    /// [`responsiveness`] for `responsive`.
    pub fn new(app: &App, score: Score) -> Self {
        Self { priority: Reverse(app.request.priority), score, app: app.id }
    }

    pub fn with_score(self, score: Score) -> Self {
        Self { score, ..self }
    }

    pub fn priority(self) -> i32 {
        self.priority.0
    }
}

/// Lower for an app that has waited longer for its predicted length.
pub fn responsiveness(waited: Duration, predicted: Duration) -> Score {
    if waited >= AGED_AFTER {
        return Score::FIRST;
    }
    Score::new(predicted.saturating_add(SMOOTHING).div_duration_f64(waited + SMOOTHING))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_short_app_overtakes_a_long_one_until_that_has_aged() {
        assert!(responsiveness(HOUR, HOUR / 60) < responsiveness(35 * HOUR, 100 * HOUR));
        assert!(responsiveness(HOUR, HOUR / 60) > responsiveness(36 * HOUR, 100 * HOUR));
    }
}
