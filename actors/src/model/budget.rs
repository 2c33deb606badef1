//! Budgets of resource-hours, and the calendar that renews them.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::{ResourceId, Time};

/// What a queue, a user or a group may hold in each period.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub period: Period,
    /// In base units times seconds, each finite and not negative. It says nothing of other resources.
    pub amounts: Vec<(ResourceId, f64)>,
}

/// By the UTC calendar. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Week,
    Month,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];
}

/// Gives the scheduler's clock its dates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    /// How long after the Unix epoch [`Time::ZERO`] is.
    pub origin: Duration,
}

impl Calendar {
    /// Starts on Monday, 1 January 2001, at 00:00.
    pub const SIMULATED: Self = Self { origin: Duration::from_secs(978_307_200) };

    /// When the period that has this time began, and when the next begins.
    pub fn period_at(self, period: Period, time: Time) -> (Time, Time) {
        const IN_RANGE: &str = "the clock ends long before the calendar";
        let instant = Timestamp::UNIX_EPOCH + self.origin + time.since(Time::ZERO);
        let today = Offset::UTC.to_datetime(instant).date();
        let days = |count: i8| jiff::Span::new().days(count);
        let (first, length) = match period {
            Period::Day => (today, 1),
            Period::Week => (today - days(today.weekday().to_monday_zero_offset()), 7),
            Period::Month => (today.first_of_month(), today.days_in_month()),
        };
        let time_of = |date: Date| {
            let midnight = Offset::UTC.to_timestamp(date.into()).expect(IN_RANGE);
            let unix = Duration::try_from(midnight.as_duration()).unwrap_or_default();
            Time::ZERO + unix.saturating_sub(self.origin)
        };
        (time_of(first), time_of(first + days(length)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> Time {
        Time::ZERO + Duration::from_secs(number * 86_400)
    }

    #[test]
    fn a_simulation_starts_a_day_a_week_and_a_month() {
        let periods = Period::ALL.map(|period| Calendar::SIMULATED.period_at(period, Time::ZERO));
        assert_eq!(periods, [1, 7, 31].map(|end| (Time::ZERO, day(end))));
    }

    #[test]
    fn a_servers_periods_are_those_of_utc() {
        // Thursday, 29 February 2024, a second before midnight.
        let time = day(19_782) + Duration::from_secs(86_399);
        let periods = Period::ALL.map(|period| Calendar::default().period_at(period, time));
        let days = [(19_782, 19_783), (19_779, 19_786), (19_754, 19_783)];
        assert_eq!(periods, days.map(|(first, next)| (day(first), day(next))));
    }

    #[test]
    fn the_last_period_ends_with_the_clock() {
        assert_eq!(Calendar::SIMULATED.period_at(Period::Month, Time::NEVER).1, Time::NEVER);
    }
}
