//! Puts a server together: the scheduler, the read model, the local node and the HTTP API.

mod account;
mod beacon;
mod data_dir;
mod local_node;
mod recovery;
mod sockets;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use miette::{IntoDiagnostic, Result, miette};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use beacon::Beacon;
pub use beacon::{LocalServer, state_dir};
pub use data_dir::DataDir;
use recovery::start_scheduler;
use sockets::Sockets;
use watch::Watch;

use crate::api::{self, Api, Certificate, Configuration, Keyring, Metrics, Trigger};
use crate::dispatch::{Agents, Board, LogStore};
use crate::spec::Settings;
use crate::view::View;

/// Connections, followed logs and local tasks all take descriptors, and the usual soft limit is
/// 1,024. It is raised to this, or as far as the hard limit allows.
const OPEN_FILES_WANTED: u64 = 65_536;

/// What the command line says. It wins over the configuration.
#[derive(Debug)]
pub struct Options {
    pub config: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub with_local_node: bool,
    /// Whether that node takes opportunistic tasks.
    pub overcommit: bool,
}

/// Runs until SIGTERM or SIGINT, and leaves tasks running. It installs the process's metrics recorder, so call it once.
pub fn serve(options: Options) -> Result<()> {
    actix_web::rt::System::new().block_on(run(options))
}

async fn run(options: Options) -> Result<()> {
    let hang_ups = signal(SignalKind::hangup()).into_diagnostic()?;
    // Links are not resolved, since one may be swapped.
    let file = options.config.as_ref().map(std::path::absolute).transpose().into_diagnostic()?;
    let watch = file.clone().map(Watch::new);
    let settings = options.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
    let Settings { server, scheduler: config, .. } = &settings;
    let listen = server.check_address(options.listen.unwrap_or(server.listen))?;
    let certificate = server.tls.as_ref().map(Certificate::load).transpose()?.map(Arc::new);
    let data_dir = options.data_dir.or_else(|| server.data_dir.clone());
    let data_dir = DataDir::open(&data_dir.map_or_else(state_dir, Ok)?)?;
    let keyring = Keyring::open(data_dir.path(), &data_dir.admin_token()?, account::identity())?;
    let Sockets { listeners, public_url, local_url } = Sockets::bind(listen, certificate.clone())?;
    let logs = LogStore::open(data_dir.logs(), server.task_log_max).into_diagnostic()?;
    let stop_asked = stop_signal().into_diagnostic()?;
    raise_open_files_limit();

    let metrics = Metrics::install()?;
    let view = View::new(config);
    let board = Board::new(logs.clone(), config);
    let (scheduler, store) = start_scheduler(&data_dir, &settings, &view, &board).await?;
    let state = (scheduler.clone(), view.clone());
    let agents = Agents::open(data_dir.path(), server.clone(), state, (board, logs))?;
    if options.with_local_node {
        local_node::join(&agents, data_dir.path(), &settings, options.overcommit).await?;
    } else {
        local_node::leave(&agents).await?;
    }
    actix_web::rt::spawn(agents.clone().call_the_roll_for_ever());

    let configuration =
        Arc::new(Configuration::new(file, settings, scheduler.clone(), store.clone(), certificate));
    actix_web::rt::spawn(reload_on(hang_ups, configuration.clone()));
    if let Some(watch) = watch {
        watch.spawn(configuration.clone()).into_diagnostic()?;
    }

    let api = Api { scheduler, store: store.clone(), view, configuration, agents, metrics };
    let http = api::server(api, keyring, listeners)?;
    let handle = http.handle();
    let mut http = actix_web::rt::spawn(http);
    let beacon = Beacon::light(&data_dir, &local_url)?;
    tracing::info!("listening on {public_url}, with data in {}", data_dir.path().display());

    tokio::select! {
        () = stop_asked => tracing::info!("shutting down"),
        ended = &mut http => return Err(miette!("the HTTP server has stopped: {ended:?}")),
    }
    // Before the port is given up, so that no client takes its next owner for this server.
    drop(beacon);
    handle.stop(true).await;
    if let Err(error) = store.close() {
        tracing::warn!(
            "cannot close the store, so the next start will be as after a crash: {error}"
        );
    }
    Ok(())
}

async fn reload_on(mut hang_ups: Signal, configuration: Arc<Configuration>) {
    while hang_ups.recv().await.is_some() {
        let configuration = configuration.clone();
        // The log has the outcome.
        let _ = tokio::task::spawn_blocking(move || configuration.reload(Trigger::Signal)).await;
    }
}

/// Catches the signals from this call on, not from the first poll.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn raise_open_files_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES_WANTED.min(hard)), hard)
    });
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
