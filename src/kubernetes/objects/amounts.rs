//! Kubernetes' quantities. It adds them up in thousandths and rounds only the total, which takes
//! more than 64 bits.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::spec::number::{self, Unreadable};

/// A node counts as having at most this much of a resource, 256Ti, so that no total overflows.
pub const AMOUNT_MAX: i64 = 1 << 48;

/// By resource name, in millicores or whole units.
pub type Amounts = Vec<(String, i64)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thousandths(pub u128);

pub type Quantities = BTreeMap<String, Thousandths>;

impl Thousandths {
    /// Rounds up, and stops at the most that can be counted.
    fn parse(text: &str) -> Option<Self> {
        let (digits, suffix) = number::split(text);
        match number::read_wide(digits, suffix, 3) {
            Ok(exact) => Some(Self(exact.floor.saturating_add(exact.remainder.into()))),
            Err(Unreadable::Overflow) => Some(Self(u128::MAX)),
            // A node's status may hold one below zero, which must not stop the watch of all nodes.
            Err(Unreadable::Negative) => Some(Self(0)),
            Err(Unreadable::Malformed) => None,
        }
    }
}

impl<'de> Deserialize<'de> for Thousandths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        Self::parse(text.trim())
            .ok_or_else(|| de::Error::custom(format!("{text:?} is not a quantity")))
    }
}

pub fn rounded(quantities: Quantities) -> Amounts {
    quantities.into_iter().map(round).filter(|&(_, amount)| amount > 0).collect()
}

pub fn round((name, Thousandths(exact)): (String, Thousandths)) -> (String, i64) {
    let amount = if name == "cpu" { exact } else { exact.div_ceil(1000) };
    (name, amount.min(AMOUNT_MAX as u128 + 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_exactly_and_rounded_up() {
        let read = |text: &str| Thousandths::parse(text).map(|exact| exact.0);
        assert_eq!(read("100m"), Some(100));
        assert_eq!(read("1e3"), Some(1_000_000));
        assert_eq!(read("1.5Gi"), read("1536Mi"));
        assert_eq!(read("1E"), Some(10_u128.pow(21)));
        assert_eq!(read("-1Gi"), Some(0));
        assert_eq!(read(&"9".repeat(70)), Some(u128::MAX));
        assert_eq!(read("1n"), Some(1));
        assert_eq!(read("9e999"), Some(u128::MAX));
        assert_eq!([read(""), read("."), read("1.2.3"), read("1GB")], [None; 4]);
    }
}
