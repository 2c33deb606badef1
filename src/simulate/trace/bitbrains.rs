//! The virtual machines of Bitbrains' GWA-T-12 trace: a file for each, with its size and its use.

use std::path::{Path, PathBuf};
use std::time::Duration;

use allotter_actors::model::{Time, Usage};
use miette::{IntoDiagnostic, ensure, miette};

use super::csv_table::{CsvTable, Row};
use crate::spec::FieldError;
use crate::spec::file::{name_of, read_unpacked};

/// The column of times, which are in seconds whatever its name says.
const TIME: &str = "timestamp [ms]";
const CORES: &str = "cpu cores";
const CPU: &str = "cpu capacity provisioned [mhz]";
const CPU_USED: &str = "cpu usage [mhz]";
const MEMORY: &str = "memory capacity provisioned [kb]";
const MEMORY_USED: &str = "memory usage [kb]";

/// A machine is off once its last sample is this old.
const SAMPLE_PERIOD: Duration = Duration::from_secs(300);
const MACHINES_MAX: usize = 2_000;
const DAYS_MAX: u64 = 366;
const SECONDS_MAX: i64 = 9_999_999_999;
const CORES_MAX: i64 = 4_096;
/// The largest amount of megahertz or kilobytes that is read.
const AMOUNT_MAX: f64 = 1e11;

#[derive(Debug)]
pub struct Trace {
    pub machines: Vec<Machine>,
    /// The time of the last sample. The first is at zero.
    pub end: Time,
}

#[derive(Debug)]
pub struct Machine {
    /// The most that it was ever provisioned with.
    pub size: Usage,
    /// The machine's samples in order. Each holds until the next, and it uses nothing before the
    /// first.
    pub samples: Vec<(Time, Usage)>,
}

impl Trace {
    /// `path` is one machine's file, or a folder with such files in it or one level below.
    pub fn read(path: &Path) -> miette::Result<Self> {
        let files = if path.is_dir() { files_in(path)? } else { vec![path.into()] };
        let mut machines =
            files.iter().map(|file| Machine::read(file)).collect::<miette::Result<Vec<_>>>()?;
        let times = || machines.iter().flat_map(|machine| &machine.samples).map(|&(at, _)| at);
        let start = times().min().unwrap_or_default();
        let span = times().max().unwrap_or_default().since(start);
        ensure!(
            !span.is_zero() && span.as_secs() <= DAYS_MAX * 86_400,
            help = "timestamps are read as seconds",
            "the samples in {} must span from a second to {DAYS_MAX} days",
            name_of(path)
        );
        for Machine { samples, .. } in &mut machines {
            samples.iter_mut().for_each(|(at, _)| *at = Time::ZERO + at.since(start));
            let off = samples.last().map(|&(at, _)| (at + SAMPLE_PERIOD, Usage::default()));
            samples.extend(off.filter(|&(at, _)| at < Time::ZERO + span));
        }
        Ok(Self { machines, end: Time::ZERO + span })
    }
}

fn files_in(folder: &Path) -> miette::Result<Vec<PathBuf>> {
    let (name, root) = (name_of(folder), glob::Pattern::escape(&folder.to_string_lossy()));
    // Archives made on macOS have a hidden twin of each file.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let mut files = Vec::new();
    for pattern in ["*.csv", "*.csv.gz", "*/*.csv", "*/*.csv.gz"] {
        for file in glob::glob_with(&format!("{root}/{pattern}"), options).into_diagnostic()? {
            files.push(file.map_err(|error| miette!("cannot read {name}: {}", error.error()))?);
            ensure!(files.len() <= MACHINES_MAX, "{name} has more than {MACHINES_MAX} machines");
        }
    }
    ensure!(!files.is_empty(), "{name} has no .csv file");
    Ok(files)
}

impl Machine {
    fn read(path: &Path) -> miette::Result<Self> {
        let columns = [TIME, CORES, CPU, CPU_USED, MEMORY, MEMORY_USED];
        let csv_table = CsvTable::new(path, read_unpacked(path)?, "a machine", &columns)?;
        let (mut size, mut previous) = (Usage::default(), None);
        let samples = csv_table.rows(|row| {
            let seconds = whole(row, TIME, SECONDS_MAX)
                .map_err(|error| error.with_help("write whole seconds, not milliseconds"))?;
            let at = Time::ZERO + Duration::from_secs(seconds as u64);
            if previous.replace(at) > Some(at) {
                return Err(FieldError::new("the row is earlier than the one above")
                    .with_help("sort the rows by time")
                    .within(TIME));
            }
            let (provisioned, used) = amounts(row)?;
            size = size.max_each(provisioned);
            Ok((at, used))
        })?;
        ensure!(size.cpu > 0 && size.memory > 0, "{} has no cores or no memory", name_of(path));
        Ok(Self { size, samples })
    }
}

/// What is provisioned and what is used, which may be more. A machine that is off has neither.
fn amounts(row: &Row<'_>) -> Result<(Usage, Usage), FieldError> {
    let cpu = whole(row, CORES, CORES_MAX)? * 1000;
    let bytes = |column| row.decimal(column, AMOUNT_MAX).map(|kib| (kib * 1024.0).round() as i64);
    let (speed, used) = (row.decimal(CPU, AMOUNT_MAX)?, row.decimal(CPU_USED, AMOUNT_MAX)?);
    let busy = if speed >= 1.0 { used / speed } else { 0.0 };
    let used = Usage { cpu: (busy * cpu as f64).round() as i64, memory: bytes(MEMORY_USED)? };
    Ok((Usage { cpu, memory: bytes(MEMORY)? }, used))
}

fn whole(row: &Row<'_>, column: &str, max: i64) -> Result<i64, FieldError> {
    row.number(column, max)?.ok_or_else(|| FieldError::new("the cell is empty").within(column))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(separator: &str, cells: [&str; 6]) -> miette::Result<Usage> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let rows = [[TIME, CORES, CPU, CPU_USED, MEMORY, MEMORY_USED], cells];
        std::fs::write(&file, rows.map(|row| row.join(separator)).join("\r\n")).unwrap();
        Ok(Machine::read(file.path())?.samples[0].1)
    }

    #[test]
    fn the_other_cells_say_which_mark_comes_before_decimals() {
        let points = ["1", "2", "4.5", "1.125", "1.6E7", "2.5"];
        let commas = ["1", "2", "4,5", "1,125", "1,6E7", "2,5"];
        for (separator, cells) in [(";\t", points), (",", points), (";", commas), ("\t", commas)] {
            assert_eq!(used(separator, cells).unwrap(), Usage { cpu: 500, memory: 2560 });
        }
        for [speed, busy] in [["4.5", "1,125"], ["4,5", "1.125"], ["4000", "1,125"]] {
            let error = used(";", ["1", "2", speed, busy, "8", "4"]).unwrap_err().to_string();
            assert!(error.contains(&format!(":2: {CPU_USED}: in `{busy}`")), "{error}");
        }
    }
}
