//! Generates the log of a large parallel machine, and times its replay in the simulator.

use std::path::Path;
use std::time::Instant;

use miette::{IntoDiagnostic, WrapErr, ensure};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use crate::simulate::trace::{self, Gangs, Replay};
use crate::simulate::{self, Log};
use crate::spec::file::name_of;
use crate::spec::{Document, Settings};

const ORDERS: [(&str, &str); 2] = [
    ("fifo", include_str!("../../config/replay-easy.toml")),
    ("responsive", include_str!("../../config/replay-responsive.toml")),
];

/// The work that arrives, as a share of what the machine could do in that time.
const LOAD: f64 = 0.9;

const USERS: u32 = 300;

const HOUR: u64 = 3600;

/// Outside these hours of the day, jobs arrive a third as often.
const WORKING_HOURS: std::ops::Range<u64> = 8..18;

/// A job has the machine's processors to a power between `from` and `to`.
struct SizeClass {
    share: f64,
    from: f64,
    to: f64,
}

/// On 80,000 processors these end at 1, about 90, 1,100, 8,400 and 57,000.
const SIZES: [SizeClass; 5] = [
    SizeClass { share: 0.2, from: 0.0, to: 0.0 },
    SizeClass { share: 0.4, from: 0.06, to: 0.4 },
    SizeClass { share: 0.32, from: 0.4, to: 0.62 },
    SizeClass { share: 0.072, from: 0.62, to: 0.8 },
    SizeClass { share: 0.008, from: 0.8, to: 0.97 },
];

/// A log in the Standard Workload Format. Sizes have a heavy tail, and most are powers of two. Run
/// times and the times asked are spread as in the KTH SP2 log.
#[derive(Clone, Copy, Debug)]
pub struct SyntheticLog {
    pub jobs: usize,
    pub processors: u32,
    pub seed: u64,
}

#[derive(Debug, Serialize)]
pub struct ReplayFigures {
    pub jobs: usize,
    pub tasks: u64,
    pub processors: u32,
    pub orders: Vec<OrderFigures>,
}

#[derive(Debug, Serialize)]
pub struct OrderFigures {
    pub order: &'static str,
    /// The wall time to read the log and replay it.
    pub seconds: f64,
    /// The mean share of the cpus in use, until the last job ended.
    pub utilisation: f64,
    pub mean_wait_seconds: f64,
    pub mean_bounded_slowdown: f64,
}

/// Times are in seconds.
struct Job {
    processors: u64,
    run: u64,
    asked: u64,
    user: u32,
}

impl SyntheticLog {
    pub fn text(&self) -> String {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let jobs: Vec<_> = (0..self.jobs).map(|_| self.job(&mut rng)).collect();
        let work: u64 = jobs.iter().map(|job| job.processors * job.run).sum();
        let length = (work as f64 / f64::from(self.processors) / LOAD) as u64;
        let mut arrivals: Vec<_> = jobs.iter().map(|_| arrival(length, &mut rng)).collect();
        arrivals.sort_unstable();
        let mut text = format!("; MaxProcs: {}\n", self.processors);
        for (number, (at, job)) in (1..).zip(arrivals.into_iter().zip(jobs)) {
            let Job { processors, run, asked, user } = job;
            text += &format!(
                "{number} {at} -1 {run} -1 -1 -1 {processors} {asked} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
            );
        }
        text
    }

    fn job(&self, rng: &mut ChaCha8Rng) -> Job {
        let class = SIZES.choose_weighted(rng, |class| class.share).expect("shares are positive");
        let size = f64::from(self.processors).powf(rng.random_range(class.from..=class.to)) as u64;
        let processors = if rng.random_bool(0.7) { 1 << size.ilog2() } else { size };
        let run = log_uniform(5.0, (24 * HOUR) as f64, rng) as u64;
        let margin = log_uniform(1.0, if rng.random_bool(0.2) { 1.1 } else { 60.0 }, rng);
        let asked = ((run as f64 * margin) as u64).next_multiple_of(60).min(72 * HOUR);
        Job { processors, run, asked, user: rng.random_range(0..USERS) }
    }

    /// Fails unless every job finishes and the audit passes. The log stays at `save_as`.
    pub fn measure(&self, save_as: Option<&Path>) -> miette::Result<ReplayFigures> {
        let (file, text) = (tempfile::NamedTempFile::new().into_diagnostic()?, self.text());
        for path in save_as.into_iter().chain([file.path()]) {
            let written = std::fs::write(path, &text).into_diagnostic();
            written.wrap_err_with(|| format!("cannot write {}", name_of(path)))?;
        }
        let (mut tasks, mut orders) = (0, Vec::new());
        for (order, config) in ORDERS {
            let settings = Settings::from_table(Document::new(order, config).root()?)?;
            let started = Instant::now();
            let mut plans = trace::read_for_each(
                file.path(),
                None,
                vec![settings],
                Replay::Timed,
                Gangs::Merged,
            )?;
            let outcome = simulate::run(plans.remove(0), Log::Discard, |_| ())?;
            let seconds = started.elapsed().as_secs_f64();
            if let Some(failure) = outcome.failures.into_iter().next() {
                return Err(failure.into());
            }
            let (summary, jobs) = (outcome.summary, self.jobs as u64);
            let finished = summary.apps.finished;
            ensure!(finished == jobs, "only {finished} of {jobs} jobs finished");
            tasks = summary.tasks.placed;
            orders.push(OrderFigures {
                order,
                seconds,
                utilisation: summary.utilisation[0].mean,
                mean_wait_seconds: summary.app_waits.expect("jobs have started").mean,
                mean_bounded_slowdown: summary.bounded_slowdown.expect("jobs have ended").mean,
            });
        }
        Ok(ReplayFigures { jobs: self.jobs, tasks, processors: self.processors, orders })
    }
}

fn arrival(latest: u64, rng: &mut ChaCha8Rng) -> u64 {
    loop {
        let at = rng.random_range(0..=latest);
        if WORKING_HOURS.contains(&(at / HOUR % 24)) || rng.random_ratio(1, 3) {
            return at;
        }
    }
}

fn log_uniform(least: f64, most: f64, rng: &mut ChaCha8Rng) -> f64 {
    least * (most / least).powf(rng.random())
}
