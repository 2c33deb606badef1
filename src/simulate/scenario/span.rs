//! A duration as users write it: `"30s"`, `"1h 30m"`.

use std::fmt;
use std::time::Duration;

use allotter_actors::model::Time;
use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::simulate::plan::{SPAN_MAX, YEARS_MAX};
use crate::spec::wording::quoted;

#[derive(Clone, Copy, Debug, Default)]
pub struct Span(pub Duration);

impl Span {
    /// This long after the start.
    pub fn instant(self) -> Time {
        Time::ZERO + self.0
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
        f.write_str("a duration with a unit, like \"30s\" or \"1h 30m\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        match humantime::parse_duration(text) {
            Ok(span) if span <= SPAN_MAX => Ok(Span(span)),
            Ok(_) => Err(E::custom(format!("{} is more than {YEARS_MAX} years", quoted(text)))),
            Err(_) => {
                Err(E::custom(format!("{} is not {}", quoted(text), &self as &dyn de::Expected)))
            }
        }
    }
}
