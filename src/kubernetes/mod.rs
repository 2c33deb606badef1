//! Schedules a Kubernetes cluster's pods. `state` decides, and this file moves what it needs and
//! what it says between the API server and the scheduler.

pub mod host;
mod interner;
pub mod lease;
mod multimap;
mod objects;
pub mod options;
mod rules;
mod state;
mod volumes;
mod watch;
mod watch_health;
mod write;

use std::time::{Duration, Instant};

use allotter_actors::Scheduler;
use allotter_actors::model::{Blocker, Event, Time};
use miette::{Report, miette};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::MissedTickBehavior;

use self::host::{FailingWatches, LiveConfiguration};
use self::objects::Update;
use self::state::{Outcome, State, Write};

/// Inputs that may wait. The watches then wait too.
const INPUTS_MAX: usize = 4096;

/// How often timeouts are looked at, and waiting pods are asked about.
const TICK: Duration = Duration::from_millis(200);

pub struct Cluster {
    pub client: kube::Client,
    pub options: options::Options,
    pub dry_run: bool,
    pub scheduler: Scheduler,
    pub events: UnboundedReceiver<Vec<Event>>,
    pub configuration: Box<dyn LiveConfiguration>,
    pub failing_watches: FailingWatches,
    pub lease: lease::Lease,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("options", &self.options).finish_non_exhaustive()
    }
}

#[derive(Debug)]
enum Input {
    /// What is known of this kind is out of date until it is `Listed`.
    Listing(&'static str),
    Listed(&'static str, Update),
    Changed(Update),
    Written(Box<Write>, Outcome),
    /// A kind has been out of reach for too long, and another replica may do better.
    Unreadable(Report),
}

/// Returns only if it cannot go on.
pub async fn run(mut cluster: Cluster) -> miette::Result<()> {
    while cluster.events.try_recv().is_ok() {}
    cluster.lease.acquired().await;
    let mut reloads = cluster.configuration.reloads();
    let mut state = State::new(&cluster.options, cluster.configuration.catalog().await);
    let (sender, mut receiver) = mpsc::channel(INPUTS_MAX);
    let mut unlisted = watch::start(&cluster, &sender);
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut inputs = Vec::new();
    loop {
        tokio::select! {
            _ = receiver.recv_many(&mut inputs, INPUTS_MAX) => {}
            Some(events) = cluster.events.recv() => state.hear(events),
            Ok(()) = reloads.changed() => state.reload(cluster.configuration.catalog().await),
            _ = ticks.tick() => state.tick(Time::wall_clock()),
            () = tokio::task::yield_now(), if unlisted.is_empty() && state.has_work() => {}
        }
        // Nothing is decided or written while news of the cluster waits to be read.
        inputs.extend((0..receiver.len()).map_while(|_| receiver.try_recv().ok()));
        for input in inputs.drain(..) {
            match input {
                Input::Listing(kind) => _ = unlisted.insert(kind),
                Input::Listed(kind, update) => {
                    state.see(update);
                    if unlisted.remove(kind) && unlisted.is_empty() {
                        tracing::info!("read the cluster: {}", state.summary());
                    }
                }
                Input::Changed(update) => state.see(update),
                Input::Written(write, outcome) => state.written(*write, outcome),
                Input::Unreadable(report) => return Err(report),
            }
        }
        if !unlisted.is_empty() {
            continue;
        }
        cluster.decide(&mut state).await?;
        while cluster.lease.is_held()
            && let Some(write) = state.next_write()
        {
            if cluster.dry_run {
                write::log(&write);
                state.written(write, Outcome::Done);
                continue;
            }
            let (client, sender) = (cluster.client.clone(), sender.clone());
            tokio::spawn(async move {
                let outcome = write::perform(&client, &write).await;
                sender.send(Input::Written(Box::new(write), outcome)).await.ok()
            });
        }
    }
}

impl Cluster {
    /// The state sees nothing new meanwhile, so each answer finds it as the question left it.
    async fn decide(&mut self, state: &mut State) -> miette::Result<()> {
        for name in state.resources_to_declare() {
            let id = self.configuration.declare_resource(&name).await;
            state.declared(name, id, self.configuration.catalog().await);
        }
        if state.has_work() {
            // Apps go first, so that a running pod whose queue refuses it is still counted before
            // anything is placed.
            for plan in [State::plan_apps, State::plan_tasks] {
                let commands = plan(state);
                if !commands.is_empty() {
                    let answers = self.scheduler.execute_together(commands).await;
                    state.answered(answers.map_err(|fault| miette!("cannot schedule: {fault:?}"))?);
                    while let Ok(events) = self.events.try_recv() {
                        state.hear(events);
                    }
                }
            }
            state.make_way();
        }
        let (pods, tasks) = state.questions();
        if !tasks.is_empty() {
            let start = Instant::now();
            let blockers = self.scheduler.task_blockers(tasks).await;
            let evicts = blockers.iter().any(|it| matches!(it, Some(Blocker::Reclaiming { .. })));
            let nominations =
                if evicts { self.scheduler.nominated_tasks().await } else { Vec::new() };
            state.explained(pods, blockers, nominations, start.elapsed());
        }
        Ok(())
    }
}
