//! Writes a simulation's outcome, for people or as JSON.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::Outcome;
use super::summary::{AppReason, QueueRow, Summary, Utilisation, Waits};
use crate::spec::DecisionRecord;
use crate::spec::table::{qualified, table};
use crate::spec::wording::span;

#[derive(Serialize)]
struct Json<'a> {
    summary: &'a Summary,
    #[serde(serialize_with = "records")]
    decisions: &'a Outcome,
}

/// One record at a time, since there may be millions.
fn records<S: Serializer>(outcome: &&Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    let record = |decision| DecisionRecord::new(decision, &outcome.catalog);
    serializer.collect_seq(outcome.decisions.iter().map(record))
}

impl Outcome {
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut out, &Json { summary: &self.summary, decisions: self })?;
        writeln!(out)
    }

    pub fn write_text(&self, mut out: impl Write) -> io::Result<()> {
        let summary = &self.summary;
        write_totals(&mut out, summary)?;
        let header = ["RESOURCE", "CAPACITY", "USED AT END", "END", "MEAN", "PEAK"];
        write_table(
            &mut out,
            header,
            summary.utilisation.iter().map(|row| self.resource_cells(row)),
        )?;
        let header =
            ["QUEUE", "APPS", "TASKS", "PLACED", "RUNNING", "WAITING", "MEAN WAIT", "USED AT END"];
        write_table(&mut out, header, summary.queues.iter().map(|row| self.queue_cells(row)))?;
        write_reasons(&mut out, "STILL WAITING", &summary.waiting, summary.apps.waiting)?;
        write_reasons(&mut out, "REJECTED", &summary.rejected, summary.apps.rejected)
    }

    fn resource_cells(&self, row: &Utilisation) -> [String; 6] {
        let show = |sum: i128| match i64::try_from(sum) {
            Ok(amount) => self.catalog.show(row.id, amount),
            Err(_) => format!("over {}", self.catalog.show(row.id, i64::MAX - 1)),
        };
        let [end, mean, peak] = [row.end, row.mean, row.peak].map(|s| format!("{:.1}%", s * 100.0));
        [row.resource.to_string(), show(row.capacity), show(row.used), end, mean, peak]
    }

    fn queue_cells(&self, row: &QueueRow) -> [String; 8] {
        let tasks = &row.tasks;
        let [apps, submitted, placed, running, waiting] =
            [row.apps, tasks.submitted, tasks.placed, tasks.running, tasks.waiting]
                .map(|n| n.to_string());
        let wait = row.mean_wait.map(span).unwrap_or_default();
        [
            qualified(&row.partition, &row.queue),
            apps,
            submitted,
            placed,
            running,
            waiting,
            wait,
            self.catalog.show_all(&row.resources),
        ]
    }
}

fn write_totals(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let Summary { apps, tasks, expectations, .. } = summary;
    writeln!(out, "Time      {}", span(summary.seconds))?;
    writeln!(out, "Nodes     {}", summary.nodes)?;
    writeln!(
        out,
        "Apps      {} submitted: {} finished, {} running, {} waiting, {} cancelled, {} rejected",
        apps.submitted, apps.finished, apps.running, apps.waiting, apps.cancelled, apps.rejected
    )?;
    writeln!(
        out,
        "Tasks     {} of {} placed; {} running and {} waiting at the end",
        tasks.placed, tasks.submitted, tasks.running, tasks.waiting
    )?;
    if let Some(Waits { mean, median, p95, max }) = summary.waits {
        let [mean, median, p95, max] = [mean, median, p95, max].map(span);
        writeln!(
            out,
            "Waits     mean {mean}, median {median}, 95th percentile {p95}, longest {max}"
        )?;
    }
    if expectations.met + expectations.missed > 0 {
        writeln!(out, "Expected  {} met, {} missed", expectations.met, expectations.missed)?;
    }
    Ok(())
}

fn write_reasons(
    out: &mut impl Write,
    title: &str,
    listed: &[AppReason],
    all: u64,
) -> io::Result<()> {
    let cells = |row: &AppReason| [row.app.to_string(), row.reason.clone()];
    write_table(out, [title, "REASON"], listed.iter().map(cells))?;
    match all.saturating_sub(listed.len() as u64) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}

fn write_table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() { Ok(()) } else { writeln!(out, "\n{}", table(header, rows)) }
}
