//! Polls the metrics API, which has no watch, while any pod is opportunistic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Time;
use kube::Client;
use tokio::sync::{mpsc, watch};

use super::call::{self, Failure};
use crate::kubernetes::host::UsageView;
use crate::kubernetes::objects::{Name, Sample, read_samples};
use crate::kubernetes::state::{MetricsPoll, MetricsScope};

/// How many polls are made in the time for which a sample stays fresh, unless that is too often or too seldom.
const POLLS_WHILE_FRESH: u32 = 10;
const PAUSE_MIN: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(5);

/// Polling ends when this is dropped.
#[derive(Debug)]
pub struct Poller {
    wanted: watch::Sender<Option<MetricsScope>>,
}

impl Poller {
    pub fn start<T: From<MetricsPoll> + Send + 'static>(
        client: &Client,
        view: &Arc<dyn UsageView>,
        sender: &mpsc::Sender<T>,
    ) -> Self {
        let (wanted, mut scopes) = watch::channel(None);
        let mut source = Source { client: client.clone(), latest: HashMap::new() };
        let (view, sender) = (Arc::clone(view), sender.clone());
        tokio::spawn(async move {
            let mut was_failing = false;
            while let Ok(Some(scope)) = scopes.wait_for(Option::is_some).await.map(|it| it.clone())
            {
                let stale_after = view.stale_after();
                let answer = source.poll(&scope, stale_after).await;
                match (&answer, std::mem::replace(&mut was_failing, answer.is_err())) {
                    (Err(failure), false) => tracing::info!(
                        "nothing is lent until the metrics API answers: {}",
                        failure.cause()
                    ),
                    (Ok(_), true) => tracing::info!("the metrics API answers"),
                    _ => {}
                }
                let poll = answer.unwrap_or_else(|failure| match failure.status() {
                    Some(status) if status.code == 404 => MetricsPoll::NoApi,
                    _ => MetricsPoll::Failed,
                });
                if sender.send(poll.into()).await.is_err() {
                    return;
                }
                let pause = (stale_after / POLLS_WHILE_FRESH).clamp(PAUSE_MIN, PAUSE_MAX);
                tokio::time::sleep(pause).await;
            }
        });
        Self { wanted }
    }

    pub fn set_wanted(&self, scope: Option<MetricsScope>) {
        self.wanted.send_if_modified(|own| std::mem::replace(own, scope) != *own);
    }
}

struct Source {
    client: Client,
    /// For each node, when the latest sample that has been passed on was taken.
    latest: HashMap<Name, Time>,
}

impl Source {
    /// The list of pods is long, so it is read only when some node has a new sample.
    async fn poll(
        &mut self,
        scope: &MetricsScope,
        stale_after: Duration,
    ) -> Result<MetricsPoll, Failure> {
        let mut nodes = self.list_fresh("nodes", stale_after).await?;
        let any_fresh = !nodes.is_empty();
        nodes.retain(|(name, sample)| self.latest.get(name).is_none_or(|&at| at < sample.taken));
        if nodes.is_empty() {
            return Ok(if any_fresh { MetricsPoll::Unchanged } else { MetricsPoll::Stale });
        }
        let mut pods = HashMap::new();
        for path in scope.paths() {
            pods.extend(self.list_fresh(&path, stale_after).await?);
        }
        let now = Time::wall_clock();
        self.latest.retain(|_, taken| now <= *taken + stale_after);
        self.latest.extend(nodes.iter().map(|(name, sample)| (name.clone(), sample.taken)));
        Ok(MetricsPoll::New { nodes, pods })
    }

    async fn list_fresh(
        &self,
        path: &str,
        stale_after: Duration,
    ) -> Result<Vec<(Name, Sample)>, Failure> {
        let request = http::Request::get(format!("/apis/metrics.k8s.io/v1beta1/{path}"));
        let request = request.body(Vec::new()).expect("the path is valid");
        let text = call::within_time(self.client.request_text(request)).await?;
        // Binds would wait while this thread read a long list.
        let read = tokio::task::spawn_blocking(move || read_samples(&text)).await;
        let read = read.map_err(|error| Failure(kube::Error::Service(error.into())))?;
        let mut samples = read.map_err(|error| Failure(kube::Error::SerdeError(error)))?;
        // A sample from far in the future would hide those that follow it.
        let now = Time::wall_clock();
        samples.retain(|(_, it)| now <= it.taken + stale_after && it.taken <= now + stale_after);
        Ok(samples)
    }
}
