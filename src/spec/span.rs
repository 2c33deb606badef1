//! A duration as users write it: `"30s"`, `"1h 30m"`, `"01:30:00"`, `"2-00:00:00"`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use allotter_actors::model::Time;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde::{Serialize, Serializer};
use toml::value::Datetime;

use super::FieldError;
use super::wording::quoted;

/// The longest duration and the latest arrival, which keeps sums of them well inside the clock's
/// range.
pub const YEARS_MAX: u64 = 100;
pub const SPAN_MAX: Duration = Duration::from_secs(YEARS_MAX * 31_557_600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    /// This long after the start.
    pub fn instant(self) -> Time {
        Time::ZERO + self.0
    }

    pub fn above_zero(self) -> Result<Duration, FieldError> {
        if self.0.is_zero() {
            return Err(FieldError::new("this cannot be 0").with_help("raise it, or leave it out"));
        }
        Ok(self.0)
    }
}

const EXPECTED: &str = "a duration with a unit, like \"30s\" or \"1h 30m\"";

/// The seconds of `HOURS:MM:SS`, or of `DAYS-HH` with any of `:MM` and `:SS`.
pub fn clock_seconds(text: &str) -> Option<u64> {
    let number =
        |part: &str| part.parse::<u32>().ok().filter(|_| !part.starts_with('+')).map(u64::from);
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    (parts.len() == 3 || parts.len() < 3 && clock != text).then_some(())?;
    let within_days: u64 = parts.iter().zip([3600, 60, 1]).map(|(count, unit)| count * unit).sum();
    Some(number(days)? * 86_400 + within_days)
}

/// Each number with its unit.
fn terms(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let unit = text.find(char::is_alphabetic)?;
        let end =
            text[unit..].find(|c: char| c.is_ascii_digit()).map_or(text.len(), |at| unit + at);
        let term;
        (term, text) = text.split_at(end);
        Some(term)
    })
}

impl FromStr for Span {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        // The library panics on a sum that overflows in its nanoseconds, so no such sum reaches it.
        let too_long =
            terms(text).flat_map(humantime::parse_duration).find(|&term| term > SPAN_MAX);
        let known = too_long.or_else(|| clock_seconds(text.trim()).map(Duration::from_secs));
        let problem = match known.map_or_else(|| humantime::parse_duration(text), Ok) {
            Ok(span) if span <= SPAN_MAX => return Ok(Self(span)),
            Ok(_) => format!("is more than {YEARS_MAX} years"),
            Err(_) if clock_seconds(&format!("0:{}", text.trim())).is_some() => {
                let text = text.trim();
                format!("could be hours or minutes: write \"{text}:00\" or \"00:{text}\"")
            }
            Err(_) => format!("is not {EXPECTED}"),
        };
        Err(FieldError::new(format!("{} {problem}", quoted(text))))
    }
}

/// Exactly, and so that it can be read again.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SpanVisitor)
    }
}

struct SpanVisitor;

impl<'de> Visitor<'de> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        text.parse().map_err(E::custom)
    }

    /// TOML takes `01:30:00` without quotes for a time of day.
    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Span, M::Error> {
        let time = Datetime::deserialize(MapAccessDeserializer::new(map))
            .map_err(|_| de::Error::invalid_type(de::Unexpected::Map, &self))?;
        self.visit_str(&time.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_typed_as_on_a_clock() {
        let seconds = |text: &str| text.parse::<Span>().map(|span| span.0.as_secs());
        for (text, hours) in
            [("02:00:00", 2), (" 100:00:00", 100), ("2-00:00:00", 48), ("1-12", 36), ("0-1:60", 2)]
        {
            assert_eq!(seconds(text).unwrap(), hours * 3600, "{text}");
        }
        assert!(seconds("01:30").unwrap_err().message.contains("\"01:30:00\" or \"00:01:30\""));
        for text in ["1:2:3:4", "-1:00:00", "1-", "90", "1-2-3", "99999-0"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
