//! The units of each kind of resource: from a quantity to base units, and back for people.

use allotter_actors::model::{UNLIMITED, WHOLE_DEVICE};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::number::{self, Exact, Unreadable};
use super::wording::quoted;
use super::{FieldError, Quantity};

const BINARY_UNITS: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const SECONDS_PER_HOUR: f64 = 3600.0;

/// What a resource's base unit is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Millicores.
    Cpu,
    Bytes,
    /// Thousandths of a device.
    Device,
    /// Whole things.
    Count,
}

impl Kind {
    /// An amount in base units, for people: `500m`, `0.25`, `1.5Gi`. Bytes keep two decimals.
    pub fn show(self, amount: i64) -> String {
        match self {
            _ if amount == UNLIMITED && self == Self::Count => "unlimited".into(),
            Self::Cpu if amount != 0 && amount.unsigned_abs() < 1000 => format!("{amount}m"),
            Self::Cpu | Self::Device => decimal(amount.into(), 3),
            Self::Bytes => show_bytes(amount),
            Self::Count => amount.to_string(),
        }
    }

    /// Like [`Kind::show`], but never rounded: for messages that compare two amounts.
    pub fn show_exactly(self, amount: i64) -> String {
        let shown = self.show(amount);
        let same =
            self.read(&shown.as_str().into()) == Ok(Exact { floor: amount, remainder: false });
        if same { shown } else { amount.to_string() }
    }

    /// Base units times seconds as hours of a core, of 1Gi, of a whole device or of one counted thing.
    pub fn hours(self, unit_seconds: f64) -> f64 {
        without_float_error(unit_seconds / self.hourly_unit() / SECONDS_PER_HOUR)
    }

    /// The reverse of [`Kind::hours`].
    pub fn unit_seconds(self, hours: f64) -> f64 {
        without_float_error(hours * SECONDS_PER_HOUR) * self.hourly_unit()
    }

    /// The base units in what an hour is of.
    pub fn hourly_unit(self) -> f64 {
        f64::from(if self == Self::Bytes { 1 << 30 } else { 10_u32.pow(self.decimals()) })
    }

    pub(super) fn read(self, quantity: &Quantity) -> Result<Exact, FieldError> {
        let exact = match quantity {
            Quantity::Integer(..0) => Err(Unreadable::Negative),
            Quantity::Integer(amount) => (amount.checked_mul(10_i64.pow(self.decimals())))
                .map(|floor| Exact { floor, remainder: false })
                .ok_or(Unreadable::Overflow),
            Quantity::Decimal(_) => self.read_text(&quantity.to_string()),
            Quantity::Text(text) => self.read_text(text),
        };
        let exact = exact.map_err(|fault| self.explain(fault, &quantity.to_string()))?;
        if self == Self::Count && exact.remainder {
            let error = FieldError::new(format!("{quantity} is not a whole number"));
            return Err(error.with_help("this resource is counted, so it has no fractions"));
        }
        Ok(exact)
    }

    /// A task takes whole devices, or a fraction of one.
    pub(super) fn check_shareable(self, amount: i64) -> Result<(), FieldError> {
        if self != Self::Device || amount < WHOLE_DEVICE || amount % WHOLE_DEVICE == 0 {
            return Ok(());
        }
        let (shown, whole) = (self.show(amount), amount / WHOLE_DEVICE);
        Err(FieldError::new(format!("{shown} is neither whole devices nor a fraction of one"))
            .with_help(format!("a fraction cannot span devices: write {whole} or {}", whole + 1)))
    }

    fn decimals(self) -> u32 {
        match self {
            Self::Cpu | Self::Device => 3,
            Self::Bytes | Self::Count => 0,
        }
    }

    fn read_text(self, text: &str) -> Result<Exact, Unreadable> {
        if text.len() > number::QUANTITY_LENGTH_MAX {
            return Err(Unreadable::Malformed);
        }
        let (digits, mut suffix) = number::split(text);
        if self == Self::Bytes {
            let unit = |rest: &&str| !rest.is_empty() && rest.chars().all(char::is_alphabetic);
            suffix = suffix.strip_prefix(' ').filter(unit).unwrap_or(suffix);
            suffix = suffix.strip_suffix('B').unwrap_or(suffix);
        }
        number::read(digits, suffix, self.decimals() as i32)
    }

    fn explain(self, fault: Unreadable, text: &str) -> FieldError {
        let (problem, help) = match fault {
            Unreadable::Negative => ("is negative", "an amount is 0 or more".into()),
            Unreadable::Overflow => {
                let most = decimal(i64::MAX.into(), self.decimals());
                ("is too large", format!("the most that can be counted is {most}"))
            }
            Unreadable::Malformed => ("is not a quantity", self.hint(text)),
        };
        FieldError::new(format!("{} {problem}", quoted(text))).with_help(help)
    }

    fn hint(self, text: &str) -> String {
        let (digits, suffix) = number::split(text.trim());
        let suffix = suffix.trim().to_ascii_uppercase();
        let prefix = suffix.trim_end_matches('B').trim_end_matches('I');
        let unit = BINARY_UNITS.iter().find(|unit| unit[..1] == *prefix);
        match (self, unit) {
            _ if text.len() > number::QUANTITY_LENGTH_MAX => {
                format!("a quantity has at most {} characters", number::QUANTITY_LENGTH_MAX)
            }
            _ if suffix == "%" => "only a queue's `guaranteed` and `max` take percentages".into(),
            (Self::Bytes, Some(binary)) if number::read(digits, "", 0).is_ok() => {
                let decimal = prefix.replace('K', "k");
                format!(
                    "units are case-sensitive: write \"{digits}{binary}\" (powers of 1024) \
                     or \"{digits}{decimal}\" (powers of 1000)"
                )
            }
            (Self::Bytes, _) => "write bytes like \"512Mi\", \"1.5Gi\" or \"4 GB\"".into(),
            (Self::Cpu, _) => "write cores like 2, 0.5 or \"500m\"".into(),
            (Self::Device, _) => "write devices like 2 or 0.5".into(),
            (Self::Count, _) => "write a count like 3, \"10k\" or \"1e6\"".into(),
        }
    }
}

/// Rounds to 14 digits, so that 1.1 hours are exactly 66 minutes.
fn without_float_error(value: f64) -> f64 {
    format!("{value:.13e}").parse().unwrap_or(value)
}

/// `scaled` ÷ 10^`places`, without trailing zeros.
pub(super) fn decimal(scaled: i128, places: u32) -> String {
    let (sign, one) = (if scaled < 0 { "-" } else { "" }, 10_i128.pow(places));
    let (whole, fraction) = (scaled.abs() / one, scaled.abs() % one);
    let text = format!("{sign}{whole}.{fraction:0width$}", width = places as usize);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

fn show_bytes(bytes: i64) -> String {
    const MEGABYTE: i64 = 1_000_000;
    let power = bytes.unsigned_abs().checked_ilog(1024).unwrap_or(0);
    if power == 0 {
        return bytes.to_string();
    }
    let unit = 1_i128 << (10 * power);
    let hundredths = i128::from(bytes) * 100;
    if hundredths % unit != 0 && bytes % MEGABYTE == 0 {
        return match bytes / MEGABYTE {
            megabytes if megabytes % 1000 == 0 => format!("{}G", megabytes / 1000),
            megabytes => format!("{megabytes}M"),
        };
    }
    let rounded = (hundredths + hundredths.signum() * unit / 2) / unit;
    decimal(rounded, 2) + BINARY_UNITS[power as usize - 1]
}
