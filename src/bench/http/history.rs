//! How long a month's report takes when the history has very many runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    App, AppId, AppOutcome, AppRequest, Cause, Identity, QueueId, ResourceId, Seq, TaskGroup,
    TaskId, Time, Usage,
};
use allotter_actors::recovery::{Placement, Record};
use miette::{IntoDiagnostic, Result, ensure};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::server::Server;
use crate::bench::workload::{Plan, size};
use crate::history::{Feed, Follower, HISTORY_FILE};
use crate::spec::{Catalog, dates};
use crate::wire::By;

/// The runs start evenly over this long, which is within the default retention.
const SPAN: Duration = Duration::from_secs(390 * 86_400);

/// The lengths of runs are spread evenly over the logarithms of these.
const RUN_SECONDS: Range<f64> = 10.0..259_200.0;

const USERS: usize = 1_000;
const QUEUES: usize = 100;
const NODES: u32 = 2_000;
const TASKS_MAX: u32 = 19;

/// The history is written after this many apps.
const APPS_AT_ONCE: u64 = 2_000;

/// Whole days, and as many with a part of a day at each end.
const RANGES: [(&str, &str); 2] = [("last month", "last month"), ("60d 5h ago", "29d 17h ago")];

#[derive(Clone, Copy, Debug)]
pub struct StoredRuns {
    pub runs: u64,
}

#[derive(Debug, Serialize)]
pub struct HistoryFigures {
    pub runs: u64,
    pub apps: u64,
    /// Making up the runs and writing them.
    pub writing_seconds: f64,
    pub stored_bytes: u64,
    pub reports: Vec<ReportTime>,
}

#[derive(Debug, Serialize)]
pub struct ReportTime {
    pub by: By,
    pub range: String,
    pub rows: usize,
    /// From sending the call until its answer has been parsed.
    pub seconds: f64,
}

impl StoredRuns {
    /// Writes made-up runs as a server would, starts one on them, and asks it for each report once.
    /// Fails unless a report's cpu-hours are those that were made up.
    pub fn measure(&self, threads: usize, program: &Path) -> Result<HistoryFigures> {
        let mut server = Server::start(program, &Plan::uniform(0, 0, 0, QUEUES).config(threads))?;
        server.kill();
        // A history takes nothing from before its last write.
        for entry in server.data_dir().read_dir().into_diagnostic()?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(HISTORY_FILE) {
                std::fs::remove_file(entry.path()).into_diagnostic()?;
            }
        }
        let (now, started) = (Time::wall_clock(), Instant::now());
        let read = |(from, to)| dates::range(Some(from), Some(to), now);
        let mut runs = MadeUpRuns::new([read(RANGES[0])?, read(RANGES[1])?]);
        let apps = self.write(&mut runs, server.data_dir(), now)?;
        let writing_seconds = started.elapsed().as_secs_f64();
        let stored_bytes = server.data_dir().join(HISTORY_FILE).metadata().into_diagnostic()?.len();
        server.start_again(program)?;
        let (client, mut reports) = (server.client()?, Vec::new());
        for ((from, to), (range, expected)) in RANGES.iter().zip(&runs.cpu_hours) {
            let [start, end] = [range.start, range.end].map(|at| at.as_secs_f64().to_string());
            for by in [By::Queue, By::User, By::App] {
                let started = Instant::now();
                let rows = client.usage(by, Some(&start), Some(&end))?.items;
                let seconds = started.elapsed().as_secs_f64();
                let hours: f64 = rows.iter().filter_map(|row| row.hours.0.get("cpu")).sum();
                ensure!(
                    (hours / expected - 1.0).abs() < 1e-9,
                    "a report has {hours} cpu-hours, not {expected}"
                );
                let range = if from == to { (*from).into() } else { format!("{from} to {to}") };
                reports.push(ReportTime { by, range, rows: rows.len(), seconds });
            }
        }
        Ok(HistoryFigures { runs: self.runs, apps, writing_seconds, stored_bytes, reports })
    }

    /// Returns the number of apps.
    fn write(&self, runs: &mut MadeUpRuns, folder: &Path, now: Time) -> Result<u64> {
        let first =
            Time::ZERO + now.since(Time::ZERO + SPAN + Duration::from_secs_f64(RUN_SECONDS.end));
        let feed = Arc::<Feed>::default();
        let mut follower = Follower::of_feed(folder, feed.clone(), Catalog::default, first);
        let (mut apps, mut started) = (0, 0);
        while started < self.runs {
            let at = first + SPAN.mul_f64(started as f64 / self.runs as f64);
            runs.end_until(at);
            started += runs.start_app(AppId(apps), self.runs - started, at);
            apps += 1;
            if apps % APPS_AT_ONCE == 0 {
                feed.push(std::mem::take(&mut runs.records));
                follower.catch_up(at)?;
            }
        }
        runs.end_until(now);
        feed.push(std::mem::take(&mut runs.records));
        follower.catch_up(now)?;
        Ok(apps)
    }
}

struct MadeUpRuns {
    random: ChaCha8Rng,
    records: Vec<Record>,
    decisions: u64,
    /// Each running task's end, and whether it is the last of its app.
    ends: BinaryHeap<Reverse<(Time, bool, AppId, TaskId)>>,
    cpu_hours: [(Range<Time>, f64); 2],
}

impl MadeUpRuns {
    fn new(ranges: [Range<Time>; 2]) -> Self {
        let (random, cpu_hours) = (ChaCha8Rng::seed_from_u64(0), ranges.map(|range| (range, 0.0)));
        Self { random, records: Vec::new(), decisions: 0, ends: BinaryHeap::new(), cpu_hours }
    }

    fn next_seq(&mut self) -> Seq {
        self.decisions += 1;
        Seq(self.decisions)
    }

    /// Returns the number of its tasks, which all start at once.
    fn start_app(&mut self, app: AppId, tasks_max: u64, at: Time) -> u64 {
        let count = u64::from(self.random.random_range(1..=TASKS_MAX)).min(tasks_max);
        let (user, cpus) = (self.random.random_range(0..USERS), self.random.random_range(1..=8));
        let resources = size(cpus * 1_000, 4).with(ResourceId::GPU, 1_000 * (cpus / 7));
        let owner = Arc::new(Identity { user: format!("user{user}"), groups: Vec::new() });
        let groups = vec![TaskGroup::new(count as u32, resources)];
        let request = AppRequest::new(format!("app{}", app.0).into(), owner, groups);
        let (queue, queue_id) = (Plan::queue_path(user % QUEUES), QueueId::ROOT);
        self.records.push(Record::App(Arc::new(App {
            id: app,
            number: app.number(),
            request,
            queue,
            queue_id,
            submitted_at: at,
        })));
        let seconds =
            |_| self.random.random_range(RUN_SECONDS.start.ln()..RUN_SECONDS.end.ln()).exp();
        let mut lengths: Vec<_> = (0..count).map(seconds).map(Duration::from_secs_f64).collect();
        lengths.sort_unstable();
        for (task, length) in (0..).map(TaskId).zip(lengths) {
            let (seq, node) =
                (self.next_seq(), format!("node{}", self.random.random_range(0..NODES)).into());
            let (devices, locality, loan) = Default::default();
            self.records.push(Record::Placed(Placement {
                seq,
                at,
                app,
                task,
                node,
                devices,
                locality,
                loan,
                whole_node: None,
            }));
            self.ends.push(Reverse((at + length, u64::from(task.0) + 1 == count, app, task)));
            for (range, hours) in &mut self.cpu_hours {
                let inside = (at + length).min(range.end).since(at.max(range.start));
                *hours += cpus as f64 * inside.as_secs_f64() / 3600.0;
            }
        }
        count
    }

    fn end_until(&mut self, now: Time) {
        while let Some(&Reverse((at, is_last, app, task))) =
            self.ends.peek().filter(|next| next.0.0 <= now)
        {
            self.ends.pop();
            let (seq, cause, exit_code, incident) =
                (self.next_seq(), Cause::Finished, Some(0), None);
            let peak = Some(Usage { cpu: self.random.random_range(0..1_000), memory: 1 << 30 });
            self.records.push(Record::Released {
                seq,
                at,
                app,
                task,
                cause,
                exit_code,
                observed: peak.map(Into::into),
                incident,
            });
            if is_last {
                self.records.push(Record::Ended { app, at, outcome: AppOutcome::Finished });
            }
        }
    }
}
