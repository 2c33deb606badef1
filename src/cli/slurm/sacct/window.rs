//! The span of time that `sacct` looks at.

use jiff::civil::{Date, DateTime, Time};
use miette::{Result, miette};

use super::super::display::{ZONE, local, now};
use super::super::listing::{Row, State};
use crate::spec::wording::quoted;

/// Both ends are included. `None` leaves a side open, so a clock that is behind the server's hides no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Option<i64>,
    pub end: Option<i64>,
}

/// The options that the default window depends on.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    pub start: Option<&'a str>,
    pub end: Option<&'a str>,
    pub has_jobs: bool,
    pub has_states: bool,
}

impl Window {
    /// By default all time for named jobs, one instant for states, and otherwise today.
    pub fn new(given: Given<'_>) -> Result<Self> {
        let read = |text: Option<&str>| text.map(|text| instant(text, now())).transpose();
        let (start, end) = (read(given.start)?, read(given.end)?);
        let end = end.or(start.filter(|_| given.has_states));
        let start = match start {
            None if given.has_jobs => None,
            None if given.has_states => Some(now()),
            None => Some(instant("today", now())?),
            start => start,
        };
        if start.zip(end).is_some_and(|(start, end)| start > end) {
            return Err(miette!("the start time is after the end time"));
        }
        Ok(Self { start, end: end.filter(|&end| end < now()) })
    }

    /// Whether the job was in this state at some time in the window.
    pub fn has_in_state(self, row: &Row<'_>, state: State) -> bool {
        // One that has left a state within this very second is not in it now.
        let has_left = self.start >= Some(now()) && row.state() != state;
        match state {
            _ if has_left => false,
            State::Pending => self.overlaps(row.submitted(), row.start().or(row.end())),
            State::Running => row.start().is_some_and(|start| self.overlaps(start, row.end())),
            _ => row.state() == state && self.overlaps(row.end().unwrap_or_else(now), row.end()),
        }
    }

    fn overlaps(self, from: i64, to: Option<i64>) -> bool {
        self.end.is_none_or(|end| from <= end) && to.is_none_or(|to| Some(to) >= self.start)
    }
}

fn instant(text: &str, now: i64) -> Result<i64> {
    let lower = text.trim().to_lowercase();
    let found = match lower.strip_prefix("now") {
        Some(offset) => seconds(offset).and_then(|offset| now.checked_add(offset)),
        None => civil(&lower, local(now).date())
            .and_then(|at| at.to_zoned(ZONE.clone()).ok())
            .map(|at| at.timestamp().as_second()),
    };
    let help = "write it like 2027-01-02, 2027-01-02T15:04, 15:04, 01/02/27 or now-2days";
    found.ok_or_else(|| miette!(help = help, "Invalid time specification: {}", quoted(text)))
}

/// Reads `-2days` or `+30`.
fn seconds(offset: &str) -> Option<i64> {
    if offset.is_empty() {
        return Some(0);
    }
    let count = offset.trim_end_matches(char::is_alphabetic);
    let units =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (_, unit) = units.iter().find(|(name, _)| name.starts_with(&offset[count.len()..]))?;
    count.parse::<i64>().ok().filter(|_| count.starts_with(['+', '-']))?.checked_mul(*unit)
}

fn civil(text: &str, today: Date) -> Option<DateTime> {
    if let Some(time) = time_of_day(text) {
        return Some(today.to_datetime(time));
    } else if let Some(date) = date(text, today) {
        return Some(date.into());
    }
    let (day, time) = text.rsplit_once(['t', ' ']).or_else(|| text.rsplit_once('-'))?;
    Some(date(day, today)?.to_datetime(time_of_day(time)?))
}

fn time_of_day(text: &str) -> Option<Time> {
    let text = match text {
        "midnight" => "00:00",
        "noon" => "12:00",
        "fika" => "15:00",
        "teatime" => "16:00",
        text => text,
    };
    let forms = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"];
    forms.iter().find_map(|form| Time::strptime(form, text).ok())
}

fn date(text: &str, today: Date) -> Option<Date> {
    match text {
        "today" => return Some(today),
        "yesterday" => return today.yesterday().ok(),
        "tomorrow" => return today.tomorrow().ok(),
        _ => {}
    }
    let this_year = |mark| format!("{text}{mark}{:02}", today.year() % 100);
    let american = |mark| {
        let form = format!("%m{mark}%d{mark}%y");
        Date::strptime(&form, text).or_else(|_| Date::strptime(&form, this_year(mark))).ok()
    };
    Date::strptime("%Y-%m-%d", text).ok().or_else(|| ["/", ".", ""].into_iter().find_map(american))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn times_are_read_in_each_of_slurms_forms() {
        let today = date(2027, 3, 9);
        for text in
            ["2027-03-09t15:00", "15:00:00", "3:00 pm", "fika", "03/09-15:00", "030927-15:00"]
        {
            assert_eq!(civil(text, today), Some(today.at(15, 0, 0, 0)), "{text}");
        }
        for text in ["2027-03-09", "today", "midnight", "0309", "03.09.27"] {
            assert_eq!(civil(text, today), Some(today.into()), "{text}");
        }
        assert_eq!(
            ["now", "now-2days", "now+30"].map(|it| instant(it, 0).unwrap()),
            [0, -172_800, 30]
        );
        for text in ["", "soon", "now2days", "now-2years", "2027-13-01", "25:00"] {
            assert!(instant(text, 0).is_err(), "{text}");
        }
    }
}
