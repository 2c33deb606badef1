//! What the adapter needs from the server that runs it, and what it reports back. The server
//! imports the adapter, so the adapter cannot name the server's own types.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Measurement, QueuePath, ResourceId, TaskId};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use crate::spec::Catalog;
use crate::wire::PodStateName;

/// The gauge that is 1 while the leader cannot save the scheduler's meters.
pub const METERS_UNSAVED: &str = "allotter_meters_unsaved";

/// With this many questions about pods unanswered, the next waits.
const QUESTIONS_MAX: usize = 256;

/// The configuration in force, which a reload may replace at any time.
pub trait LiveConfiguration: Send + Sync {
    fn catalog(&self) -> BoxFuture<'_, Catalog>;

    /// Changes once the scheduler has taken a configuration that differs.
    fn reloads(&self) -> watch::Receiver<()>;

    /// See [`Catalog::discover`]. The resource outlasts reloads.
    fn declare_resource<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<ResourceId>>;
}

/// Where the server shows measured use, of which no event tells.
pub trait UsageView: Send + Sync {
    fn record(&self, measurements: &[Measurement]);

    /// The `overcommit.stale_after` in force.
    fn stale_after(&self) -> Duration;
}

/// The kinds of Kubernetes object that cannot be listed or watched. Any fails the health check.
#[derive(Clone, Debug, Default)]
pub struct FailingWatches(Arc<Mutex<BTreeSet<&'static str>>>);

impl FailingWatches {
    pub fn insert(&self, kind: &'static str) {
        self.0.lock().insert(kind);
    }

    pub fn remove(&self, kind: &'static str) {
        self.0.lock().remove(kind);
    }

    /// Names only the kinds, since anyone may read it. The log has the causes.
    pub fn fault(&self) -> Option<String> {
        let kinds: Vec<_> = self.0.lock().iter().copied().collect();
        (!kinds.is_empty()).then(|| format!("cannot list or watch {}", kinds.join(", ")))
    }
}

/// Where one of the scheduler's own pods stands.
#[derive(Debug)]
pub struct PodStanding {
    pub state: PodStateName,
    /// The message of its condition, or why it is evicted.
    pub message: Option<String>,
    pub node: Option<Arc<str>>,
    pub app: Option<Arc<str>>,
    pub task: Option<TaskId>,
    pub queue: Option<QueuePath>,
}

#[derive(Debug)]
pub struct PodQuestion {
    pub uid: String,
    pub answer: oneshot::Sender<Option<PodStanding>>,
}

/// The server's end of the questions about pods.
#[derive(Debug)]
pub struct PodLookup {
    questions: mpsc::Sender<PodQuestion>,
    is_open: watch::Receiver<bool>,
}

/// The adapter's end.
#[derive(Debug)]
pub struct PodQuestions {
    questions: mpsc::Receiver<PodQuestion>,
    is_open: watch::Sender<bool>,
}

pub fn pod_lookup() -> (PodLookup, PodQuestions) {
    let (ask, questions) = mpsc::channel(QUESTIONS_MAX);
    let (open, is_open) = watch::channel(false);
    (PodLookup { questions: ask, is_open }, PodQuestions { questions, is_open: open })
}

impl PodLookup {
    /// Whether this replica leads, and has told the scheduler of the whole cluster.
    pub fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    /// `None` if the adapter has not seen the pod.
    pub async fn find(&self, uid: String) -> Option<PodStanding> {
        let (answer, answered) = oneshot::channel();
        self.questions.send(PodQuestion { uid, answer }).await.ok()?;
        answered.await.ok().flatten()
    }
}

impl PodQuestions {
    pub fn open(&self) {
        self.is_open.send_if_modified(|is_open| !std::mem::replace(is_open, true));
    }

    pub async fn next(&mut self) -> Option<PodQuestion> {
        self.questions.recv().await
    }
}
