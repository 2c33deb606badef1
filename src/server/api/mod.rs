//! The HTTP API. Writes become commands to the scheduler, and reads come from the read model.

mod access;
mod agents;
mod apps;
mod audit;
mod backup;
mod caller;
mod changes;
mod concurrency;
mod configuration;
mod console;
mod decisions;
mod drains;
mod filter;
mod forwarding;
mod gate;
mod holder;
mod hours;
mod input;
mod keyring;
mod large_answers;
mod listing;
mod logs;
mod lookup;
mod metrics;
mod nodes;
mod openapi;
mod overview;
mod pods;
mod previews;
mod probes;
mod problem;
mod queues;
mod reload;
mod replica;
mod routes;
mod sight;
mod signals;
mod standings;
mod stdin;
mod tasks;
mod tls;
mod tokens;
mod unix_groups;
mod usage;
mod wait;
mod why;
mod workload;
mod yunikorn;

use std::net::TcpListener;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data};
use actix_web::{App, HttpResponse, HttpServer};
use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Fault, Receipt};
use miette::IntoDiagnostic;
use serde::Serialize;
use tokio::sync::RwLockReadGuard;

pub use self::metrics::Metrics;
pub use access::Access;
pub use caller::{Caller, Role};
pub use configuration::{Configuration, Trigger};
use gate::{Callers, Gate};
pub use keyring::Keyring;
pub use probes::probe_server;
pub use replica::Replica;
pub use tls::Certificate;

use crate::history::History;
use crate::kubernetes::host::FailingWatches;
use crate::server::dispatch::Agents;
use crate::server::view::{AppEntry, View};
use crate::spec::Catalog;
use crate::store::Store;
use crate::wire::Problem;

/// More threads than this would only contend for the one scheduler.
const WORKERS_MAX: usize = 8;

/// Longer than clients keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// How long calls in flight have to finish at shutdown. Streams are then cut.
const SHUTDOWN_SECONDS: u64 = 1;

/// Any pod can reach the replicas' port, and must not use up the descriptors that the cluster's watches need.
const PEER_CONNECTIONS_MAX: usize = 1024;

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// What the handlers work with.
#[derive(Debug)]
pub struct Api {
    pub scheduler: Scheduler,
    /// `None` where pods are the work, as `agents` is.
    pub store: Option<Arc<Store>>,
    pub history: Result<Arc<History>, NoHistory>,
    pub view: Arc<View>,
    pub configuration: Arc<Configuration>,
    pub agents: Option<Arc<Agents>>,
    pub metrics: Metrics,
    pub failing_watches: FailingWatches,
    /// `None` unless pods are the work.
    pub replica: Option<Replica>,
    /// Whether the cluster is the simulated one of `allotter demo`.
    pub demo: bool,
}

/// Why a server keeps no history of runs.
#[derive(Clone, Copy, Debug)]
pub enum NoHistory {
    TurnedOff,
    /// It schedules pods, and has only a temporary directory.
    NoVolume,
    DryRun,
}

type Reply<T> = Result<web::Json<T>, Problem>;

/// The API with the configuration held still: until this is dropped, the scheduler and the view
/// agree with `catalog`. A reload waits for it, so a call takes only one, and none while it waits
/// for its caller.
struct Session<'a> {
    api: &'a Api,
    catalog: RwLockReadGuard<'a, Catalog>,
}

impl Api {
    fn agents(&self) -> Result<&Arc<Agents>, Problem> {
        self.agents.as_ref().ok_or_else(Problem::only_pods)
    }

    fn history(&self) -> Result<&Arc<History>, Problem> {
        self.history.as_ref().map_err(|why| {
            let (reason, help) = match why {
                NoHistory::TurnedOff if self.store.is_some() => {
                    ("`server.history` is false", "set it to true, and restart the server")
                }
                NoHistory::TurnedOff => (
                    "`server.history` is false",
                    "put the data directory on a persistent volume, and set it to true",
                ),
                NoHistory::NoVolume => (
                    "it has no volume for its data",
                    "mount a persistent volume, and name it with --data-dir or `server.data_dir`",
                ),
                NoHistory::DryRun => ("this is a dry run", "ask the server that binds the pods"),
            };
            let detail = format!("this server keeps no history, since {reason}");
            Problem::new(StatusCode::CONFLICT, detail).help(help)
        })
    }

    async fn session(&self) -> Session<'_> {
        Session { api: self, catalog: self.configuration.hold().await }
    }
}

impl Deref for Session<'_> {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.api
    }
}

impl Session<'_> {
    /// Executes a command about what the URL names, so that a refusal names no field.
    async fn execute(&self, command: Command) -> Result<Receipt, Problem> {
        let answer = self.scheduler.execute(command).await;
        answer.map_err(|refusal| Problem::refused(refusal.fault, &self.catalog))
    }

    /// Reads the newest app of this name. `read` runs under the view's lock.
    fn read_app<T>(&self, name: &str, read: impl FnOnce(&AppEntry) -> T) -> Result<T, Problem> {
        let found = self.view.read().apps.named(name).map(read);
        found.ok_or_else(|| Problem::refused(Fault::UnknownApp(name.into()), &self.catalog))
    }
}

/// Runs work that waits for the disk, or grows with the cluster, off the threads that serve calls.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    web::block(work).await.map_err(|_| Problem::failed())?
}

/// Makes a long answer and writes it out, both off the threads that serve calls.
async fn long_answer<T: Serialize>(
    make: impl FnOnce() -> T + Send + 'static,
) -> Result<HttpResponse, Problem> {
    let body = blocking(|| serde_json::to_vec(&make()).map_err(|_| Problem::failed())).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(body))
}

#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    /// Plain HTTP if `None`.
    pub certificate: Option<Arc<Certificate>>,
}

/// The server runs once the result is awaited. Signals are left to the caller.
pub fn server(api: Arc<Api>, keyring: Keyring, listeners: Vec<Listener>) -> miette::Result<Server> {
    serve(api, Callers::Clients(Data::new(keyring)), listeners)
}

/// As [`server`], for the reads that standbys pass on.
pub fn peer_server(api: Arc<Api>, listener: Listener) -> miette::Result<Server> {
    serve(api, Callers::Replicas, vec![listener])
}

fn serve(api: Arc<Api>, callers: Callers, listeners: Vec<Listener>) -> miette::Result<Server> {
    let (api, is_for_replicas) = (Data::from(api), matches!(callers, Callers::Replicas));
    let gate = Data::new(Gate::new(api.clone(), callers.clone()));
    let app = move || {
        App::new()
            .app_data(api.clone())
            .configure(|config| {
                if let Callers::Clients(keyring) = &callers {
                    config.app_data(keyring.clone());
                }
            })
            .wrap(from_fn(gate::explain_routing_error))
            .wrap(from_fn(large_answers::send_in_pieces))
            .configure(|config| routes::mount(config, &gate, api.agents.is_none()))
            .configure(crate::server::console::mount)
    };
    let mut server = HttpServer::new(app)
        .workers(std::thread::available_parallelism().into_diagnostic()?.get().min(WORKERS_MAX))
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        // Otherwise a quiet stream would never notice that its reader has gone.
        .h1_allow_half_closed(false)
        .h1_write_buffer_size(WRITE_BUFFER_BYTES)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .disable_signals();
    if is_for_replicas {
        server = server.workers(1).max_connections(PEER_CONNECTIONS_MAX);
    }
    for Listener { socket, certificate } in listeners {
        let listening = match certificate {
            Some(certificate) => server.listen_rustls_0_23(socket, certificate.server_config()?),
            None => server.listen(socket),
        };
        server = listening.into_diagnostic()?;
    }
    Ok(server.run())
}
