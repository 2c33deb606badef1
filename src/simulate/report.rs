//! Writes a simulation's outcome, for people or as JSON.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::spread::Spread;
use super::summary::{AppCounts, AppReason, QueueRow, Reload, Summary, Utilisation};
use super::{Log, Outcome};
use crate::spec::DecisionRecord;
use crate::spec::table::{qualified, table};
use crate::spec::wording::{counted, span};

#[derive(Serialize)]
pub(super) struct Json<'a> {
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    decisions: Option<Records<'a>>,
}

struct Records<'a>(&'a Outcome);

impl Serialize for Records<'_> {
    /// One record at a time, since there may be millions.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = |decision| DecisionRecord::new(decision, &self.0.catalog);
        serializer.collect_seq(self.0.decisions.iter().map(record))
    }
}

impl Outcome {
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut out, &self.json())?;
        writeln!(out)
    }

    pub(super) fn json(&self) -> Json<'_> {
        Json { summary: &self.summary, decisions: (self.log == Log::Keep).then_some(Records(self)) }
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
        let header = [
            "QUEUE",
            "APPS",
            "TASKS",
            "PLACED",
            "RUNNING",
            "WAITING",
            "EVICTED",
            "TASK WAIT",
            "APP WAIT",
            "SLOWDOWN",
            "USED AT END",
        ];
        write_table(&mut out, header, summary.queues.iter().map(|row| self.queue_cells(row)))?;
        write_table(&mut out, ["RELOAD", "OUTCOME"], summary.reloads.iter().flat_map(reload_rows))?;
        write_reasons(&mut out, "NOT CHANGED", &summary.refused_changes, 0)?;
        write_reasons(&mut out, "STILL WAITING", &summary.waiting, summary.apps.waiting)?;
        write_reasons(&mut out, "REJECTED", &summary.rejected, summary.apps.rejected)
    }

    fn resource_cells(&self, row: &Utilisation) -> [String; 6] {
        let show = |sum: i128| match i64::try_from(sum) {
            Ok(amount) => self.catalog.show(row.id, amount),
            Err(_) => format!("over {}", self.catalog.show(row.id, i64::MAX - 1)),
        };
        let [end, mean, peak] = [row.end, row.mean, row.peak].map(percent);
        [row.resource.to_string(), show(row.capacity), show(row.used), end, mean, peak]
    }

    fn queue_cells(&self, row: &QueueRow) -> [String; 11] {
        let tasks = &row.tasks;
        let [apps, submitted, placed, running, waiting] =
            [row.apps, tasks.submitted, tasks.placed, tasks.running, tasks.waiting]
                .map(|n| n.to_string());
        let [task_wait, app_wait] =
            [row.mean_wait, row.mean_app_wait].map(|wait| wait.map(span).unwrap_or_default());
        [
            qualified(&row.partition, &row.queue),
            apps,
            submitted,
            placed,
            running,
            waiting,
            row.evictions.to_string(),
            task_wait,
            app_wait,
            row.mean_bounded_slowdown.map(factor).unwrap_or_default(),
            self.catalog.show_all(&row.resources),
        ]
    }
}

fn write_totals(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let Summary { apps, tasks, evictions, expectations, .. } = summary;
    let AppCounts { submitted, finished, failed, running, waiting, cancelled, rejected } = apps;
    writeln!(out, "Time        {}", span(summary.seconds))?;
    writeln!(out, "Nodes       {}", summary.nodes)?;
    writeln!(
        out,
        "Apps        {submitted} submitted: {finished} finished, {failed} failed, {running} running, \
         {waiting} waiting, {cancelled} cancelled, {rejected} rejected"
    )?;
    writeln!(
        out,
        "Tasks       {} of {} placed, {}; {} running and {} waiting at the end",
        tasks.placed,
        tasks.submitted,
        counted(*evictions, "eviction"),
        tasks.running,
        tasks.waiting
    )?;
    if summary.loans > 0 {
        let (loans, lent) = (counted(summary.loans, "loan"), tasks.opportunistic);
        let promotions = counted(summary.promotions, "promotion");
        writeln!(out, "Overcommit  {loans}, {promotions}; {lent} opportunistic at the end")?;
    }
    write_locality(out, &summary.locality)?;
    write_spread(out, "Task waits", summary.waits, span)?;
    write_spread(out, "App waits", summary.app_waits, span)?;
    write_spread(out, "Slowdown", summary.bounded_slowdown, factor)?;
    if expectations.met + expectations.missed > 0 {
        writeln!(out, "Expected    {} met, {} missed", expectations.met, expectations.missed)?;
    }
    Ok(())
}

fn write_locality(out: &mut impl Write, counts: &[(String, u64)]) -> io::Result<()> {
    let all: u64 = counts.iter().map(|(_, count)| count).sum();
    let share = |(name, count): &(String, u64)| {
        format!("{name} {count} ({:.1}%)", *count as f64 * 100.0 / all as f64)
    };
    let shares: Vec<_> = counts.iter().map(share).collect();
    if all == 0 { Ok(()) } else { writeln!(out, "Locality    {}", shares.join(", ")) }
}

fn write_spread(
    out: &mut impl Write,
    title: &str,
    spread: Option<Spread>,
    show: fn(f64) -> String,
) -> io::Result<()> {
    if spread.is_none() {
        return Ok(());
    }
    let [mean, median, p95, max] = Spread::cells(spread, show);
    writeln!(out, "{title:11} mean {mean}, median {median}, 95th percentile {p95}, most {max}")
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub(super) fn factor(slowdown: f64) -> String {
    format!("{slowdown:.1}")
}

fn reload_rows(reload: &Reload) -> impl Iterator<Item = [String; 2]> {
    let outcome = match &reload.refused {
        Some(reason) => vec![format!("refused: {reason}")],
        None if reload.differences.is_empty() => vec!["nothing differs".into()],
        None => reload.differences.clone(),
    };
    outcome.into_iter().map(|line| [span(reload.at), line])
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

pub(super) fn write_table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() { Ok(()) } else { writeln!(out, "\n{}", table(header, rows)) }
}
