//! Puts a server together: the scheduler, the read model, the source of work and the HTTP API.

mod account;
pub mod api;
mod console;
pub mod dispatch;
mod local_node;
mod pods;
mod preview;
mod recovery;
mod sockets;
mod startup;
pub mod view;
mod watch;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allotter_actors::Scheduler;
use futures_util::future::LocalBoxFuture;
use miette::{IntoDiagnostic, Result, miette};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use pods::Pods;
use recovery::start_scheduler;
use sockets::Sockets;
pub use startup::Startup;
use watch::Watch;

use crate::agent::HealthCheck;
use crate::data_dir::{self, DataDir, DiscoveryFile, state_dir};
use crate::history::{Feed, Follower, History};
use crate::kubernetes::host::FailingWatches;
use crate::server::api::{Api, Configuration, Keyring, Metrics, NoHistory, Trigger};
use crate::server::dispatch::{Agents, Assignments, Credentials, LogStore};
use crate::server::local_node::LocalNode;
use crate::server::view::View;
use crate::spec::Settings;
use crate::store::Store;
use crate::wire::Token;

/// Connections, followed logs and local tasks all take descriptors, and the usual soft limit is
/// 1,024. It is raised to this, or as far as the hard limit allows.
const OPEN_FILES_WANTED: u64 = 65_536;

/// What the command line says. It wins over the configuration.
#[derive(Debug)]
pub struct Options {
    pub config: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub mode: Mode,
    /// For the server's own node.
    pub health_check: Option<HealthCheck>,
}

/// Where work and nodes come from.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Standalone {
        with_local_node: bool,
        /// Whether that node takes opportunistic tasks.
        overcommit: bool,
    },
    Kubernetes {
        dry_run: bool,
    },
    /// A simulated cluster, which no client finds unless it is told where.
    Demo(Demo),
}

/// What the caller supplies for a simulated cluster.
#[derive(Clone, Copy, Debug)]
pub struct Demo {
    pub decisions_kept: usize,
    /// Starts whatever adds the nodes and the work. The server answers no call before it returns.
    pub start: fn(&Api) -> LocalBoxFuture<'_, Result<()>>,
    /// Gets the URL, the admin's token and the data directory, once the server answers.
    pub welcome: fn(&str, &Token, &Path) -> Result<()>,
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
    let only_pods = matches!(options.mode, Mode::Kubernetes { .. });
    let demo = matches!(options.mode, Mode::Demo(_));
    let Startup { settings, listen, certificate } =
        Startup::read(options.config.as_deref(), options.listen, only_pods)?;
    let (server, kubernetes) = (&settings.server, settings.kubernetes.clone());
    let certificate = certificate.map(Arc::new);
    let data_dir = options.data_dir.or_else(|| server.data_dir.clone());
    let scratch = (only_pods && data_dir.is_none()).then(scratch_dir).transpose()?;
    let data_dir = data_dir.or_else(|| Some(scratch.as_ref()?.path().into()));
    let data_dir = DataDir::open(&data_dir.map_or_else(state_dir, Ok)?)?;
    let token = data_dir.admin_token()?;
    let keyring = Keyring::open(data_dir.path(), &token, account::identity())?;
    let Sockets { listeners, public_url, local_url } = if demo && options.listen.is_none() {
        Sockets::bind_or_any_port(listen)?
    } else {
        Sockets::bind(listen, certificate.clone())?
    };
    let probes =
        kubernetes.probe_listen.filter(|_| only_pods).map(sockets::for_probes).transpose()?;
    let is_replica = matches!(options.mode, Mode::Kubernetes { dry_run: false });
    let peers = kubernetes.peers.as_ref().filter(|_| is_replica);
    let (peers, contact) = peers.map(|peers| sockets::for_peers(peers.listen)).transpose()?.unzip();
    let stop_asked = stop_signal(demo).into_diagnostic()?;
    raise_open_files_limit();

    let metrics = Metrics::install()?;
    let failing_watches = FailingWatches::default();
    let configure = |settings, scheduler: &Scheduler, store| {
        Arc::new(Configuration::new(file, settings, scheduler.clone(), store, certificate))
    };
    let view = match options.mode {
        Mode::Standalone { .. } => View::new(&settings.scheduler),
        Mode::Kubernetes { .. } => View::keeping(pods::DECISIONS_KEPT, &settings.scheduler),
        Mode::Demo(Demo { decisions_kept, .. }) => {
            View::keeping(decisions_kept, &settings.scheduler)
        }
    };
    let retention = settings.server.history_retention;
    let (scheduler, configuration, store, agents, follower, mut pods, replica);
    if let Mode::Kubernetes { dry_run } = options.mode {
        let history = match (settings.server.history, &scratch, dry_run) {
            (_, _, true) => Err(NoHistory::DryRun),
            (_, Some(_), _) => Err(NoHistory::NoVolume),
            (false, ..) => Err(NoHistory::TurnedOff),
            (true, ..) => Ok(Arc::<Feed>::default()),
        };
        let events;
        (scheduler, events) =
            pods::start_scheduler(&settings.scheduler, &view, history.clone().ok()).await;
        (store, agents) = (None, None);
        configuration = configure(settings, &scheduler, None);
        let in_force = configuration.clone();
        let catalog = move || in_force.blocking_catalog();
        follower =
            history.map(|feed| Follower::of_feed(data_dir.path(), feed, catalog, view.started_at));
        let (feed, failing) = ((scheduler.clone(), events), failing_watches.clone());
        let started = Pods::start(
            feed,
            configuration.clone(),
            view.clone(),
            failing,
            kubernetes,
            contact,
            dry_run,
        );
        (pods, replica) = Some(started.await?).unzip();
    } else {
        let local_node = match options.mode {
            Mode::Standalone { with_local_node: true, overcommit } => Some(LocalNode {
                overcommit,
                server_url: local_url.clone(),
                health_check: options.health_check.clone(),
            }),
            _ => None,
        };
        let started = start_standalone(&data_dir, &settings, &view, &token, local_node).await?;
        (scheduler, store, agents, pods) = (started.0, Some(started.1), Some(started.2), None);
        replica = None;
        follower = started.3.ok_or(NoHistory::TurnedOff);
        configuration = configure(settings, &scheduler, store.clone());
    }
    let history = match follower {
        Ok(follower) => Ok(Arc::new(History::start(follower, retention).into_diagnostic()?)),
        Err(why) => Err(why),
    };
    let api = Arc::new(Api {
        scheduler,
        store,
        history,
        view,
        configuration,
        agents,
        metrics,
        failing_watches,
        replica,
        demo,
    });
    if let Mode::Demo(Demo { start, .. }) = options.mode {
        start(&api).await?;
    }
    actix_web::rt::spawn(api.view.clone().keep_history_for_ever());
    if !demo {
        actix_web::rt::spawn(reload_on(hang_ups, api.configuration.clone()));
    }
    if let Some(watch) = watch {
        watch.spawn(api.configuration.clone()).into_diagnostic()?;
    }

    if let Some(socket) = probes {
        tracing::info!("answering probes on http://{}", socket.local_addr().into_diagnostic()?);
        actix_web::rt::spawn(api::probe_server(api.clone(), socket)?);
    }
    if let Some(listener) = peers {
        actix_web::rt::spawn(api::peer_server(api.clone(), listener)?);
    }
    let http = api::server(api.clone(), keyring, listeners)?;
    let handle = http.handle();
    let mut http = actix_web::rt::spawn(http);
    let discovery = (!demo).then(|| DiscoveryFile::publish(&data_dir, &local_url)).transpose()?;
    let token_file = data_dir.path().join(data_dir::TOKEN_FILE);
    tracing::info!("open the console at {public_url}/ with the token in {}", token_file.display());
    tracing::info!("listening on {public_url}, with data in {}", data_dir.path().display());
    if let Mode::Demo(Demo { welcome, .. }) = options.mode {
        welcome(&local_url, &token, data_dir.path())?;
    }

    let failure = async {
        match &mut pods {
            Some(pods) => pods.failure().await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        () = stop_asked => Ok(()),
        error = failure => Err(error),
        ended = &mut http => return Err(miette!("the HTTP server has stopped: {ended:?}")),
    };
    tracing::info!("shutting down");
    if let Some(pods) = pods {
        pods.stop().await;
    }
    if let Some(agents) = &api.agents {
        agents.grant_restart_leases().await;
    }
    // Before the port is given up, so that no client takes its next owner for this server.
    drop(discovery);
    handle.stop(true).await;
    if let Ok(history) = &api.history {
        history.close();
    }
    if let Some(Err(error)) = api.store.as_ref().map(|store| store.close()) {
        tracing::warn!(
            "cannot close the store, so the next start will be as after a crash: {error}"
        );
    }
    outcome
}

async fn start_standalone(
    data_dir: &DataDir,
    settings: &Settings,
    view: &Arc<View>,
    admin_token: &Token,
    local_node: Option<LocalNode>,
) -> Result<(Scheduler, Arc<Store>, Arc<Agents>, Option<Follower>)> {
    let logs = LogStore::open(data_dir.logs(), settings.server.task_log_max).into_diagnostic()?;
    let assignments =
        Assignments::new(logs.clone(), Credentials::new(admin_token), &settings.scheduler);
    let (scheduler, store, follower) =
        start_scheduler(data_dir, settings, view, &assignments).await?;
    let state = (scheduler.clone(), view.clone());
    let agents =
        Agents::open(data_dir.path(), settings.server.clone(), state, (assignments, logs))?;
    match local_node {
        Some(node) => local_node::join(&agents, data_dir.path(), settings, node).await?,
        None => local_node::leave(&agents).await?,
    }
    actix_web::rt::spawn(agents.clone().check_liveness_for_ever());
    Ok((scheduler, store, agents, follower))
}

fn scratch_dir() -> Result<tempfile::TempDir> {
    tempfile::TempDir::with_prefix("allotter-").map_err(|error| {
        miette!(help = "name one with --data-dir", "cannot make a directory for the token: {error}")
    })
}

async fn reload_on(mut hang_ups: Signal, configuration: Arc<Configuration>) {
    while hang_ups.recv().await.is_some() {
        let configuration = configuration.clone();
        // The log has the outcome.
        let _ = tokio::task::spawn_blocking(move || configuration.reload(Trigger::Signal)).await;
    }
}

/// Catches the signals from this call on, not from the first poll. A demo also goes when its
/// terminal does.
fn stop_signal(demo: bool) -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = hang_up.recv(), if demo => {}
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
