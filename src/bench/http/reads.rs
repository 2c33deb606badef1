//! What large reads cost a busy server, and how long they hold up a submission elsewhere.

use std::io::{copy, sink};
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    AppRequest, Command, Identity, NodeRequest, PartitionConfig, ResourceId, TaskGroup,
};
use miette::{IntoDiagnostic, Result, ensure};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;
use ureq::http::Method;

use super::durable::Times;
use super::{OverHttp, requests};
use crate::bench::target::Target;
use crate::bench::usage;
use crate::bench::workload::{CPUS_PER_NODE, Plan, node, node_request, size};
use crate::client::Client;
use crate::spec::Catalog;

const TASK_CPUS: u32 = 4;
const WAITING_PER_NODE: usize = 10;
const WAITING_PER_QUEUE: usize = 100;

/// Tasks ask for 4Gi and up to so many times 3Mi more.
const MEMORY_SIZES: i64 = 4_096;
const TIME_LIMIT_SECONDS: RangeInclusive<u64> = 3_600..=48 * 3_600;

/// Each call of the set-up has up to this many apps, and a user of its own.
const BATCH: usize = 1_000;

/// The partition that takes the timed submissions.
const ELSEWHERE: &str = "elsewhere";
const SUBMISSION_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct Reads {
    /// A multiple of 10. There are as many queues, and apps wait in a tenth of them.
    pub nodes: usize,
    /// How long each read is repeated: once for its cost, and once beside the submissions.
    pub length: Duration,
}

#[derive(Debug, Serialize)]
pub struct ReadFigures {
    pub nodes: usize,
    pub waiting: usize,
    /// The times of submissions while nothing is read.
    pub alone: Times,
    pub reads: Vec<ReadCost>,
}

#[derive(Debug, Serialize)]
pub struct ReadCost {
    pub path: String,
    pub bytes: u64,
    /// The server's CPU time for one answer.
    pub cpu_seconds: f64,
    /// The times of submissions while it is read over and over.
    pub submissions: Times,
}

impl Reads {
    pub fn measure(&self, threads: usize, program: &Path) -> Result<ReadFigures> {
        let mut config = Plan::uniform(0, 0, 0, self.nodes).config(threads);
        config.partitions.push(PartitionConfig::new(ELSEWHERE, Vec::new()));
        let hold_after = config.partitions[0].contention.hold_after.min(self.length);
        config.partitions[0].contention.hold_after = hold_after;
        let mut target = OverHttp::start(program, &config)?;
        let waiting = self.set_up(&mut target)?;
        std::thread::sleep(hold_after);
        let last = format!("app{}", waiting.end - 1);
        let why = target.reader.why(&last)?.why;
        ensure!(why.is_some_and(|why| why.expected_start.is_some()), "no start was foreseen");

        let mut submitter = Submitter { client: target.server.client()?, submitted: 0 };
        let until = Instant::now() + self.length;
        let alone = submitter.time(|| Instant::now() >= until)?;
        let paths = [
            format!("/v1/apps/{last}/why"),
            "/metrics".into(),
            format!("/v1/apps?limit=10000&cursor={}", waiting.start),
            "/v1/queues?limit=10000".into(),
            "/v1/nodes?limit=10000".into(),
            "/v1/decisions?limit=100000".into(),
            "/v1/console/apps?state=waiting".into(),
            "/v1/console/overview".into(),
        ];
        let reads = paths.into_iter().map(|path| self.cost(&target, path, &mut submitter));
        let reads = reads.collect::<Result<_>>()?;
        target.audit()?;
        Ok(ReadFigures { nodes: self.nodes, waiting: waiting.len(), alone, reads })
    }

    /// Fills the cluster with apps of one task. Returns the numbers of the further apps, which wait.
    fn set_up(&self, target: &mut OverHttp) -> Result<Range<usize>> {
        let nodes = (0..self.nodes).map(|number| node_request(number, node(CPUS_PER_NODE.into())));
        let spare = node_request(self.nodes, node(1_000_000));
        let spare = NodeRequest { partition: ELSEWHERE.into(), ..spare };
        target.send(Command::AddNodes(nodes.chain([spare]).collect()))?;
        target.flush()?;
        let running = self.nodes * (CPUS_PER_NODE / TASK_CPUS) as usize;
        let waiting = running..running + self.nodes * WAITING_PER_NODE;
        let (mut rng, mut placed) = (ChaCha8Rng::seed_from_u64(1), 0);
        self.submit(target, 0..running, &mut rng)?;
        while placed < running {
            placed += target.receive()?.len();
        }
        self.submit(target, waiting.clone(), &mut rng)?;
        Ok(waiting)
    }

    fn submit(
        &self,
        target: &mut OverHttp,
        apps: Range<usize>,
        rng: &mut ChaCha8Rng,
    ) -> Result<()> {
        let queues = self.nodes * WAITING_PER_NODE / WAITING_PER_QUEUE;
        for first in apps.clone().step_by(BATCH) {
            let owner = Arc::new(Identity { user: format!("user{first}"), groups: Vec::new() });
            target.add_user(&owner.user)?;
            let app = |number: usize| {
                let memory = (4 << 30) + rng.random_range(0..MEMORY_SIZES) * (3 << 20);
                let task = size(i64::from(TASK_CPUS) * 1_000, 1).with(ResourceId::MEMORY, memory);
                let (name, groups) = (format!("app{number}"), vec![TaskGroup::new(1, task)]);
                AppRequest {
                    queue: Some(Plan::queue_path(number % queues)),
                    time_limit: Some(Duration::from_secs(rng.random_range(TIME_LIMIT_SECONDS))),
                    ..AppRequest::new(name.into(), Arc::clone(&owner), groups)
                }
            };
            target
                .send(Command::Submit((first..apps.end.min(first + BATCH)).map(app).collect()))?;
            target.flush()?;
        }
        Ok(())
    }

    fn cost(&self, target: &OverHttp, path: String, submitter: &mut Submitter) -> Result<ReadCost> {
        let (reader, process) = (&target.reader, target.process());
        let before = usage::cpu(process)?;
        let (answers, bytes) = self.repeat(reader, &path)?;
        let cpu_seconds = (usage::cpu(process)? - before).as_secs_f64() / f64::from(answers);
        let submissions = std::thread::scope(|scope| {
            let reading = scope.spawn(|| self.repeat(reader, &path));
            let times = submitter.time(|| reading.is_finished());
            reading.join().expect("a call does not panic").and(times)
        })?;
        Ok(ReadCost { path, bytes, cpu_seconds, submissions })
    }

    /// Returns the number of answers, and the length of the last.
    fn repeat(&self, reader: &Client, path: &str) -> Result<(u32, u64)> {
        let (started, mut answers) = (Instant::now(), 0);
        loop {
            let mut body = reader.send(Method::GET, path, &[])?;
            let bytes = copy(&mut body, &mut sink()).into_diagnostic()?;
            answers += 1;
            if started.elapsed() >= self.length {
                return Ok((answers, bytes));
            }
        }
    }
}

struct Submitter {
    client: Client,
    submitted: usize,
}

impl Submitter {
    /// Submits apps one by one, and times each until it is answered.
    fn time(&mut self, is_done: impl Fn() -> bool) -> Result<Times> {
        let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
        let (catalog, mut times) = (Catalog::default(), Vec::new());
        while times.is_empty() || !is_done() {
            let name = format!("timed{}", self.submitted).into();
            let app =
                AppRequest::new(name, Arc::clone(&owner), vec![TaskGroup::new(1, size(1_000, 1))]);
            let app = AppRequest { partition: ELSEWHERE.into(), ..app };
            self.submitted += 1;
            std::thread::sleep(SUBMISSION_PAUSE);
            let started = Instant::now();
            requests::send(&self.client, &catalog, Command::Submit(vec![app]))?;
            times.push(started.elapsed());
        }
        Ok(Times::of(times))
    }
}
