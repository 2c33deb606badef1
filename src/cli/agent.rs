//! `allotter agent`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use ureq::http::{StatusCode, Uri};

use super::health::HealthArgs;
use super::run::parse_pair;
use crate::agent::protocol::{
    Heartbeat, InputOrder, InputRequest, Link, LinkError, NodeReport, Orders, Taken,
};
use crate::agent::{Agent, detect_resources};
use crate::client::{Client, Error, Target};
use crate::data_dir::private::READABLE_BY_ALL;
use crate::data_dir::{DataDir, state_dir};
use crate::spec::file::{name_of, read_text};
use crate::spec::{LabelValue, NodeSpec, names};
use crate::wire::{INPUT_HOLD, Token, WayToServer};

const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
#[command(mut_arg("data_dir", |option| option.env(None).help_heading(None).help(
    "Where the agent keeps its tasks' state [default: ~/.local/state/allotter-agent]"
)))]
pub struct Args {
    /// The node's name [default: the one that it had, or else the host name]
    #[arg(long)]
    name: Option<String>,
    /// The partition that it joins [default: default]
    #[arg(long)]
    partition: Option<String>,
    /// A label of the node. It may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_pair)]
    labels: Vec<(String, String)>,
    /// An amount to offer, in place of what is detected, such as cpu=8. It may be repeated
    #[arg(long = "resource", value_name = "NAME=AMOUNT", value_parser = parse_pair)]
    resources: Vec<(String, String)>,
    /// Where the members of a gang reach this node [default: the address that it calls the server from]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Take no opportunistic tasks
    #[arg(long)]
    no_overcommit: bool,
    /// A file with the token from `allotter token create --agent NODE` [default: ALLOTTER_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    health: HealthArgs,
    #[command(flatten)]
    pub(super) target: Target,
}

/// Runs until SIGTERM or SIGINT, and leaves its tasks running.
pub fn run(mut args: Args) -> Result<ExitCode> {
    super::serve::log_to_stderr();
    let mut signals = Signals::new([SIGINT, SIGTERM]).into_diagnostic()?;
    args.name
        .iter()
        .try_for_each(|name| names::NODE.check(name).map_err(|e| e.within("--name")))?;
    let health_check = args.health.resolve()?;
    let default = || state_dir().map(|servers| servers.with_file_name("allotter-agent"));
    let data_dir = args.target.data_dir.take().map_or_else(default, Ok)?;
    let client = match &args.token_file {
        Some(path) => Client::with_token(&args.target, Some(read_token(path)?))?,
        None => Client::with_token(&args.target, args.target.token_from_environment()?)?,
    };
    let mut resources = detect_resources()?;
    args.resources.into_iter().for_each(|(name, amount)| resources.insert(name, amount));
    let labels = args.labels.into_iter().map(|(name, value)| (name, LabelValue(value))).collect();
    let (partition, overcommit) = (args.partition, args.no_overcommit.then_some(false));
    let node = NodeSpec { partition, resources, labels, overcommit, ..NodeSpec::default() };

    let data_dir = DataDir::open_for("agent", &data_dir)?;
    let agent = Agent::open(data_dir.path(), args.name, node, health_check, client)?
        .with_address(args.address);
    let (end, ended) = mpsc::channel();
    let refused = end.clone();
    std::thread::spawn(move || agent.join().map_err(|error| drop(refused.send(Err(error)))));
    std::thread::spawn(move || signals.forever().next().map(|_| end.send(Ok(()))));
    ended.recv().into_diagnostic()?.wrap_err("cannot join the server")?;
    tracing::info!("exiting; tasks run on for as long as their lease lasts");
    Ok(ExitCode::SUCCESS)
}

fn read_token(path: &Path) -> Result<Token> {
    let (text, name) = (read_text(path)?, name_of(path));
    ensure!(
        path.metadata().into_diagnostic()?.mode() & READABLE_BY_ALL == 0,
        help = "run `chmod 600` on it",
        "every user's tasks could read the token in {name}"
    );
    Token::parse(&text).ok_or_else(|| miette!("{name} does not hold a token"))
}

impl Link for Client {
    fn way_for_tasks(&self) -> WayToServer {
        self.way().clone()
    }

    fn heartbeat(&self, beat: &Heartbeat, wait_max: Duration) -> Result<Orders, LinkError> {
        self.post_for_node(&beat.node.name, "heartbeat", beat, wait_max).map_err(link_error)
    }

    fn report(&self, node: &str, report: NodeReport) -> Result<Taken, LinkError> {
        self.post_for_node(node, "report", &report, REPORT_TIMEOUT).map_err(link_error)
    }

    fn input(&self, node: &str, request: InputRequest) -> Result<InputOrder, LinkError> {
        self.post_for_node(node, "input", &request, 3 * INPUT_HOLD).map_err(link_error)
    }

    fn server_addresses(&self) -> Vec<SocketAddr> {
        let resolve = |url: Uri| {
            let usual_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
            let host = url.host()?.trim_matches(['[', ']']);
            (host, url.port_u16().unwrap_or(usual_port)).to_socket_addrs().ok()
        };
        self.url().parse().ok().and_then(resolve).into_iter().flatten().collect()
    }
}

fn link_error(error: Error) -> LinkError {
    let status = match &error {
        Error::Refused(problem) => StatusCode::from_u16(problem.status).unwrap_or_default(),
        Error::Tls { .. } => return LinkError::Refused(error.into()),
        _ => return LinkError::Transient(error.to_string()),
    };
    let passes = [StatusCode::LOCKED, StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
    match status {
        StatusCode::GONE => LinkError::UnknownAgent,
        _ if status.is_client_error() && !passes.contains(&status) => {
            LinkError::Refused(error.into())
        }
        _ => LinkError::Transient(error.to_string()),
    }
}
