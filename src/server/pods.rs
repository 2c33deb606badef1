//! The part of a server whose work is a Kubernetes cluster's pods.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{Config, Event, Measurement, PartitionConfig, ResourceId, Time};
use futures_util::future::BoxFuture;
use miette::{IntoDiagnostic, Report, Result, WrapErr, miette};
use tokio::sync::{mpsc, oneshot, watch};

use crate::history::Feed;
use crate::kubernetes::host::{FailingWatches, LiveConfiguration, UsageView, pod_lookup};
use crate::kubernetes::inquiries::Inquiries;
use crate::kubernetes::lease::{Candidate, Contact, Lease};
use crate::kubernetes::options::Options;
use crate::kubernetes::{self, Cluster, SavedMeters};
use crate::server::api::{Configuration, Replica};
use crate::server::view::View;
use crate::spec::Catalog;
use crate::store::timed_records_of;

/// Fewer decisions are kept than usual, since each keeps its pod's request and labels alive.
pub const DECISIONS_KEPT: usize = 20_000;

type Events = mpsc::UnboundedReceiver<Vec<Event>>;

/// Stores no state: the cluster is read anew at each start.
pub async fn start_scheduler(
    config: &Config,
    view: &Arc<View>,
    history: Option<Arc<Feed>>,
) -> (Scheduler, Events) {
    let (view, (feed, events)) = (view.clone(), mpsc::unbounded_channel());
    let scheduler = Scheduler::start(config.clone(), move |batch| {
        if let Some(history) = &history {
            history.push(timed_records_of(&batch, Time::wall_clock()));
        }
        // It fails only while the server stops.
        let _ = feed.send(batch.clone());
        view.apply(batch);
    });
    // Answered after the first commit, which brings the queues.
    scheduler.blockers(Vec::new()).await;
    (scheduler, events)
}

#[derive(Debug)]
pub struct Pods {
    /// `None` in a dry run.
    candidate: Option<Candidate>,
    meters: Arc<SavedMeters>,
    ended: oneshot::Receiver<Result<()>>,
}

impl Pods {
    /// The Lease keeps to the caller's thread and a connection of its own, so that no flood of pods
    /// delays a renewal. `contact` is where this replica takes the others' calls.
    pub async fn start(
        (scheduler, events): (Scheduler, Events),
        configuration: Arc<Configuration>,
        view: Arc<View>,
        failing_watches: FailingWatches,
        options: Options,
        contact: Option<Contact>,
        dry_run: bool,
    ) -> Result<(Self, Replica)> {
        let mut config = kube::Config::infer().await.map_err(|error| {
            let help = "set KUBECONFIG, or run in a pod that has a service account";
            miette!(help = help, "cannot find a Kubernetes cluster: {error}")
        })?;
        // A call that the library repeated could outlast the lease or the reason for making it, and
        // would hide a watch that keeps failing. Each caller has its own pause before it tries again.
        config.default_retry = false;
        let candidate = if dry_run {
            tracing::info!("this is a dry run: nothing is written to the cluster");
            None
        } else {
            Some(Candidate::new(connect(config.clone())?, &options, contact))
        };
        let lease = candidate.as_ref().map_or_else(Lease::uncontested, Candidate::lease);
        let (lookup, questions) = pod_lookup();
        let inquiries = Inquiries::new(config.clone(), &options);
        let leader = candidate.as_ref().map(Candidate::rival_contact);
        let replica = Replica::new(options.clone(), inquiries, lookup, lease.clone(), leader);
        let meters = SavedMeters::new(
            connect(config.clone())?,
            &options,
            scheduler.clone(),
            Box::new(configuration.clone()),
            lease.clone(),
        );
        let for_cluster = meters.clone();
        let schedule = async move || {
            let client = connect(config)?;
            let cluster = Cluster {
                client,
                options,
                dry_run,
                scheduler,
                events,
                configuration: Box::new(configuration),
                failing_watches,
                questions,
                lease,
                meters: for_cluster,
                usage: view,
            };
            kubernetes::run(cluster).await
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, (tell, ended)) = (runtime.into_diagnostic()?, oneshot::channel());
        let thread = std::thread::Builder::new().name("kubernetes".into());
        thread.spawn(move || drop(tell.send(runtime.block_on(schedule())))).into_diagnostic()?;
        Ok((Self { candidate, meters, ended }, replica))
    }

    /// Stands for the Lease while it is polled. Returns when this server can schedule no more.
    pub async fn failure(&mut self) -> Report {
        let lost = async {
            match &mut self.candidate {
                Some(candidate) => candidate.run().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            reason = lost => reason,
            ended = &mut self.ended => match ended {
                Ok(Err(error)) => error,
                _ => miette!("the scheduling of pods has stopped"),
            },
        }
    }

    pub async fn stop(self) {
        if let Some(candidate) = self.candidate {
            self.meters.save_before_stepping_down().await;
            candidate.resign().await;
        }
    }
}

impl LiveConfiguration for Arc<Configuration> {
    fn catalog(&self) -> BoxFuture<'_, Catalog> {
        Box::pin(Configuration::catalog(self))
    }

    fn reloads(&self) -> watch::Receiver<()> {
        Configuration::reloads(self)
    }

    fn declare_resource<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<ResourceId>> {
        Box::pin(Configuration::declare_resource(self, name))
    }
}

impl UsageView for View {
    fn record(&self, measurements: &[Measurement]) {
        self.measure(measurements);
    }

    fn stale_after(&self) -> Duration {
        self.stale_after_in(PartitionConfig::DEFAULT_NAME).unwrap_or_default()
    }
}

fn connect(config: kube::Config) -> Result<kube::Client> {
    kube::Client::try_from(config)
        .into_diagnostic()
        .wrap_err("cannot use the cluster's credentials")
}
