//! What the adapter needs from the server that runs it, and what it reports back. The server
//! imports the adapter, so the adapter cannot name the server's own types.

use std::collections::BTreeSet;
use std::sync::Arc;

use allotter_actors::model::ResourceId;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::spec::Catalog;

/// The gauge that is 1 while the leader cannot save the scheduler's meters.
pub const METERS_UNSAVED: &str = "allotter_meters_unsaved";

/// The configuration in force, which a reload may replace at any time.
pub trait LiveConfiguration: Send + Sync {
    fn catalog(&self) -> BoxFuture<'_, Catalog>;

    /// Changes once the scheduler has taken a configuration that differs.
    fn reloads(&self) -> watch::Receiver<()>;

    /// See [`Catalog::discover`]. The resource outlasts reloads.
    fn declare_resource<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<ResourceId>>;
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
