//! Drains and maintenance windows, as operators ask for them.

use std::ops::Range;
use std::time::Duration;

use allotter_actors::model::{Availability, AvailabilityChange, MaintenanceWindow, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FieldError, SPAN_MAX, Within, YEARS_MAX, dates};

/// A longer reason is refused, and a health check's output is cut to this.
pub const NODE_REASON_CHARS_MAX: usize = 250;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `nodes`")]
pub struct DrainSpec {
    pub nodes: Vec<String>,
    /// Every user who can list nodes sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When the maintenance window begins. Now, if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Moment>,
    /// When it ends. Without this, the nodes are drained until that is undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `nodes`")]
pub struct UndrainSpec {
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `nodes`")]
pub struct CallOffSpec {
    pub nodes: Vec<String>,
    /// The start of the window to call off. All of the nodes' windows, if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Moment>,
}

/// Seconds since the Unix epoch, or text such as `in 2h` or `2027-01-02T15:04+01:00`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "give seconds since the Unix epoch, or a date as text")]
pub enum Moment {
    Seconds(f64),
    Text(String),
}

impl Moment {
    /// In whole seconds, so that a window can be named by the start that is shown for it.
    pub fn resolve(&self, now: Time) -> Result<Range<Time>, FieldError> {
        let Range { start, end } = match self {
            Self::Text(text) => dates::coming(text, now)?,
            Self::Seconds(seconds) => {
                let since = Duration::try_from_secs_f64(*seconds)
                    .map_err(|_| FieldError::new("this is no time since the Unix epoch"))?;
                Time::ZERO + since..Time::ZERO + since
            }
        };
        if end.since(now) > SPAN_MAX {
            return Err(FieldError::new(format!("it is more than {YEARS_MAX} years away")));
        }
        Ok(whole_seconds(start)..whole_seconds(end))
    }

    /// Its start, where a time of day with no date means the next time that the clock shows it.
    pub fn next_start(&self, now: Time) -> Result<Time, FieldError> {
        const DAY: i64 = 86_400;
        let start = self.resolve(now)?.start;
        if !matches!(self, Self::Text(text) if dates::is_time_of_day(text)) {
            return Ok(start);
        }
        let seconds = |time: Time| time.since(Time::ZERO).as_secs().cast_signed();
        let ahead = (seconds(start) - seconds(now)).rem_euclid(DAY);
        Ok(whole_seconds(now) + Duration::from_secs(ahead.cast_unsigned()))
    }
}

fn whole_seconds(time: Time) -> Time {
    Time::ZERO + Duration::from_secs(time.since(Time::ZERO).as_secs())
}

impl DrainSpec {
    pub fn resolve(&self, now: Time) -> Result<AvailabilityChange, FieldError> {
        let reason = self.reason.as_deref().unwrap_or_default().trim();
        if reason.chars().count() > NODE_REASON_CHARS_MAX {
            let message = format!("it has more than {NODE_REASON_CHARS_MAX} characters");
            return Err(FieldError::new(message).within("reason"));
        }
        let from = self.from.as_ref().map(|from| from.resolve(now)).transpose().within("from")?;
        let Some(until) = &self.until else {
            return match from {
                None => Ok(AvailabilityChange::Drain(reason.into())),
                Some(_) => {
                    Err(FieldError::new("a maintenance window needs an end").within("until"))
                }
            };
        };
        let (from, until) = (
            from.map_or(whole_seconds(now), |from| from.start),
            until.resolve(now).within("until")?.end,
        );
        let problem = if until <= now {
            "which has passed".into()
        } else if until <= from {
            format!("which is not after its start at {}", dates::show(from))
        } else {
            return Ok(AvailabilityChange::PlanWindow(MaintenanceWindow {
                from,
                until,
                reason: reason.into(),
            }));
        };
        let error =
            FieldError::new(format!("the window would end at {}, {problem}", dates::show(until)));
        Err(error
            .with_help("times are in UTC unless they give an offset, and durations count from now")
            .within("until"))
    }
}

impl CallOffSpec {
    /// A start that none of the nodes' windows has is refused, since the one that was meant would go ahead.
    pub fn resolve<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Availability>,
        now: Time,
    ) -> Result<AvailabilityChange, FieldError> {
        let Some(from) = &self.from else { return Ok(AvailabilityChange::CallOff(None)) };
        let from = from.resolve(now).within("from")?.start;
        if nodes.flat_map(|node| node.windows_after(now)).any(|window| window.from == from) {
            return Ok(AvailabilityChange::CallOff(Some(from)));
        }
        let error =
            FieldError::new(format!("no window of these nodes begins at {}", dates::show(from)));
        Err(error.with_help("`allotter nodes` lists their windows").within("from"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-04T12:00:00.5Z.
    fn now() -> Time {
        Time::ZERO + Duration::from_millis(1_799_064_000_500)
    }

    fn window(from: Option<&str>, until: Option<&str>) -> Result<[String; 2], String> {
        let [from, until] = [from, until].map(|text| text.map(|text| Moment::Text(text.into())));
        match (DrainSpec { nodes: Vec::new(), reason: None, from, until }).resolve(now()) {
            Ok(AvailabilityChange::PlanWindow(window)) => {
                Ok([window.from, window.until].map(dates::show))
            }
            Ok(other) => panic!("{other:?}"),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn durations_count_forward_and_a_day_is_taken_whole() {
        let cases = [
            (None, "90m", ["2027-01-04T12:00:00Z", "2027-01-04T13:30:00Z"]),
            (Some("in 2h"), "+1d", ["2027-01-04T14:00:00Z", "2027-01-05T12:00:00Z"]),
            (
                Some("18:00:00"),
                "tomorrow 06:00 +01:00",
                ["2027-01-04T18:00:00Z", "2027-01-05T05:00:00Z"],
            ),
            (Some("tomorrow"), "2027-01-06", ["2027-01-05T00:00:00Z", "2027-01-07T00:00:00Z"]),
        ];
        for (from, until, expected) in cases {
            assert_eq!(window(from, Some(until)).unwrap(), expected);
        }
    }

    #[test]
    fn a_time_of_day_that_has_passed_starts_tomorrow() {
        let cases = [
            ("11:00", "2027-01-05T11:00:00Z"),
            ("12:00", "2027-01-04T12:00:00Z"),
            ("22:00", "2027-01-04T22:00:00Z"),
            ("12:30+01:00", "2027-01-05T11:30:00Z"),
            ("23:30-13:00", "2027-01-04T12:30:00Z"),
            ("today 11:00", "2027-01-04T11:00:00Z"),
            ("2027-01-03T11:00", "2027-01-03T11:00:00Z"),
            ("in 2d", "2027-01-06T12:00:00Z"),
        ];
        for (text, expected) in cases {
            let start = Moment::Text(text.into()).next_start(now()).unwrap();
            assert_eq!(dates::show(start), expected, "{text}");
        }
    }

    #[test]
    fn a_window_needs_an_end_that_is_to_come_and_follows_its_start() {
        let cases = [
            (Some("2h"), None, "needs an end"),
            (None, Some("11:00"), "has passed"),
            (Some("3h"), Some("2h"), "not after its start"),
            (None, Some("soon"), "is not a date"),
            (None, Some("9999-01-01"), "years away"),
        ];
        for (from, until, expected) in cases {
            let error = window(from, until).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
