//! A made-up cluster for `allotter demo`. The driver is a resource manager like any other: it adds
//! nodes, submits apps without commands, and reports their use and their ends. Nothing really runs.

mod cluster;
mod runs;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, PartitionConfig, Time};
use futures_util::future::LocalBoxFuture;
use miette::{Result, miette};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::MissedTickBehavior;

use self::cluster::{Cluster, kind_name};
use self::runs::Runs;
use crate::server::api::{Api, Configuration};
use crate::server::view::View;
use crate::spec::{Catalog, wording};

pub const CONFIG: &str = include_str!("config.toml");

/// The usual window would take hundreds of megabytes in a demo that is left running.
pub const DECISIONS_KEPT: usize = 20_000;

const SEED: u64 = 1;

/// The driver's clock moves by this much at a time, so a loaded machine only slows the play down.
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SAMPLE: u32 = 5;

/// [`CONFIG`] with a change that is worth a preview: more for a queue that waits at its maximum.
pub fn draft() -> String {
    CONFIG.replace(
        "guaranteed = { cpu = 200 }\nmax = { cpu = 400 }",
        "guaranteed = { cpu = 800 } # was 200\nmax = { cpu = 1000 } # was 400",
    )
}

/// Fills the cluster, and leaves a driver playing on the server's runtime.
pub fn start(api: &Api) -> LocalBoxFuture<'_, Result<()>> {
    Box::pin(async {
        let driver =
            Driver::open(api.scheduler.clone(), api.view.clone(), api.configuration.clone());
        actix_web::rt::spawn(driver.await?.play_for_ever());
        Ok(())
    })
}

#[derive(Debug)]
pub struct Driver {
    scheduler: Scheduler,
    view: Arc<View>,
    configuration: Arc<Configuration>,
    cluster: Cluster,
    ticks: u32,
    rng: ChaCha8Rng,
    /// When the next app of each of the cluster's kinds comes.
    due: Vec<Duration>,
    submitted: u64,
    runs: Runs,
}

impl Driver {
    /// The cluster is full and measured when this returns.
    pub async fn open(
        scheduler: Scheduler,
        view: Arc<View>,
        configuration: Arc<Configuration>,
    ) -> Result<Self> {
        let (cluster, catalog) = (Cluster::built_in(), configuration.catalog().await);
        let mut commands = cluster.machines(&catalog, Time::wall_clock())?;
        let mut driver = Self {
            due: cluster.kinds.iter().map(|kind| kind.next.0).collect(),
            scheduler,
            view,
            configuration,
            cluster,
            ticks: 0,
            rng: ChaCha8Rng::seed_from_u64(SEED),
            submitted: 0,
            runs: Runs::default(),
        };
        for kind in &driver.cluster.kinds {
            for _ in 0..kind.opening {
                driver.submitted += 1;
                commands.push(kind.submission(driver.submitted, &catalog)?);
            }
        }
        let answers = driver.scheduler.execute_together(commands).await;
        for answer in answers.unwrap_or_else(|fault| vec![Err(fault.at(0))]) {
            answer.map_err(|refusal| {
                miette!("cannot set up the cluster: {}", wording::refusal(&refusal, &catalog))
            })?;
        }
        driver.tick().await;
        Ok(driver)
    }

    pub async fn play_for_ever(mut self) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.tick().await;
        }
    }

    /// It starts from what the view shows, so it follows whatever visitors cancel, add or remove.
    /// Their changes may also get a command refused, which is let go: the next tick starts afresh.
    async fn tick(&mut self) {
        let now = TICK * self.ticks;
        let mut nodes = self.view.nodes_with_runs(PartitionConfig::DEFAULT_NAME, |_| true);
        nodes.retain(|(entry, _)| !entry.node.runs_commands);
        let ends = self.runs.follow(&nodes, &self.cluster, now);
        if self.ticks.is_multiple_of(TICKS_PER_SAMPLE) {
            let samples = self.runs.measure(&nodes, &mut self.rng);
            if self.scheduler.execute(Command::Measure(samples.clone())).await.is_ok() {
                self.view.measure(&samples);
            }
        }
        let catalog = self.configuration.catalog().await;
        let mut commands = self.arrivals(now, &catalog);
        commands.push(Command::Report(ends));
        let _ = self.scheduler.execute_together(commands).await;
        self.ticks += 1;
    }

    /// An app whose kind is at its bound is skipped, so no backlog grows for ever.
    fn arrivals(&mut self, now: Duration, catalog: &Catalog) -> Vec<Command> {
        let mut live = HashMap::<String, u32>::new();
        self.view.each_app(|entry| {
            if entry.summary().ended_at.is_none() {
                *live.entry(kind_name(entry.summary().app.name()).into()).or_default() += 1;
            }
        });
        let mut commands = Vec::new();
        for (kind, due) in self.cluster.kinds.iter().zip(&mut self.due) {
            if *due > now {
                continue;
            }
            *due += kind.every.0.mul_f64(self.rng.random_range(0.5..1.5));
            if kind.apps().all(|app| live.get(&app.name).is_none_or(|&apps| apps < kind.at_once)) {
                self.submitted += 1;
                commands.extend(kind.submission(self.submitted, catalog).ok());
            }
        }
        commands
    }
}

#[cfg(test)]
mod tests;
