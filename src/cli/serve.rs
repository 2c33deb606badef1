//! `allotter serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use miette::ensure;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::health::HealthArgs;
use crate::server::{Mode, Options, serve};
use crate::spec::ServerSettings;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The configuration, which is read again when it changes. Without one, every setting has its default
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the token and tasks' logs are kept [default: ~/.local/state/allotter, or a temporary directory with --kubernetes]
    #[arg(long, env = "ALLOTTER_DATA_DIR", value_name = "DIR", hide_env_values = true)]
    data_dir: Option<PathBuf>,
    /// An address and a port. Port 0 is any free one. Beyond loopback it needs TLS [default: 127.0.0.1:9080]
    #[arg(long, value_name = "ADDRESS", value_parser = ServerSettings::parse_address)]
    listen: Option<SocketAddr>,
    /// Do not run commands on this machine
    #[arg(long)]
    no_local_node: bool,
    /// Do not run opportunistic tasks in this machine's idle capacity
    #[arg(long, conflicts_with = "no_local_node")]
    no_overcommit: bool,
    /// Schedule the pods of the Kubernetes cluster that KUBECONFIG names, or that this runs in, and nothing else
    #[arg(long, conflicts_with = "no_overcommit")]
    kubernetes: bool,
    /// Decide and log where pods would go, and write nothing to the cluster
    #[arg(long, requires = "kubernetes")]
    dry_run: bool,
    #[command(flatten)]
    health: HealthArgs,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let Args {
        config,
        data_dir,
        listen,
        no_local_node,
        no_overcommit,
        kubernetes,
        dry_run,
        health,
    } = args;
    let health_check = health.resolve()?;
    ensure!(
        health_check.is_none() || !no_local_node && !kubernetes,
        help = "give it to each `allotter agent`",
        "--health-check is for this machine's own node, and the server would have none"
    );
    log_to_stderr();
    let mode = if kubernetes {
        Mode::Kubernetes { dry_run }
    } else {
        Mode::Standalone { with_local_node: !no_local_node, overcommit: !no_overcommit }
    };
    serve(Options { config, data_dir, listen, mode, health_check })?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn log_to_stderr() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    // Their failures come back to the caller, which reports them with what it was doing.
    let reported = ["kube_client", "kube_runtime"].map(|library| (library, LevelFilter::OFF));
    let levels = Targets::new()
        .with_target("allotter", Level::INFO)
        .with_targets(reported)
        .with_default(Level::WARN);
    tracing_subscriber::registry().with(lines).with(levels).init();
}
