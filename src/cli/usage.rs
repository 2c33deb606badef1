//! `allotter usage`.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Time;
use clap::ValueEnum;
use miette::{IntoDiagnostic, Result};

use super::console::{notice, print, print_json, print_with};
use crate::client::{Client, Target};
use crate::spec::table::{qualified, table};
use crate::spec::{dates, wording};
use crate::wire::{By, ResourceHours, UsageRecord, UsageReport};

/// A spreadsheet rounds a longer number.
const SPREADSHEET_DIGITS_MAX: usize = 15;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to give a row each
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// The first day, month or instant, in UTC: 2027-01-02, 2027-01, "2 Jan 2027", yesterday, "last month", "7d ago" or RFC 3339
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day or month, which is included whole, or the instant at which to stop. The default is now
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// How to print the rows. Hours are of cores, Gi and whole devices
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub fn run(Args { by, from, to, output, target }: Args) -> Result<ExitCode> {
    let report = Client::connect(&target)?.usage(by, from.as_deref(), to.as_deref())?;
    if from.is_some() && report.from < report.history_begins_at {
        notice(format_args!(
            "the history is complete only from {}",
            show(report.history_begins_at)
        ));
    }
    match output {
        Format::Table => print_table(by, &report),
        Format::Json => print_json(&report.items),
        Format::Csv => {
            let csv = to_csv(by, &report.items).into_diagnostic()?;
            print_with(|stdout| stdout.write_all(&csv)).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn show(seconds: f64) -> String {
    dates::show(Time::ZERO + Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

fn print_table(by: By, report: &UsageReport) -> Result<ExitCode> {
    let from =
        if report.from > 0.0 { show(report.from) } else { "the start of the history".into() };
    notice(format_args!("hours from {from} until {}, with memory in Gi", show(report.to)));
    let (rows, [hours, used, lost]) = (report.items.iter(), ["HOURS", "USED", "LOST TO EVICTION"]);
    let name = |name: &Option<Arc<str>>| name.as_deref().unwrap_or_default().to_owned();
    let queue = |row: &UsageRecord| qualified(&name(&row.partition), &name(&row.queue));
    let with_figures =
        |name, row: &UsageRecord| [name, list(&row.hours), use_of(row), list(&row.lost)];
    print(match by {
        By::Queue => {
            table(["QUEUE", hours, used, lost], rows.map(|row| with_figures(queue(row), row)))
        }
        By::User => {
            table(["USER", hours, used, lost], rows.map(|row| with_figures(name(&row.user), row)))
        }
        By::App => {
            let cells = |row: &UsageRecord| {
                let [app, hours, used, lost] = with_figures(name(&row.app), row);
                [app, name(&row.user), queue(row), hours, used, lost]
            };
            table(["APP", "USER", "QUEUE", hours, used, lost], rows.map(cells))
        }
    })
}

/// `cpu 1.50 (75%)`, where the percentage is of what the measured runs held.
fn use_of(row: &UsageRecord) -> String {
    let each = row.used.0.iter().map(|(resource, &used)| {
        let held = row.measured.0.get(resource).filter(|&&held| held > 0.0);
        let part = held.map(|held| format!(" ({:.0}%)", 100.0 * used / held)).unwrap_or_default();
        format!("{resource} {}{part}", wording::hours(used))
    });
    each.collect::<Vec<_>>().join(", ")
}

fn list(ResourceHours(all): &ResourceHours) -> String {
    let each = all.iter().map(|(resource, &hours)| format!("{resource} {}", wording::hours(hours)));
    each.collect::<Vec<_>>().join(", ")
}

/// One resource's column of the CSV.
struct Column<'a> {
    resource: &'a str,
    name: &'static str,
    of: fn(&UsageRecord) -> &ResourceHours,
}

/// Cpu, memory and gpu always have their columns, and come first, so that a sheet's formulas last.
fn columns(rows: &[UsageRecord]) -> Vec<Column<'_>> {
    const MEASURED: [&str; 2] = ["cpu", "memory"];
    const BUILT_IN: [&str; 3] = ["cpu", "memory", "gpu"];
    let held = rows.iter().flat_map(|row| row.hours.0.keys().map(|resource| &**resource));
    let declared: BTreeSet<_> = held.filter(|resource| !BUILT_IN.contains(resource)).collect();
    let mut columns = Vec::new();
    for resource in BUILT_IN.into_iter().chain(declared) {
        columns.push(Column { resource, name: "hours", of: |row| &row.hours });
        columns.push(Column { resource, name: "lost", of: |row| &row.lost });
        if MEASURED.contains(&resource) {
            columns.push(Column { resource, name: "measured", of: |row| &row.measured });
            columns.push(Column { resource, name: "used", of: |row| &row.used });
        }
    }
    columns
}

fn to_csv(by: By, rows: &[UsageRecord]) -> csv::Result<Vec<u8>> {
    let keys: &[&str] = match by {
        By::Queue => &["queue", "partition"],
        By::User => &["user"],
        By::App => &["app", "user", "queue", "partition"],
    };
    let (columns, mut bytes) = (columns(rows), Vec::new());
    let mut csv = csv::Writer::from_writer(&mut bytes);
    let headers = columns.iter().map(|column| format!("{}_{}", column.resource, column.name));
    csv.write_record(keys.iter().map(|&key| key.into()).chain(headers))?;
    for row @ UsageRecord { app, user, queue, partition, .. } in rows {
        let names = [app, user, queue, partition].into_iter().flatten();
        let cell = |Column { resource, of, .. }: &Column| {
            of(row).0.get(*resource).copied().unwrap_or_default().to_string()
        };
        csv.write_record(names.map(|name| as_text(name)).chain(columns.iter().map(cell)))?;
    }
    csv.flush()?;
    drop(csv);
    Ok(bytes)
}

/// Puts `'` before a name that a spreadsheet would run as a formula, or turn into another number or
/// a date.
fn as_text(name: &str) -> String {
    let is_formula = name.starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    let is_numeric = name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_digit() || "+-.:/eE".contains(c));
    let stays = name.len() <= SPREADSHEET_DIGITS_MAX
        && name.parse::<u64>().is_ok_and(|number| number.to_string() == name);
    if is_formula || is_numeric && !stays { format!("'{name}") } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_spreadsheet_would_change_is_marked_as_text() {
        for name in
            ["=1+1", "@kubernetes", "-x", "007", "1e5", "2027-01-02", "12:30", "1234567890123456"]
        {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        for name in ["ann", "1001", "3d-render", "root.a", "ann@example.org"] {
            assert_eq!(as_text(name), name);
        }
    }
}
