//! The order of apps in a leaf queue.

use std::cmp::Reverse;
use std::time::Duration;

use super::queue_order::PastShare;
use super::{RoundedScore, Score};
use crate::model::{App, AppId, Time};

/// Added to the predicted length, so that a wait counts even for an app that is predicted to take no time.
const LENGTH_OFFSET: Duration = Duration::from_secs(10);

/// Added to the wait. Short waits then barely change the order, so a hold seldom passes to another app.
const WAIT_OFFSET: Duration = Duration::from_secs(12 * 3600);

/// After this long an app goes first come, first served, ahead of all that have waited less.
const AGED_AFTER: Duration = Duration::from_secs(33 * 3600);

/// Scales any time to less than the lowest ratio of a length to a wait.
const SENIORITY_SCALE: f64 = 1e-20;

/// The lowest goes first, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    user: UserRank,
    score: Score,
    pub app: AppId,
}

/// Orders the users of a `fair` leaf. The default is first, and is that of every app elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserRank {
    pub share: UserShare,
    /// The number of the user's oldest waiting app.
    pub oldest: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserShare {
    blended: RoundedScore,
    past: RoundedScore,
}

impl UserShare {
    pub fn new(present: Score, past: PastShare) -> Self {
        let (blended, past) = past.blend(present, 1.0);
        Self { blended: RoundedScore::new(blended.value()), past }
    }
}

impl Rank {
    /// The score is [`Score::FIRST`] for `fifo`, the app's dominant share for `fair`, and
    /// [`responsiveness`] for `responsive`.
    pub fn new(app: &App, score: Score) -> Self {
        Self {
            priority: Reverse(app.request.priority),
            user: UserRank::default(),
            score,
            app: app.id,
        }
    }

    pub fn with_score(self, score: Score) -> Self {
        Self { score, ..self }
    }

    pub fn with_user(self, user: UserRank) -> Self {
        Self { user, ..self }
    }

    pub fn priority(self) -> i32 {
        self.priority.0
    }
}

/// Lower for an app that became eligible earlier, and below the score of any app that has not aged.
pub fn seniority(eligible_since: Time) -> Score {
    Score::new(eligible_since.as_secs_f64() * SENIORITY_SCALE)
}

/// Lower for an app that has waited longer for its predicted length.
pub fn responsiveness(eligible_since: Time, now: Time, predicted: Duration) -> Score {
    let waited = now.since(eligible_since);
    if waited >= AGED_AFTER {
        return seniority(eligible_since);
    }
    Score::new(predicted.saturating_add(LENGTH_OFFSET).div_duration_f64(waited + WAIT_OFFSET))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_short_app_overtakes_a_long_one_until_that_has_aged() {
        let score = |waited: u32, predicted| {
            responsiveness(Time::ZERO + (40 - waited) * HOUR, Time::ZERO + 40 * HOUR, predicted)
        };
        assert!(score(1, HOUR / 60) < score(32, 100 * HOUR));
        assert!(score(1, HOUR / 60) > score(33, 100 * HOUR));
        assert!(score(34, 100 * HOUR) < score(33, HOUR));
    }
}
