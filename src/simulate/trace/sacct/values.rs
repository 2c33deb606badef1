//! The forms in which `sacct` writes times, lengths of time and amounts.

use std::time::{Duration, SystemTime};

use crate::spec::wording::quoted;
use crate::spec::{FieldError, SPAN_MAX, clock_seconds};

/// What `sacct` writes where it has no value, or no limit. Letter case differs between versions.
const ABSENT: [&str; 7] = ["", "Unknown", "None", "N/A", "INVALID", "UNLIMITED", "Partition_Limit"];

/// Each suffix is 1,024 times the one before.
const SUFFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// Slurm counts memory in mebibytes.
const MEBIBYTE: f64 = (1 << 20) as f64;

/// No job has more of anything, and sums over many jobs stay in range.
const AMOUNT_MAX: f64 = (1_u64 << 56) as f64;

/// A larger number of seconds is after the year 2200, so it is a date in some other form.
const EPOCH_SECONDS_MAX: u64 = 7_300_000_000;

pub fn is_absent(text: &str) -> bool {
    ABSENT.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The time since the Unix epoch. `sacct` gives no zone, so a date is taken as UTC.
pub fn time(text: &str) -> Result<Duration, FieldError> {
    let date =
        || humantime::parse_rfc3339_weak(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    let time = text.parse().ok().map(Duration::from_secs).or_else(date);
    time.filter(|time| time.as_secs() < EPOCH_SECONDS_MAX).ok_or_else(|| {
        FieldError::new(format!("{} is not a time", quoted(text))).with_help(
            "a time is like 2025-03-01T08:30:00, or is seconds since 1970; \
             export with SLURM_TIME_FORMAT=%s",
        )
    })
}

/// `[DAYS-]HH:MM:SS` or `MM:SS`.
pub fn length(text: &str) -> Result<Duration, FieldError> {
    let seconds = clock_seconds(text).or_else(|| clock_seconds(&format!("0:{text}")));
    checked_length(text, seconds, "a length of time is like 02:30:00 or 1-12:00:00")
}

/// A whole number of units of so many seconds, as the columns that end in `Raw` have.
pub fn raw_length(text: &str, unit: u64) -> Result<Duration, FieldError> {
    let seconds = text.parse::<u32>().ok().map(|count| u64::from(count) * unit);
    checked_length(text, seconds, "this column has whole numbers")
}

fn checked_length(text: &str, seconds: Option<u64>, help: &str) -> Result<Duration, FieldError> {
    seconds.map(Duration::from_secs).filter(|&length| length <= SPAN_MAX).ok_or_else(|| {
        FieldError::new(format!("{} is not a length of time", quoted(text))).with_help(help)
    })
}

/// Older versions shorten a count, as in `2K`.
pub fn count(text: &str) -> Result<u32, FieldError> {
    let is_short = text.ends_with(SUFFIXES);
    let count = scaled(text, 1.0).filter(|count| is_short || count.fract() == 0.0);
    let count = count.and_then(|count| u32::try_from(count.round() as u64).ok());
    count.ok_or_else(|| FieldError::new(format!("{} is not a count", quoted(text))))
}

fn bytes(text: &str) -> Result<i64, FieldError> {
    scaled(text, MEBIBYTE).map(|bytes| bytes as i64).ok_or_else(|| {
        FieldError::new(format!("{} is not an amount of memory", quoted(text)))
            .with_help("an amount is like 4000M or 1.50G")
    })
}

/// `unit` is what a number with no suffix counts.
fn scaled(text: &str, unit: f64) -> Option<f64> {
    let (digits, unit) = match SUFFIXES.iter().position(|&suffix| text.ends_with(suffix)) {
        Some(position) => (&text[..text.len() - 1], 1024_f64.powi(position as i32 + 1)),
        None => (text, unit),
    };
    Some(digits.parse::<f64>().ok()? * unit).filter(|amount| (0.0..=AMOUNT_MAX).contains(amount))
}

/// A job's memory from `ReqMem`. Before Slurm 21.08 that was for each cpu (`4Gc`) or node (`4Gn`).
pub fn requested_memory(text: &str, cpus: u32, nodes: u32) -> Result<i64, FieldError> {
    let times = match text.chars().last() {
        Some('c') => cpus,
        Some('n') => nodes,
        _ => 1,
    };
    Ok(bytes(text.trim_end_matches(['c', 'n', '?']))?.saturating_mul(times.into()))
}

/// A job's trackable resources, over all its nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tres {
    pub cpus: Option<u32>,
    pub memory: Option<i64>,
    pub nodes: Option<u32>,
    pub gpus: Option<u32>,
}

impl Tres {
    /// Reads a list such as `billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1`.
    pub fn parse(text: &str) -> Result<Self, FieldError> {
        let (mut tres, mut gpus_by_model) = (Self::default(), None);
        for entry in text.split(',').filter(|entry| !entry.is_empty()) {
            let (name, amount) = entry
                .split_once('=')
                .ok_or_else(|| FieldError::new(format!("{} is not like cpu=4", quoted(entry))))?;
            match name {
                "cpu" => tres.cpus = Some(count(amount)?),
                "mem" => tres.memory = Some(bytes(amount)?),
                "node" => tres.nodes = Some(count(amount)?),
                "gres/gpu" => tres.gpus = Some(count(amount)?),
                _ if name.starts_with("gres/gpu:") => {
                    gpus_by_model = Some(count(amount)?.saturating_add(gpus_by_model.unwrap_or(0)))
                }
                _ => {}
            }
        }
        // `gres/gpu` counts those of every model, if the site tracks it.
        Ok(Self { gpus: tres.gpus.or(gpus_by_model), ..tres })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.or(other.cpus),
            memory: self.memory.or(other.memory),
            nodes: self.nodes.or(other.nodes),
            gpus: self.gpus.or(other.gpus),
        }
    }
}
