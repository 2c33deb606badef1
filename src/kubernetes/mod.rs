//! Schedules a Kubernetes cluster's pods. The scheduler makes every decision, and this adapter
//! translates: objects into commands, and decisions into bindings, evictions and conditions.
//!
//! Each module imports only those below it. This file is the event loop.
//!
//! | Module | Job |
//! |---|---|
//! | `api_server` | Watches, writes, metrics, leader election and the saved meters. All the I/O is here. |
//! | `reconciler` | Turns updates into batches of commands, and decisions into writes. |
//! | `state` | Where each pod stands, and what the scheduler has been told. |
//! | `translate` | Pods as apps and tasks, and the scheduler's reasons as conditions. |
//! | `cache`, `volumes`, `devices` | The other watched objects, where a pod's volumes let it run, and its resource claims. |
//! | `objects` | What is kept of each kind of object, and how it is read. |
//! | `selectors` | The CEL selectors of device classes and resource claims. |

mod api_server;
mod cache;
mod devices;
pub mod host;
mod interner;
mod keys;
mod multimap;
mod objects;
pub mod options;
mod reconciler;
mod selectors;
mod state;
mod translate;
mod volumes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Scheduler;
use allotter_actors::model::{Blocker, Command, Event, Time};
use miette::miette;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::MissedTickBehavior;

pub use self::api_server::meters::SavedMeters;
use self::api_server::watch::{self, WatchEvent};
pub use self::api_server::{inquiries, lease};
use self::api_server::{metrics, notify, write};
use self::host::{FailingWatches, LiveConfiguration, PodQuestions, UsageView};
use self::reconciler::Reconciler;
use self::state::{Batch, MetricsPoll, Notice, Outcome, Write};

/// With this many inputs unread, the watches wait.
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
    pub questions: PodQuestions,
    pub lease: lease::Lease,
    pub meters: Arc<SavedMeters>,
    pub usage: Arc<dyn UsageView>,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("options", &self.options).finish_non_exhaustive()
    }
}

#[derive(Debug)]
enum Input {
    Watch(WatchEvent),
    Written(Box<Write>, Outcome),
    Notified(Box<Notice>, Outcome),
    Polled(MetricsPoll),
}

impl From<MetricsPoll> for Input {
    fn from(poll: MetricsPoll) -> Self {
        Self::Polled(poll)
    }
}

impl From<WatchEvent> for Input {
    fn from(event: WatchEvent) -> Self {
        Self::Watch(event)
    }
}

/// Returns only if it cannot go on.
pub async fn run(mut cluster: Cluster) -> miette::Result<()> {
    while cluster.events.try_recv().is_ok() {}
    cluster.lease.acquired().await;
    let mut reloads = cluster.configuration.reloads();
    let namespace =
        cluster.options.lease_namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    let mut reconciler =
        Reconciler::new(&cluster.options, namespace, cluster.configuration.catalog().await);
    let (sender, mut receiver) = mpsc::channel(INPUTS_MAX);
    let mut unlisted =
        watch::start(&cluster.client, &cluster.options, &cluster.failing_watches, &sender);
    let poller = metrics::Poller::start(&cluster.client, &cluster.usage, &sender);
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut inputs = Vec::new();
    let (mut is_restored, mut saver) = (None, None);
    loop {
        tokio::select! {
            _ = receiver.recv_many(&mut inputs, INPUTS_MAX) => {}
            Some(events) = cluster.events.recv() => reconciler.apply_events(events),
            Ok(()) = reloads.changed() => reconciler.reload(cluster.configuration.catalog().await),
            Some(question) = cluster.questions.next() => reconciler.answer(question),
            _ = ticks.tick() => reconciler.tick(Time::wall_clock()),
            () = tokio::task::yield_now(), if unlisted.is_empty() && reconciler.any_dirty() => {}
        }
        // Nothing is decided or written while an update waits to be read.
        inputs.extend((0..receiver.len()).map_while(|_| receiver.try_recv().ok()));
        let mut polls = Vec::new();
        for input in inputs.drain(..) {
            match input {
                Input::Watch(WatchEvent::Listing(kind)) => _ = unlisted.insert(kind),
                Input::Watch(WatchEvent::Listed(kind, update)) => {
                    reconciler.apply(update);
                    if unlisted.remove(kind) && unlisted.is_empty() {
                        tracing::info!("read the cluster: {}", reconciler.summary());
                    }
                }
                Input::Watch(WatchEvent::Changed(update)) => reconciler.apply(update),
                Input::Written(write, outcome) => reconciler.finish_write(*write, outcome),
                Input::Notified(notice, outcome) => reconciler.finish_notice(*notice, &outcome),
                Input::Polled(poll) => polls.push(poll),
                Input::Watch(WatchEvent::Unreadable(report)) => return Err(report),
            }
        }
        if !unlisted.is_empty() {
            continue;
        }
        reconciler.refresh_devices();
        cluster.declare_resources(&mut reconciler).await;
        // The saved meters may name resources that only the cluster has, so those are declared first.
        let Some(is_restored) = is_restored else {
            is_restored = Some(cluster.meters.restore().await);
            continue;
        };
        cluster.reconcile(&mut reconciler).await?;
        cluster.questions.open();
        poller.set_wanted(reconciler.wanted_metrics());
        for poll in polls {
            cluster.measure(poll, &mut reconciler).await;
        }
        if saver.is_none() && !cluster.dry_run {
            saver = Some(tokio::spawn(cluster.meters.clone().save_for_ever(is_restored)));
        }
        cluster.explain(&mut reconciler).await;
        cluster.forecast(&mut reconciler).await;
        while cluster.lease.is_held()
            && let Some(write) = reconciler.next_write()
        {
            if cluster.dry_run {
                write::log(&write);
                reconciler.finish_write(write, Outcome::Done);
                continue;
            }
            let (client, sender) = (cluster.client.clone(), sender.clone());
            tokio::spawn(async move {
                let outcome = write::perform(&client, &write).await;
                sender.send(Input::Written(Box::new(write), outcome)).await.ok()
            });
        }
        while cluster.lease.is_held()
            && let Some(notice) = reconciler.next_notice()
        {
            if cluster.dry_run {
                notify::log(&notice);
                reconciler.finish_notice(notice, &Outcome::Done);
                continue;
            }
            let (client, sender) = (cluster.client.clone(), sender.clone());
            tokio::spawn(async move {
                let outcome = notify::perform(&client, &notice).await;
                sender.send(Input::Notified(Box::new(notice), outcome)).await.ok()
            });
        }
    }
}

impl Cluster {
    async fn declare_resources(&self, reconciler: &mut Reconciler) {
        for name in reconciler.resources_to_declare() {
            let id = self.configuration.declare_resource(&name).await;
            reconciler.resource_declared(name, id, self.configuration.catalog().await);
        }
    }

    /// Sends the scheduler what has changed. The reconciler sees no update meanwhile, so each answer
    /// finds it as the command left it.
    async fn reconcile(&mut self, reconciler: &mut Reconciler) -> miette::Result<()> {
        if reconciler.any_dirty() {
            // Apps go first, so that a running pod whose queue refuses it is still counted before
            // anything is placed.
            self.execute(reconciler.batch_of_apps(), reconciler).await?;
            self.execute(reconciler.batch_of_tasks(), reconciler).await?;
            reconciler.resolve_conflicts();
        }
        Ok(())
    }

    async fn execute(&mut self, batch: Batch, reconciler: &mut Reconciler) -> miette::Result<()> {
        let (commands, subjects) = batch.into_parts();
        if commands.is_empty() {
            return Ok(());
        }
        let answers = self.scheduler.execute_together(commands).await;
        let answers = answers.map_err(|fault| miette!("cannot schedule: {fault:?}"))?;
        for (subject, answer) in subjects.into_iter().zip(answers) {
            reconciler.apply_answer(subject, answer);
        }
        while let Ok(events) = self.events.try_recv() {
            reconciler.apply_events(events);
        }
        Ok(())
    }

    async fn measure(&self, poll: MetricsPoll, reconciler: &mut Reconciler) {
        let measurements = reconciler.apply_poll(poll);
        if !measurements.is_empty() {
            self.usage.record(&measurements);
            // The next samples do as well as these if they are refused.
            _ = self.scheduler.execute(Command::Measure(measurements)).await;
        }
    }

    /// Asks the scheduler when pods will start.
    async fn forecast(&self, reconciler: &mut Reconciler) {
        while let Some((uid, app, task)) = reconciler.pod_to_forecast() {
            let asked = Instant::now();
            let explanation = self.scheduler.explain_task(app, task).await;
            let start = explanation.and_then(|it| it.expected_start);
            reconciler.apply_forecast(&uid, start, asked.elapsed());
        }
    }

    /// Asks the scheduler why pods wait.
    async fn explain(&self, reconciler: &mut Reconciler) {
        let (uids, tasks) = reconciler.pods_to_explain();
        if tasks.is_empty() {
            return;
        }
        let start = Instant::now();
        let blockers = self.scheduler.task_blockers(tasks).await;
        let evicts = blockers.iter().any(|it| matches!(it, Some(Blocker::Reclaiming { .. })));
        let nominations = if evicts { self.scheduler.nominated_tasks().await } else { Vec::new() };
        reconciler.apply_blockers(uids.into_iter().zip(blockers), nominations, start.elapsed());
    }
}
