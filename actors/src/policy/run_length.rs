//! Predicts how long an app will run, from the runs of its user that have already ended.

use std::collections::HashMap;
use std::time::Duration;

/// For a user with no ended run, where the app has no time limit either.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(3600);

/// Users remembered by one queue. One more makes it forget them all, which costs only accuracy.
const USERS_MAX: usize = 100_000;

/// Each user's last two runs.
#[derive(Clone, Debug, Default)]
pub struct RunLengths(HashMap<String, [Duration; 2]>);

impl RunLengths {
    pub fn record(&mut self, user: &str, length: Duration) {
        if let Some(last_two) = self.0.get_mut(user) {
            *last_two = [last_two[1], length];
            return;
        }
        if self.0.len() == USERS_MAX {
            self.0.clear();
        }
        self.0.insert(user.to_owned(), [length; 2]);
    }

    pub fn predict(&self, user: &str, time_limit: Option<Duration>) -> Duration {
        let mean = self.0.get(user).map(|&[older, newer]| older / 2 + newer / 2);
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
        [900, 10, 30].into_iter().for_each(|length| lengths.record("u", seconds(length)));
        assert_eq!(lengths.predict("u", None), seconds(20));
        assert_eq!(lengths.predict("u", Some(seconds(15))), seconds(15));
        assert_eq!(lengths.predict("other", Some(seconds(7200))), seconds(7200));
    }
}
