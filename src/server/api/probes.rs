//! A listener for the kubelet and Prometheus. It takes no token, so it may be plain HTTP anywhere.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::web::{Data, get, head, resource};
use actix_web::{App, HttpServer};
use miette::IntoDiagnostic;
use parking_lot::Mutex;

use super::{Api, SHUTDOWN_SECONDS, metrics, overview};

/// Strangers can reach it, and must not use up the descriptors that the cluster's watches need.
const CONNECTIONS_MAX: usize = 512;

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
    pub(super) fn fault(&self) -> Option<String> {
        let kinds: Vec<_> = self.0.lock().iter().copied().collect();
        (!kinds.is_empty()).then(|| format!("cannot list or watch {}", kinds.join(", ")))
    }
}

/// The server runs once the result is awaited.
pub fn probe_server(api: Arc<Api>, socket: TcpListener) -> miette::Result<Server> {
    let api = Data::from(api);
    let app = move || {
        let health = [get(), head()].map(|method| method.to(overview::health));
        App::new()
            .app_data(api.clone())
            .service(health.into_iter().fold(resource("/healthz"), |all, one| all.route(one)))
            .route("/metrics", get().to(metrics::scrape))
    };
    let server = HttpServer::new(app)
        .workers(1)
        .max_connections(CONNECTIONS_MAX)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .disable_signals();
    Ok(server.listen(socket).into_diagnostic()?.run())
}
