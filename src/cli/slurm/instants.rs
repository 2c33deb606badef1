//! Dates and times of day, as Slurm's options take them.

use jiff::civil::{Date, DateTime, Time};
use miette::{Result, miette};

use super::display::{ZONE, local};
use crate::spec::wording::quoted;

/// As [`instant`], but a time of day that has passed means tomorrow's.
pub fn next_instant(text: &str, now: i64) -> Result<i64> {
    match instant(text, now)? {
        past if past < now && time_of_day(&text.trim().to_lowercase()).is_some() => {
            instant(&format!("tomorrow {}", local(past).strftime("%H:%M:%S")), now)
        }
        at => Ok(at),
    }
}

/// In seconds since the Unix epoch.
pub fn instant(text: &str, now: i64) -> Result<i64> {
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
    let (day, time) = text
        .rsplit_once(' ')
        .or_else(|| text.rsplit_once('t'))
        .or_else(|| text.rsplit_once('-'))?;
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

    #[test]
    fn a_time_of_day_is_the_next_one() {
        let now = instant("2027-03-09T15:00", 0).unwrap();
        assert_eq!(next_instant("16:00", now).unwrap(), now + 3600);
        assert_eq!(next_instant("noon", now).unwrap(), now + 21 * 3600);
        assert_eq!(next_instant("2027-03-09T14:00", now).unwrap(), now - 3600);
    }
}
