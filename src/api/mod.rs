//! The HTTP API. Writes become commands to the scheduler, and reads come from the read model.

mod apps;
mod audit;
mod auth;
mod configuration;
mod decisions;
mod gate;
mod input;
mod logs;
mod metrics;
mod nodes;
mod openapi;
mod overview;
mod problem;
mod queues;
mod reload;
mod task_addition;
mod tasks;
mod why;
pub mod wire;

use std::net::TcpListener;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data, delete, get, head, post, put, resource};
use actix_web::{App, HttpServer};
use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Fault, Receipt};
use tokio::sync::RwLockReadGuard;

pub use self::metrics::Metrics;
pub use auth::{Authenticator, Token};
pub use configuration::{Configuration, Trigger};
use gate::Gate;
pub use input::{BODY_BYTES_MAX, PAGE_ITEMS_MAX};
pub use problem::Problem;

use crate::agent::LogStore;
use crate::spec::Catalog;
use crate::view::{AppEntry, View};

/// More threads than this would only contend for the one scheduler.
const WORKERS_MAX: usize = 8;

/// Longer than clients keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// How long calls in flight have to finish at shutdown. Streams are then cut.
const SHUTDOWN_SECONDS: u64 = 1;

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// What the handlers work with.
#[derive(Debug)]
pub struct Api {
    pub scheduler: Scheduler,
    pub view: Arc<View>,
    pub configuration: Arc<Configuration>,
    pub logs: LogStore,
    pub metrics: Metrics,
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
    /// For a command about what the URL names.
    async fn execute(&self, command: Command) -> Result<Receipt, Problem> {
        let answer = self.scheduler.execute(command).await;
        answer.map_err(|refusal| Problem::refused(refusal.fault, &self.catalog))
    }

    /// `read` runs under the view's lock.
    fn read_app<T>(&self, name: &str, read: impl FnOnce(&AppEntry) -> T) -> Result<T, Problem> {
        let found = self.view.read().apps.named(name).map(read);
        found.ok_or_else(|| Problem::refused(Fault::UnknownApp(name.into()), &self.catalog))
    }
}

/// The server runs once the result is awaited. Signals are left to the caller.
pub fn server(api: Api, callers: Authenticator, listener: TcpListener) -> std::io::Result<Server> {
    let (api, gate) = (Data::new(api), Data::new(Gate::new(callers)));
    let app = move || {
        App::new()
            .app_data(api.clone())
            .app_data(gate.clone())
            .wrap(from_fn(gate::admit))
            .configure(routes)
    };
    Ok(HttpServer::new(app)
        .workers(std::thread::available_parallelism()?.get().min(WORKERS_MAX))
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        // Otherwise a quiet stream would never notice that its reader has gone.
        .h1_allow_half_closed(false)
        .h1_write_buffer_size(WRITE_BUFFER_BYTES)
        .shutdown_timeout(SHUTDOWN_SECONDS)
        .disable_signals()
        .listen(listener)?
        .run())
}

fn routes(config: &mut web::ServiceConfig) {
    config.service(vec![
        resource(gate::OPEN_PATH)
            .route(get().to(overview::health))
            .route(head().to(overview::health)),
        resource("/metrics").route(get().to(metrics::scrape)),
        resource("/openapi.json").route(get().to(openapi::describe)),
        resource("/v1/apps").route(get().to(apps::list_apps)).route(post().to(apps::submit)),
        resource("/v1/apps/{name}")
            .route(get().to(apps::show_app))
            .route(delete().to(apps::cancel)),
        resource("/v1/apps/{name}/close").route(post().to(apps::close)),
        resource("/v1/apps/{name}/logs").route(get().to(logs::read_log)),
        resource("/v1/apps/{name}/tasks").route(get().to(tasks::list_tasks)),
        resource("/v1/apps/{name}/why").route(get().to(why::why)),
        resource("/v1/audit").route(post().to(audit::audit)),
        resource("/v1/config/reload").route(post().to(reload::reload)),
        resource("/v1/decisions").route(get().to(decisions::read_decisions)),
        resource("/v1/nodes").route(get().to(nodes::list_nodes)).route(post().to(nodes::add_nodes)),
        resource("/v1/nodes/{name}")
            .route(get().to(nodes::show_node))
            .route(delete().to(nodes::remove)),
        resource("/v1/nodes/{name}/drain").route(post().to(nodes::drain)),
        resource("/v1/nodes/{name}/resources").route(put().to(nodes::resize)),
        resource("/v1/nodes/{name}/undrain").route(post().to(nodes::undrain)),
        resource("/v1/profiles").route(get().to(overview::list_profiles)),
        resource("/v1/queues").route(get().to(queues::list_queues)),
        resource("/v1/reports").route(post().to(tasks::report)),
        resource("/v1/resources").route(get().to(overview::list_resources)),
        resource("/v1/tasks").route(post().to(tasks::add_tasks)),
    ]);
}
