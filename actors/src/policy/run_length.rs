//! Predicts how long an app will run, from the runs of its user that have already ended.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::AppId;

/// For a user with no ended run, where the app has no time limit either.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(3600);

/// A queue forgets nobody while it knows fewer users than this.
const USERS_KEPT: usize = 200;

/// Past that, it forgets users whose last run ended this many apps ago. Apps are numbered across all
/// queues, so this bounds what the queues keep together.
const APPS_UNTIL_FORGOTTEN: u64 = 100_000;

/// Each user's last two runs.
#[derive(Clone, Debug, Default)]
pub struct RunLengths {
    by_user: HashMap<String, LastRuns>,
    /// The highest number of an app that has ended here.
    newest_app: u64,
    /// How many users the last sweep left.
    kept: usize,
}

#[derive(Clone, Debug)]
struct LastRuns {
    lengths: [Duration; 2],
    /// The queue's `newest_app` when the second ended.
    newest_app: u64,
}

impl RunLengths {
    pub fn record(&mut self, user: &str, app: AppId, length: Duration) {
        let newest_app = self.newest_app.max(app.0);
        self.newest_app = newest_app;
        if let Some(runs) = self.by_user.get_mut(user) {
            *runs = LastRuns { lengths: [runs.lengths[1], length], newest_app };
            return;
        }
        if self.by_user.len() >= USERS_KEPT.max(2 * self.kept) {
            self.by_user.retain(|_, runs| newest_app - runs.newest_app < APPS_UNTIL_FORGOTTEN);
            self.kept = self.by_user.len();
        }
        self.by_user.insert(user.to_owned(), LastRuns { lengths: [length; 2], newest_app });
    }

    pub fn predict(&self, user: &str, time_limit: Option<Duration>) -> Duration {
        let mean = self.by_user.get(user).map(|runs| runs.lengths[0] / 2 + runs.lengths[1] / 2);
        mean.into_iter().chain(time_limit).min().unwrap_or(UNKNOWN_LENGTH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_of_the_last_two_runs_is_capped_by_the_limit() {
        let seconds = Duration::from_secs;
        let mut lengths = RunLengths::default();
        [900, 10, 30].into_iter().for_each(|length| lengths.record("u", AppId(0), seconds(length)));
        assert_eq!(lengths.predict("u", None), seconds(20));
        assert_eq!(lengths.predict("u", Some(seconds(15))), seconds(15));
        assert_eq!(lengths.predict("other", Some(seconds(7200))), seconds(7200));
    }

    #[test]
    fn users_who_come_once_are_forgotten_and_a_regular_is_not() {
        let (mut lengths, length) = (RunLengths::default(), Duration::from_secs(5));
        // This queue gets one of every 2,000 apps.
        for app in (0..2_000_000).step_by(2000) {
            let user = if app % 50_000 == 0 { "regular".into() } else { app.to_string() };
            lengths.record(&user, AppId(app), length);
            assert!(lengths.by_user.len() <= USERS_KEPT);
            assert_eq!(lengths.predict("regular", None), length);
        }
        assert_eq!(lengths.predict("2000", None), UNKNOWN_LENGTH);
    }
}
