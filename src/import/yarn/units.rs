//! YARN's units. Amounts are converted exactly, or refused.

use crate::import::draft::Amount;
use crate::spec::Kind;
use crate::spec::wording::quoted;

/// Units are measured in YARN's smallest, pico.
pub const ONE: i128 = 1_000_000_000_000;
pub const MEBI: i128 = ONE << 20;

const DECIMAL: [&str; 10] = ["p", "n", "u", "m", "", "k", "M", "G", "T", "P"];
const BINARY: [&str; 5] = ["Ki", "Mi", "Gi", "Ti", "Pi"];
/// A smaller count reads best with no suffix.
const SUFFIXED_COUNT_MIN: i64 = 10_000;

pub fn size(unit: &str) -> Result<i128, String> {
    let power = |units: &[&str]| units.iter().position(|known| *known == unit);
    let decimal = power(&DECIMAL).map(|power| 1000_i128.pow(power as u32));
    decimal.or(power(&BINARY).map(|power| ONE << (10 * (power + 1)))).ok_or_else(|| {
        format!("{} is not one of YARN's units: p n u m k M G T P Ki Mi Gi Ti Pi", quoted(unit))
    })
}

/// `4 Gi` into `4` and `Gi`.
pub fn split(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim())
}

/// How many of `base` the text is. A bare number is in `unit`.
pub fn read(text: &str, unit: i128, base: i128) -> Result<i64, String> {
    let fault = |problem| format!("{} {problem}", quoted(text));
    let (number, suffix) = split(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}").parse::<i128>();
    let digits = digits.map_err(|_| fault("is not an amount of 0 or more"))?;
    let unit = match suffix {
        "" => unit,
        "mb" | "MB" => MEBI,
        _ => size(suffix)?,
    };
    let divisor = 10_i128.checked_pow(fraction.len() as u32).and_then(|ten| ten.checked_mul(base));
    match digits.checked_mul(unit).zip(divisor) {
        Some((picos, divisor)) if picos % divisor != 0 => Err(fault("is too fine to be counted")),
        Some((picos, divisor)) => (picos / divisor).try_into().map_err(|_| fault("is too large")),
        None => Err(fault("is too large")),
    }
}

/// Shows an amount in the largest unit that loses nothing.
pub fn show(kind: Kind, amount: i64) -> Amount {
    let largest = |units: &[&str]| {
        units.iter().rev().find_map(|unit| {
            let size = (size(unit).ok()? / ONE) as i64;
            (amount % size == 0).then(|| format!("{}{unit}", amount / size))
        })
    };
    let suffixed = match kind {
        Kind::Bytes if amount > 0 => largest(&BINARY[1..]).or_else(|| largest(&DECIMAL[5..])),
        Kind::Count if amount >= SUFFIXED_COUNT_MIN => largest(&DECIMAL[5..]),
        _ => None,
    };
    suffixed.unwrap_or_else(|| kind.show_exactly(amount)).into()
}
