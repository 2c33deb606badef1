//! Predicts how long an app will run, from the runs of its user that have already ended.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::model::AppId;

/// For a user with no ended run, where the app has no time limit either.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(3600);

/// A queue forgets nobody while it knows fewer users than this.
const USERS_KEPT: usize = 200;

/// Past that, it forgets users whose last run ended this many apps ago. Apps are numbered across all
/// queues, so this bounds what the queues keep together.
const APPS_UNTIL_FORGOTTEN: u64 = 100_000;

/// How many of a user's runs a prediction goes by.
const RUNS_KEPT: usize = 16;

/// A run weighs this much of the one that ended after it. The latest weighs 1.
const DECAY: f64 = 0.8;

/// The weight of the assumption that an app runs to its time limit.
const LIMIT_WEIGHT: f64 = 0.3;

/// Each user's latest runs.
#[derive(Clone, Debug, Default)]
pub struct RunLengths {
    by_user: HashMap<String, LastRuns>,
    /// The highest number of an app that has ended here.
    newest_app: u64,
    /// How many users the last sweep left.
    kept: usize,
}

#[derive(Clone, Debug, Default)]
struct LastRuns {
    /// The latest first.
    runs: VecDeque<Run>,
    /// The queue's `newest_app` when the latest ended.
    newest_app: u64,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    length: Duration,
    time_limit: Option<Duration>,
}

impl RunLengths {
    pub fn record(
        &mut self,
        user: &str,
        app: AppId,
        length: Duration,
        time_limit: Option<Duration>,
    ) {
        let (newest_app, run) = (self.newest_app.max(app.0), Run { length, time_limit });
        self.newest_app = newest_app;
        if let Some(last) = self.by_user.get_mut(user) {
            last.runs.truncate(RUNS_KEPT - 1);
            last.runs.push_front(run);
            last.newest_app = newest_app;
            return;
        }
        if self.by_user.len() >= USERS_KEPT.max(2 * self.kept) {
            self.by_user.retain(|_, runs| newest_app - runs.newest_app < APPS_UNTIL_FORGOTTEN);
            self.kept = self.by_user.len();
        }
        self.by_user.insert(user.to_owned(), LastRuns { runs: [run].into(), newest_app });
    }

    /// A limit tells a user's long apps from their short ones, and their earlier runs tell how much of
    /// a limit they use. An app with no limit is predicted from the lengths alone.
    pub fn predict(&self, user: &str, time_limit: Option<Duration>) -> Duration {
        let Some(LastRuns { runs, .. }) = self.by_user.get(user) else {
            return time_limit.unwrap_or(UNKNOWN_LENGTH);
        };
        let (mut sum, mut weights, mut weight) = (0.0, 0.0, 1.0);
        if let Some(limit) = time_limit {
            (sum, weights) = (LIMIT_WEIGHT * limit.as_secs_f64(), LIMIT_WEIGHT);
        }
        for run in runs {
            sum += weight * run.seconds_under(time_limit);
            weights += weight;
            weight *= DECAY;
        }
        Duration::try_from_secs_f64(sum / weights).unwrap_or(Duration::MAX)
    }
}

impl Run {
    /// How long it suggests that an app with this limit will run.
    fn seconds_under(self, time_limit: Option<Duration>) -> f64 {
        let Some(limit) = time_limit else { return self.length.as_secs_f64() };
        let share = self.length.div_duration_f64(self.time_limit.unwrap_or(limit));
        share.min(1.0) * limit.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In seconds, after runs of these lengths and limits, the latest last.
    fn predicted(runs: &[(u64, Option<u64>)], limit: Option<u64>) -> u64 {
        let (mut lengths, seconds) = (RunLengths::default(), Duration::from_secs);
        for &(length, limit) in runs {
            lengths.record("u", AppId(0), seconds(length), limit.map(seconds));
        }
        lengths.predict("u", limit.map(seconds)).as_secs_f64().round() as u64
    }

    #[test]
    fn an_app_is_predicted_to_use_the_share_of_its_limit_that_its_users_runs_did() {
        assert_eq!(predicted(&[], Some(7200)), 7200);
        assert_eq!(predicted(&[(10, Some(100))], Some(1300)), 400);
        assert_eq!(predicted(&[(10, Some(100))], Some(13_000)), 4000);
        // An app of several tasks may outlast the limit of each.
        assert_eq!(predicted(&[(900, Some(100))], Some(50)), 50);
    }

    #[test]
    fn without_a_limit_lengths_count_and_the_latest_counts_most() {
        assert_eq!(predicted(&[], None), 3600);
        assert_eq!(predicted(&[(90, None), (0, Some(5))], None), 40);
        assert_eq!(predicted(&[(0, Some(5)), (90, None)], None), 50);
        assert_eq!(predicted(&[(130, None)], Some(1300)), 400);
    }

    #[test]
    fn only_the_latest_runs_are_kept() {
        let runs = [&[(1_000_000, None)][..], &[(5, None); RUNS_KEPT]].concat();
        assert_eq!(predicted(&runs, None), 5);
        assert!(predicted(&runs[..RUNS_KEPT], None) > 5);
    }

    #[test]
    fn users_who_come_once_are_forgotten_and_a_regular_is_not() {
        let (mut lengths, length) = (RunLengths::default(), Duration::from_secs(5));
        // This queue gets one of every 2,000 apps.
        for app in (0..2_000_000).step_by(2000) {
            let user = if app % 50_000 == 0 { "regular".into() } else { app.to_string() };
            lengths.record(&user, AppId(app), length, None);
            assert!(lengths.by_user.len() <= USERS_KEPT);
            assert_eq!(lengths.predict("regular", None).as_secs_f64().round(), 5.0);
        }
        assert_eq!(lengths.predict("2000", None), UNKNOWN_LENGTH);
    }
}
