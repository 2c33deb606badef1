//! A duration as users write it: `"30s"`, `"1h 30m"`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use allotter_actors::model::Time;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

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

    pub(super) fn above_zero(self) -> Result<Duration, FieldError> {
        if self.0.is_zero() {
            return Err(FieldError::new("this cannot be 0").with_help("raise it, or leave it out"));
        }
        Ok(self.0)
    }
}

const EXPECTED: &str = "a duration with a unit, like \"30s\" or \"1h 30m\"";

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
        let problem = match too_long.map_or_else(|| humantime::parse_duration(text), Ok) {
            Ok(span) if span <= SPAN_MAX => return Ok(Self(span)),
            Ok(_) => format!("is more than {YEARS_MAX} years"),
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
        deserializer.deserialize_str(SpanVisitor)
    }
}

struct SpanVisitor;

impl Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        text.parse().map_err(E::custom)
    }
}
