//! Schedules the pods of a Kubernetes cluster.

pub mod lease;
pub mod options;

use std::sync::Arc;

use allotter_actors::Scheduler;
use allotter_actors::model::Event;

use crate::api::Configuration;

pub struct Cluster {
    pub client: kube::Client,
    pub config: kube::Config,
    pub options: options::Options,
    pub dry_run: bool,
    pub scheduler: Scheduler,
    pub events: tokio::sync::mpsc::UnboundedReceiver<Vec<Event>>,
    pub configuration: Arc<Configuration>,
    pub lease: lease::Lease,
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}

pub async fn run(cluster: Cluster) -> miette::Result<()> {
    cluster.lease.acquired().await;
    miette::bail!("this build cannot schedule pods")
}
