//! The runs of one input, each under its own configuration, for a terminal or as JSON.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use allotter_actors::model::Time;
use serde::Serialize;

use super::report::{Json, factor, percent, write_table};
use super::spread::Spread;
use super::summary::{AppCounts, OverRange, QueueRow, Utilisation};
use super::{Outcome, Summary};
use crate::spec::FieldError;
use crate::spec::file::name_of;
use crate::spec::table::{qualified, table};
use crate::spec::wording::span;

/// A figure's title, where a summary has it, and how it is shown.
type Figure = (&'static str, fn(&Summary) -> Option<Spread>, fn(f64) -> String);

pub(super) const SPREADS: [Figure; 3] = [
    ("Task wait", |summary| summary.waits, span),
    ("App wait", |summary| summary.app_waits, span),
    ("Slowdown", |summary| summary.bounded_slowdown, factor),
];

#[derive(Debug)]
pub struct Comparison {
    /// The file name of the scenario or trace, or the dates of a replay.
    pub(super) input: String,
    /// In a replay of a server's history, whose first run is what really happened.
    pub(super) range: Option<Range<Time>>,
    pub(super) runs: Vec<Run>,
}

#[derive(Debug)]
pub(super) struct Run {
    /// The shortest name that tells this run from the others.
    pub name: String,
    path: PathBuf,
    pub outcome: Outcome,
}

#[derive(Serialize)]
struct JsonRuns<'a> {
    #[serde(flatten)]
    replay: Option<JsonReplay<'a>>,
    runs: Vec<JsonRun<'a>>,
}

#[derive(Serialize)]
struct JsonReplay<'a> {
    from: f64,
    to: f64,
    actual: Json<'a>,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    config: std::borrow::Cow<'a, str>,
    #[serde(flatten)]
    outcome: Json<'a>,
}

impl Comparison {
    /// With no configuration, the one outcome is named after the input.
    pub fn new(input: &Path, configs: &[PathBuf], outcomes: Vec<Outcome>) -> Self {
        let short = |path: &Path| name_of(path.file_name().map_or(path, Path::new));
        let distinct = HashSet::<_>::from_iter(configs.iter().map(|path| short(path))).len();
        let run = |(position, outcome): (usize, Outcome)| {
            let path = configs.get(position).map_or(input, PathBuf::as_path);
            let name = if distinct == configs.len() { short(path) } else { name_of(path) };
            Run { name, path: path.into(), outcome }
        };
        let runs = outcomes.into_iter().enumerate().map(run).collect();
        Self { input: short(input), range: None, runs }
    }

    /// The outcomes have their histories. The first is what really happened, and the others go with `configs`.
    pub fn of_replay(
        title: String,
        range: Range<Time>,
        configs: &[PathBuf],
        mut outcomes: Vec<Outcome>,
    ) -> Self {
        outcomes.iter_mut().for_each(add_figures_over_range);
        let actual =
            Run { name: "actual".into(), path: PathBuf::new(), outcome: outcomes.remove(0) };
        let Self { mut runs, .. } = Self::new(Path::new(""), configs, outcomes);
        runs.insert(0, actual);
        Self { input: title, range: Some(range), runs }
    }

    /// The expectations that failed, each with the position of its run.
    pub fn failures(&self) -> impl Iterator<Item = (usize, &FieldError)> {
        let runs = self.runs.iter().enumerate();
        runs.flat_map(|(position, run)| run.outcome.failures.iter().map(move |one| (position, one)))
    }

    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        if let [only] = &self.runs[..] {
            return only.outcome.write_json(out);
        }
        let replay = self.range.as_ref().map(|range| JsonReplay {
            from: range.start.as_secs_f64(),
            to: range.end.as_secs_f64(),
            actual: self.runs[0].outcome.json(),
        });
        let runs = (self.runs.iter().skip(replay.iter().len()))
            .map(|run| JsonRun { config: run.path.to_string_lossy(), outcome: run.outcome.json() });
        serde_json::to_writer(&mut out, &JsonRuns { replay, runs: runs.collect() })?;
        writeln!(out)
    }

    pub fn write_text(&self, mut out: impl Write) -> io::Result<()> {
        if let [only] = &self.runs[..] {
            return only.outcome.write_text(out);
        }
        let header = [
            "CONFIG",
            "TIME",
            "APPS",
            "FINISHED",
            "FAILED",
            "RUNNING",
            "WAITING",
            "REJECTED",
            "EVICTIONS",
        ];
        writeln!(out, "{}", table(header, self.runs.iter().map(Run::totals)))?;
        let spreads =
            SPREADS.iter().flat_map(|figure| self.runs.iter().map(|run| run.spread(figure)));
        write_table(&mut out, ["FIGURE", "CONFIG", "MEAN", "MEDIAN", "95TH", "MOST"], spreads)?;
        let header = ["RESOURCE", "CONFIG", "END", "MEAN", "PEAK"];
        write_table(&mut out, header, self.grouped(Run::resources))?;
        if self.range.is_some() {
            let header = [
                "QUEUE",
                "CONFIG",
                "APPS",
                "EVICTED",
                "TASKS WAITING",
                "MEAN WAIT",
                "95TH",
                "MOST",
                "SHARE",
            ];
            return write_table(&mut out, header, self.grouped(Run::queues_over_range));
        }
        let header = ["QUEUE", "CONFIG", "APPS", "EVICTED", "TASK WAIT", "APP WAIT", "SLOWDOWN"];
        write_table(&mut out, header, self.grouped(Run::queues))
    }

    /// The rows of all runs, with those about the same thing together.
    fn grouped<const N: usize>(
        &self,
        rows: fn(&Run) -> Vec<[String; N]>,
    ) -> impl Iterator<Item = [String; N]> {
        let mut rows: Vec<_> = self.runs.iter().flat_map(rows).collect();
        rows.sort_by(|a, b| a[0].cmp(&b[0]));
        rows.into_iter()
    }
}

fn add_figures_over_range(Outcome { summary, history, catalog, .. }: &mut Outcome) {
    for row in &mut summary.queues {
        let Some(queue) = history.queues.get(&*qualified(&row.partition, &row.queue)) else {
            continue;
        };
        let (mut hours, mut shares) = (BTreeMap::new(), BTreeMap::new());
        for (&id, held) in &queue.held {
            hours.insert(
                catalog.name(id).clone(),
                catalog.kind(id).hours(held.area_until(history.end)),
            );
            shares.extend(history.share(id, held).map(|share| (catalog.name(id).clone(), share)));
        }
        row.over_range =
            Some(OverRange { app_waits: queue.apps.started.clone().spread(), hours, shares });
    }
}

impl Run {
    fn totals(&self) -> [String; 9] {
        let Summary { seconds, apps, evictions, .. } = &self.outcome.summary;
        let AppCounts { submitted, finished, failed, running, waiting, rejected, .. } = apps;
        let [submitted, finished, failed, running, waiting, rejected, evictions] =
            [submitted, finished, failed, running, waiting, rejected, evictions]
                .map(u64::to_string);
        let (name, time) = (self.name.clone(), span(*seconds));
        [name, time, submitted, finished, failed, running, waiting, rejected, evictions]
    }

    fn spread(&self, &(title, find, show): &Figure) -> [String; 6] {
        let [mean, median, p95, max] = Spread::cells(find(&self.outcome.summary), show);
        [title.into(), self.name.clone(), mean, median, p95, max]
    }

    fn resources(&self) -> Vec<[String; 5]> {
        let cells = |row: &Utilisation| {
            let [end, mean, peak] = [row.end, row.mean, row.peak].map(percent);
            [row.resource.to_string(), self.name.clone(), end, mean, peak]
        };
        self.outcome.summary.utilisation.iter().map(cells).collect()
    }

    fn queues(&self) -> Vec<[String; 7]> {
        let cells = |row: &QueueRow| {
            [
                qualified(&row.partition, &row.queue),
                self.name.clone(),
                row.apps.to_string(),
                row.evictions.to_string(),
                row.mean_wait.map(span).unwrap_or_default(),
                row.mean_app_wait.map(span).unwrap_or_default(),
                row.mean_bounded_slowdown.map(factor).unwrap_or_default(),
            ]
        };
        self.outcome.summary.queues.iter().map(cells).collect()
    }

    fn queues_over_range(&self) -> Vec<[String; 9]> {
        let cells = |row: &QueueRow| {
            let OverRange { app_waits, shares, .. } = row.over_range.as_ref()?;
            let [apps, evicted, waiting] =
                [row.apps, row.evictions, row.tasks.waiting].map(|n| n.to_string());
            let [mean, _, p95, max] = Spread::cells(*app_waits, span);
            let shares =
                shares.iter().map(|(resource, &share)| format!("{resource} {}", percent(share)));
            let (queue, shares) =
                (qualified(&row.partition, &row.queue), Vec::from_iter(shares).join(", "));
            Some([queue, self.name.clone(), apps, evicted, waiting, mean, p95, max, shares])
        };
        self.outcome.summary.queues.iter().filter_map(cells).collect()
    }

    /// A resource's utilisation, if the run's nodes ever had it. It goes by name, since ids differ
    /// between configurations.
    pub fn utilisation(&self, resource: &str) -> Option<&Utilisation> {
        self.outcome.summary.utilisation.iter().find(|row| *row.resource == *resource)
    }
}
