//! A listener for the kubelet and Prometheus. It takes no token, so it may be plain HTTP anywhere.

use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::from_fn;
use actix_web::web::{Data, get, head, resource};
use actix_web::{App, HttpServer};
use miette::IntoDiagnostic;

use super::{Api, SHUTDOWN_SECONDS, large_answers, metrics, overview};

/// Strangers can reach it, and must not use up the descriptors that the cluster's watches need.
const CONNECTIONS_MAX: usize = 512;

/// The server runs once the result is awaited.
pub fn probe_server(api: Arc<Api>, socket: TcpListener) -> miette::Result<Server> {
    let api = Data::from(api);
    let app = move || {
        let health = [get(), head()].map(|method| method.to(overview::health));
        App::new()
            .app_data(api.clone())
            .wrap(from_fn(large_answers::send_in_pieces))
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
