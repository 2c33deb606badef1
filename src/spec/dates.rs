//! Dates as people type them. All are in UTC unless they give an offset.

use std::ops::Range;
use std::time::Duration;

use allotter_actors::model::Time;
use jiff::civil::{self, Date, DateTime};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use super::wording::quoted;
use super::{FieldError, Span, Within};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The digits of the seconds since 1970, from 2001 to 2286.
const UNIX_TIME_DIGITS: usize = 10;

const EXAMPLES: &str = "write it like 2027-01-02, 2027-01, \"2 Jan 2027\", yesterday, \
    \"last month\", \"7d ago\" or 2027-01-02T15:04:05+01:00";

const EXAMPLES_TO_COME: &str =
    "write it like now, \"in 2h\", 18:00, \"tomorrow 06:00\" or 2027-01-02T15:04+01:00";

/// From the start of `from` to the end of `to`, so a day or a month is included whole. A side that
/// is left out is open.
pub fn range(from: Option<&str>, to: Option<&str>, now: Time) -> Result<Range<Time>, FieldError> {
    let read = |text: Option<&str>| text.map_or(Ok(Time::ZERO..Time::NEVER), |it| period(it, now));
    let (start, end) = (read(from).within("from")?.start, read(to).within("to")?.end);
    if end < start {
        let message = format!("it ends at {}, before `from` starts at {}", show(end), show(start));
        return Err(FieldError::new(message).within("to"));
    }
    Ok(start..end)
}

/// The time that the text names where one that is to come is meant, so a duration counts forward from now. A day or
/// a month is given from its start to its end.
pub fn coming(text: &str, now: Time) -> Result<Range<Time>, FieldError> {
    let text = text.trim();
    let ahead = text.strip_prefix("in ").or(text.strip_prefix('+'));
    // With a colon it is a time of day.
    let bare = Some(text).filter(|text| !text.contains(':') && text.ends_with(char::is_alphabetic));
    match ahead.or(bare).and_then(|span| span.parse().ok()) {
        Some(Span(ahead)) => Ok(now + ahead..now + ahead),
        None => period(text, now).map_err(|error| match error.help.as_deref() {
            Some(EXAMPLES) => error.with_help(EXAMPLES_TO_COME),
            _ => error,
        }),
    }
}

/// Whether the text is a time of day with no date, such as `22:00` or `22:00+01:00`.
pub fn is_time_of_day(text: &str) -> bool {
    time_of_day(text.trim().to_lowercase().trim_start_matches("at ")).is_some()
}

/// RFC 3339, to the second.
pub fn show(at: Time) -> String {
    format!("{:.0}", timestamp(at))
}

#[derive(Clone, Copy)]
enum Unit {
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    fn length(self) -> jiff::Span {
        match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Year => 1.year(),
        }
    }

    fn first_day(self, within: Date) -> Date {
        match self {
            Self::Day => within,
            Self::Week => within.saturating_sub(within.weekday().to_monday_zero_offset().days()),
            Self::Month => within.first_of_month(),
            Self::Year => within.first_of_year(),
        }
    }
}

enum Fault {
    Unreadable,
    NoYear,
    NoSuchDay,
    /// The day may come first, or the month.
    Ambiguous([Date; 2]),
}

/// The time that the text names, which is empty for an instant.
fn period(text: &str, now: Time) -> Result<Range<Time>, FieldError> {
    let text = text.trim();
    if let Some(at) = instant(text, now) {
        return Ok(at..at);
    }
    let today = Offset::UTC.to_datetime(timestamp(now)).date();
    calendar_period(&text.to_lowercase(), today).map_err(|fault| {
        let (problem, help) = match fault {
            Fault::Unreadable => ("is not a date", EXAMPLES.into()),
            Fault::NoYear => ("has no year of four digits", EXAMPLES.into()),
            Fault::NoSuchDay => ("is not a day of the calendar", EXAMPLES.into()),
            Fault::Ambiguous([one, other]) => {
                ("may have its day or its month first", format!("write {one} or {other}"))
            }
        };
        FieldError::new(format!("{} {problem}", quoted(text))).with_help(help)
    })
}

/// `now`, seconds since 1970, or a duration before now.
fn instant(text: &str, now: Time) -> Option<Time> {
    if text.eq_ignore_ascii_case("now") {
        return Some(now);
    }
    let seconds = text.strip_prefix('@').unwrap_or(text);
    if seconds.split('.').next()?.len() == UNIX_TIME_DIGITS
        && seconds.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && let Ok(seconds) = seconds.parse()
    {
        // Ten digits that lie far ahead are more likely a date and an hour.
        let at = Time::ZERO + Duration::try_from_secs_f64(seconds).ok()?;
        return (text.starts_with('@') || at.since(now).as_secs() < 366 * 86_400).then_some(at);
    }
    // A duration without a unit, such as `2027-02` or `18:00:00`, is a date or a time of day here.
    let bare = Some(text).filter(|text| text.ends_with(char::is_alphabetic));
    let Span(ago) = text.strip_suffix(" ago").or(bare)?.parse().ok()?;
    (!ago.is_zero()).then(|| Time::ZERO + now.since(Time::ZERO).saturating_sub(ago))
}

fn calendar_period(text: &str, today: Date) -> Result<Range<Time>, Fault> {
    let Some(colon) = text.find(':') else {
        let (first, unit) = days(text, today)?;
        let midnight = |day: Date| time_of(day.into(), Offset::UTC);
        return Ok(midnight(first)..midnight(first.saturating_add(unit.length())));
    };
    let before = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let (clock, offset) = time_of_day(&text[before.len()..]).ok_or(Fault::Unreadable)?;
    let date = before.strip_suffix('t').unwrap_or(before).trim();
    let (day, Unit::Day) = days(if date.is_empty() { "today" } else { date }, today)? else {
        return Err(Fault::Unreadable);
    };
    let at = time_of(day.to_datetime(clock), offset);
    Ok(at..at)
}

/// The first day that the text names, and how much it names from there.
fn days(text: &str, today: Date) -> Result<(Date, Unit), Fault> {
    let is_filler = |word: &str| {
        matches!(word, "" | "of" | "at" | "the") || position_of(word, &WEEKDAYS).is_some()
    };
    let words: Vec<_> = text
        .split(|c: char| c.is_whitespace() || "-/.,_".contains(c))
        .filter(|word| !is_filler(word))
        .collect();
    let (back, unit) = match words[..] {
        ["today"] => (0, Unit::Day),
        ["yesterday"] => (1, Unit::Day),
        ["tomorrow"] => (-1, Unit::Day),
        [which @ ("this" | "last"), unit] => {
            let unit = match unit {
                "week" => Unit::Week,
                "month" => Unit::Month,
                "year" => Unit::Year,
                _ => return Err(Fault::Unreadable),
            };
            (i64::from(which == "last"), unit)
        }
        _ => {
            let (day, unit) = written_date(&words)?;
            let mut weekdays = text
                .split(|c: char| !c.is_alphabetic())
                .filter_map(|word| position_of(word, &WEEKDAYS));
            let is_right =
                weekdays.all(|named| named == day.weekday().to_monday_zero_offset() as usize);
            return if is_right { Ok((day, unit)) } else { Err(Fault::NoSuchDay) };
        }
    };
    Ok((unit.first_day(today).saturating_sub(unit.length() * back), unit))
}

#[derive(Clone, Copy)]
enum Part {
    Year(i16),
    Month(i8),
    /// An ordinal, such as `2nd`.
    Day(i8),
    /// A day, or a month.
    Number(i8),
}

fn written_date(words: &[&str]) -> Result<(Date, Unit), Fault> {
    use Part::{Day, Month, Number, Year};
    let words = match words {
        [all] if all.len() == 8 && all.bytes().all(|byte| byte.is_ascii_digit()) => {
            &[&all[..4], &all[4..6], &all[6..]]
        }
        words => words,
    };
    let parts: Option<Vec<_>> = words.iter().map(|word| part(word)).collect();
    let (date, unit) = match parts.ok_or(Fault::Unreadable)?[..] {
        [Year(year)] => (Date::new(year, 1, 1), Unit::Year),
        [Year(year), Month(month) | Number(month)] | [Month(month) | Number(month), Year(year)] => {
            (Date::new(year, month, 1), Unit::Month)
        }
        [Year(year), Month(month) | Number(month), Number(day) | Day(day)]
        | [Number(day) | Day(day), Month(month), Year(year)]
        | [Month(month), Number(day) | Day(day), Year(year)] => {
            (Date::new(year, month, day), Unit::Day)
        }
        [Number(first), Number(second), Year(year)] => {
            match (Date::new(year, first, second), Date::new(year, second, first)) {
                (Ok(one), Ok(other)) if one != other => return Err(Fault::Ambiguous([one, other])),
                (one, other) => (one.or(other), Unit::Day),
            }
        }
        ref all @ [_, ..] if !all.iter().any(|part| matches!(part, Year(_))) => {
            return Err(Fault::NoYear);
        }
        _ => return Err(Fault::Unreadable),
    };
    Ok((date.map_err(|_| Fault::NoSuchDay)?, unit))
}

fn part(word: &str) -> Option<Part> {
    if let Some(month) = position_of(word, &MONTHS) {
        return Some(Part::Month(month as i8 + 1));
    }
    let ordinal = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending));
    let digits = ordinal.unwrap_or(word);
    match digits.len() {
        _ if !digits.bytes().all(|byte| byte.is_ascii_digit()) => None,
        1 | 2 if ordinal.is_some() => digits.parse().ok().map(Part::Day),
        1 | 2 => digits.parse().ok().map(Part::Number),
        4 => digits.parse().ok().map(Part::Year),
        _ => None,
    }
}

/// A name may be cut to three letters.
fn position_of(word: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| word.len() >= 3 && name.starts_with(word))
}

/// `15:04`, `3:04:05.5 pm`, `15:04 +01:00`.
fn time_of_day(text: &str) -> Option<(civil::Time, Offset)> {
    let zone = text.trim_start_matches(|c: char| c.is_ascii_digit() || ":.".contains(c));
    let clock = &text[..text.len() - zone.len()];
    let (hour, rest) = clock.split_once(':')?;
    let (mut hour, mut zone) = (hour.parse::<i8>().ok()?, zone.trim());
    for (half, first_hour) in [("am", 0), ("pm", 12)] {
        if let Some(after) = zone.strip_prefix(half).filter(|_| (1..=12).contains(&hour)) {
            (hour, zone) = (hour % 12 + first_hour, after.trim());
        }
    }
    let named = ["z", "utc", "gmt"].iter().find_map(|name| zone.strip_prefix(name));
    let offset = match named.unwrap_or(zone) {
        "" => "+00",
        offset => offset,
    };
    // Any day serves to have the library read the offset.
    let midnight: Timestamp = format!("1970-01-01T00:00{offset}").parse().ok()?;
    let offset = Offset::from_seconds(i32::try_from(-midnight.as_second()).ok()?).ok()?;
    Some((format!("{hour:02}:{rest}").parse().ok()?, offset))
}

/// Stops at the ends of the scheduler's clock.
fn time_of(at: DateTime, offset: Offset) -> Time {
    let since_1970 = |at: Timestamp| Duration::try_from(at.as_duration()).unwrap_or_default();
    offset.to_timestamp(at).map_or(Time::NEVER, |at| Time::ZERO + since_1970(at))
}

fn timestamp(at: Time) -> Timestamp {
    Timestamp::UNIX_EPOCH + at.since(Time::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Wednesday.
    fn now() -> Time {
        period("2027-03-10T12:30:00Z", Time::ZERO).unwrap().start
    }

    fn assert_all(texts: &[&str], start: &str, end: &str) {
        for text in texts {
            let read = period(text, now()).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!([show(read.start), show(read.end)], [start, end], "{text}");
        }
    }

    #[test]
    fn a_day_is_read_however_it_is_written() {
        let texts = [
            "2027-01-02",
            " 2027/1/2 ",
            "2027.01.02",
            "20270102",
            "2 Jan 2027",
            "02-JAN-2027",
            "January 2nd, 2027",
            "Sat, 2 Jan. 2027",
            "the 2nd of January 2027",
            "2\u{a0}Jan\u{a0}2027",
        ];
        assert_all(&texts, "2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z");
        let texts = ["13/01/2027", "1/13/2027", "13.1.2027"];
        assert_all(&texts, "2027-01-13T00:00:00Z", "2027-01-14T00:00:00Z");
        assert_all(&["02/02/2027"], "2027-02-02T00:00:00Z", "2027-02-03T00:00:00Z");
        assert_all(&["Yesterday"], "2027-03-09T00:00:00Z", "2027-03-10T00:00:00Z");
    }

    #[test]
    fn weeks_months_and_years_are_whole() {
        let texts = ["2027-02", "Feb 2027", "02/2027", "last month", "last-month"];
        assert_all(&texts, "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z");
        assert_all(&["this week"], "2027-03-08T00:00:00Z", "2027-03-15T00:00:00Z");
        assert_all(&["2026", "last year"], "2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z");
    }

    #[test]
    fn an_instant_is_in_utc_unless_it_gives_an_offset() {
        let texts = [
            "2027-03-09T12:30:00Z",
            "2027-03-09 12:30",
            "2027-03-09T13:30:00.000+01:00",
            "9 Mar 2027 at 7:30 am -0500",
            "March 9, 2027 12:30 PM UTC",
            "yesterday 12:30",
            "1d",
            "24 hours ago",
            "1804595400",
            "@1804595400.0",
        ];
        assert_all(&texts, "2027-03-09T12:30:00Z", "2027-03-09T12:30:00Z");
        assert_all(&["now", "12:30"], "2027-03-10T12:30:00Z", "2027-03-10T12:30:00Z");
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let error = |text| period(text, now()).unwrap_err().to_string();
        assert!(error("01/02/2027").ends_with("write 2027-01-02 or 2027-02-01"));
        assert!(error("1.2.2027 10:00").contains("its day or its month first"));
        assert!(error("01/02/27").contains("no year") && error("2 Jan").contains("no year"));
        assert!(
            error("2027-02-29").contains("not a day") && error("2027-13").contains("not a day")
        );
        assert!(error("Friday 2 Jan 2027").contains("not a day"));
        for text in ["2nd 2027", "2027010215", "1e00000015", "18446744073709551615s 1000000000ns"] {
            assert!(error(text).contains("is not a date"), "{text}");
        }
        for text in ["", "soon", "2027-01-02 25:00", "2027-01-02 10:00 CET", "2027-01 10:00", "é:é"]
        {
            assert!(error(text).contains("is not a date"), "{text}");
        }
    }

    #[test]
    fn a_range_includes_its_last_day_and_may_not_run_backwards() {
        let day = range(Some("2027-01-02"), Some("2027-01-02"), now()).unwrap();
        assert_eq!(day.end.since(day.start), Duration::from_secs(86_400));
        assert_eq!(range(None, None, now()), Ok(Time::ZERO..Time::NEVER));
        assert_eq!(range(Some("1900"), Some("9999"), now()), Ok(Time::ZERO..Time::NEVER));
        assert_eq!(range(Some("today"), Some("2026"), now()).unwrap_err().path, "to");
        assert_eq!(range(Some("never"), None, now()).unwrap_err().path, "from");
    }
}
