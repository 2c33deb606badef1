//! Instants, lengths of time and amounts of memory, as the listings show them.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

/// The zone that `TZ` names, or else the machine's.
pub static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// One instant for the whole command, in seconds since the Unix epoch, as all instants here are.
pub fn now() -> i64 {
    static NOW: LazyLock<i64> = LazyLock::new(|| Timestamp::now().as_second());
    *NOW
}

pub fn local(at: i64) -> Zoned {
    Timestamp::from_second(at).unwrap_or(Timestamp::MAX).to_zoned(ZONE.clone())
}

/// `2027-01-04T14:52:03`, or as `SLURM_TIME_FORMAT` says.
pub fn instant(at: i64) -> String {
    const STANDARD: &str = "%Y-%m-%dT%H:%M:%S";
    static FORMAT: LazyLock<String> =
        LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default());
    let at = local(at);
    let format = match FORMAT.as_str() {
        "relative" => match (at.date() - local(now()).date()).get_days() {
            -1 => "Ystday %H:%M",
            0 => "%H:%M:%S",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        },
        own if own.contains('%') => own,
        _ => STANDARD,
    };
    jiff::fmt::strtime::format(format, &at).unwrap_or_else(|_| at.strftime(STANDARD).to_string())
}

/// `00:01:05` or `2-00:01:05`, as in `sacct` and `scontrol`.
pub fn clock(seconds: i64) -> String {
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    match seconds / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// `1:05`, `1:00:05` or `2-00:01:05`, as in `squeue`.
pub fn short_clock(seconds: i64) -> String {
    match seconds {
        ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => clock(seconds),
    }
}

/// Each is 1,024 of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum Unit {
    K,
    M,
    G,
    T,
    P,
}

/// The unit in which amounts of memory are shown.
#[derive(Clone, Copy, Debug, Default)]
pub enum Scale {
    /// The largest in which the amount is a multiple of a half.
    #[default]
    Exact,
    /// The one in which it is counted.
    Unconverted,
    In(Unit),
}

impl Scale {
    pub fn show(self, count: i64, counted_in: Unit) -> String {
        const LETTERS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];
        let (mut amount, mut unit) = (count as f64, counted_in as usize);
        match self {
            _ if count == 0 => return "0".into(),
            Self::Unconverted => {}
            Self::Exact => {
                while amount >= 1024.0 && amount % 512.0 == 0.0 && unit < Unit::P as usize {
                    (amount, unit) = (amount / 1024.0, unit + 1);
                }
            }
            Self::In(wanted) => {
                (amount, unit) =
                    (amount * 1024f64.powi(unit as i32 - wanted as i32), wanted as usize);
            }
        }
        let decimals = if amount.fract() == 0.0 { 0 } else { 2 };
        format!("{amount:.decimals$}{}", LETTERS[unit])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_converted_only_where_nothing_is_lost() {
        let shown =
            [0, 512, 1500, 1536, 2048, 1 << 20].map(|count| Scale::Exact.show(count, Unit::M));
        assert_eq!(shown, ["0", "512M", "1500M", "1.50G", "2G", "1T"]);
        assert_eq!(Scale::In(Unit::G).show(1500, Unit::M), "1.46G");
        assert_eq!(Scale::In(Unit::K).show(2, Unit::M), "2048K");
    }

    #[test]
    fn only_the_short_clock_leaves_out_zeros() {
        assert_eq!([65, 3605, 172_865].map(short_clock), ["1:05", "1:00:05", "2-00:01:05"]);
        assert_eq!([65, 172_865].map(clock), ["00:01:05", "2-00:01:05"]);
    }
}
