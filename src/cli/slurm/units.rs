//! Lengths of time and amounts of memory, as Slurm's options take them.

use std::time::Duration;

use crate::spec::wording::quoted;
use crate::spec::{SPAN_MAX, clock_seconds};

pub const MEBIBYTE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeLimit {
    Unlimited,
    Of(Duration),
}

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. Like Slurm, it rounds up to whole minutes.
pub fn time_limit(text: &str) -> Result<TimeLimit, String> {
    if ["unlimited", "infinite", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(TimeLimit::Unlimited);
    }
    let forms = [text.into(), format!("0:{text}"), format!("0:{text}:0")];
    let seconds = forms.iter().find_map(|form| clock_seconds(form));
    match seconds.map(|seconds| Duration::from_secs(seconds.next_multiple_of(60))) {
        Some(Duration::ZERO) => Ok(TimeLimit::Unlimited),
        Some(limit) if limit <= SPAN_MAX => Ok(TimeLimit::Of(limit)),
        _ => Err(format!("{} is not minutes, or like 01:30:00 or 2-00:00:00", quoted(text))),
    }
}

/// Reads `4000`, `4G` or `4gb` as mebibytes. Each suffix is a power of 1,024.
pub fn mebibytes(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let kibibytes_in_unit = match text[digits.len()..].to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(1),
        "" | "M" | "MB" => Some(1 << 10),
        "G" | "GB" => Some(1 << 20),
        "T" | "TB" => Some(1 << 30),
        _ => None,
    };
    let amount = digits.parse::<u32>().ok().map(u64::from).zip(kibibytes_in_unit);
    let amount = amount.map(|(count, unit)| (count * unit).div_ceil(1024));
    amount
        .filter(|&amount| amount < 1 << 32)
        .ok_or_else(|| format!("{} is not a whole amount of memory, like 4000 or 4G", quoted(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_rounded_up_to_minutes() {
        for (text, minutes) in
            [("5", 5), ("1:01", 2), ("0:10", 1), ("01:30:00", 90), ("1-2", 1560), ("1-0:5", 1445)]
        {
            assert_eq!(time_limit(text), Ok(TimeLimit::Of(Duration::from_secs(minutes * 60))));
        }
        assert_eq!(time_limit("0"), Ok(TimeLimit::Unlimited));
        for text in ["", "1h", "1:2:3:4", "-5", "1.5"] {
            assert!(time_limit(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_is_in_powers_of_1024() {
        for (text, amount) in
            [("100", 100), ("4g", 4096), ("512MB", 512), ("2K", 1), ("1T", 1 << 20)]
        {
            assert_eq!(mebibytes(text), Ok(amount));
        }
        for text in ["", "1.5G", "4Gi", "-1", "G", "4000000000T"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
