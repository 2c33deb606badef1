//! Kubernetes' quantities. It adds them up in thousandths and rounds only the total, which takes
//! more than 64 bits.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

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
        let text = text.strip_prefix('+').unwrap_or(text);
        let digits = text.bytes().take_while(|&b| b.is_ascii_digit() || b == b'.').count();
        let (number, suffix) = text.split_at(digits);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..);
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip(-3..);
        let twos = binary.filter(|(unit, _)| **unit == suffix).map(|(_, step)| (0, 10 * step));
        let tens = decimal.filter(|(unit, _)| **unit == suffix).map(|(_, step)| (3 * step, 0));
        let exponent = || Some((suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?, 0));
        let (tens, twos): (i32, u32) = twos.chain(tens).next().or_else(exponent)?;
        let mut digits = whole.chars().chain(fraction.chars()).peekable();
        digits.peek()?;
        let digits = digits.try_fold(0_u128, |sum, digit| {
            Some(sum.saturating_mul(10).saturating_add(digit.to_digit(10)?.into()))
        })?;
        let tens = tens.saturating_add(3).saturating_sub(fraction.len().try_into().ok()?);
        let (scaled, power) =
            (digits.saturating_mul(1 << twos), 10_u128.saturating_pow(tens.unsigned_abs()));
        Some(Self(if tens < 0 { scaled.div_ceil(power) } else { scaled.saturating_mul(power) }))
    }
}

impl<'de> Deserialize<'de> for Thousandths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        // A node's status may hold one below zero, which must not stop the watch of all nodes.
        let negative = text.strip_prefix('-').and_then(Self::parse).map(|_| Self(0));
        negative
            .or_else(|| Self::parse(text.trim()))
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
        let read = |text| Thousandths::parse(text).map(|exact| exact.0);
        assert_eq!(read("100m"), Some(100));
        assert_eq!(read("1e3"), Some(1_000_000));
        assert_eq!(read("1.5Gi"), read("1536Mi"));
        assert_eq!(read("1E"), Some(10_u128.pow(21)));
        assert_eq!(read("1n"), Some(1));
        assert_eq!(read("9e999"), Some(u128::MAX));
        assert_eq!([read(""), read("."), read("1.2.3"), read("1GB")], [None; 4]);
    }
}
