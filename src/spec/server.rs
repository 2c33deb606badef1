//! The `[server]` table of the configuration.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::wording::quoted;
use super::{FieldError, Kind, Quantity, Span, Within};

const DEFAULT_PORT: u16 = 9080;
const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(30);
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(120);
const NODE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
const DEFAULT_TASK_LOG_MAX: u64 = 64 << 20;
const TASK_LOG_MAX_MIN: u64 = 64 << 10;
const DEFAULT_HISTORY_RETENTION: Duration = Duration::from_secs(400 * 86_400);
const HISTORY_RETENTION_MIN: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    /// The user's state directory if `None`.
    pub data_dir: Option<PathBuf>,
    /// How long a command has between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
    /// How long an agent may be silent before its node is lost.
    pub node_timeout: Duration,
    /// Bytes that are kept of each stream of a task.
    pub task_log_max: u64,
    /// Whether a history of runs is kept in the data directory.
    pub history: bool,
    pub history_retention: Duration,
    pub tls: Option<TlsFiles>,
    /// Whether plain HTTP may be served beyond loopback.
    pub behind_tls_proxy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { certificate = \"...\", key = \"...\" }")]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            data_dir: None,
            stop_grace: DEFAULT_STOP_GRACE,
            node_timeout: DEFAULT_NODE_TIMEOUT,
            task_log_max: DEFAULT_TASK_LOG_MAX,
            history: true,
            history_retention: DEFAULT_HISTORY_RETENTION,
            tls: None,
            behind_tls_proxy: false,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [server] table")]
pub(super) struct ServerSpec {
    listen: Option<String>,
    #[serde(deserialize_with = "super::keyed::optional")]
    tls: Option<TlsFiles>,
    behind_tls_proxy: bool,
    data_dir: Option<PathBuf>,
    stop_grace: Option<Span>,
    node_timeout: Option<Span>,
    task_log_max: Option<Quantity>,
    history: Option<bool>,
    history_retention: Option<Span>,
}

impl ServerSpec {
    pub(super) fn resolve(self) -> Result<ServerSettings, FieldError> {
        if self
            .data_dir
            .as_ref()
            .is_some_and(|path| path.as_os_str().is_empty() || path.starts_with("~"))
        {
            return Err(FieldError::new(
                "the path is empty or starts with `~`, which only a shell reads",
            )
            .with_help("give the whole path, or leave it out for the user's state directory")
            .within("data_dir"));
        }
        let default = ServerSettings::default().listen;
        let listen = self.listen.as_deref().map_or(Ok(default), ServerSettings::parse_address);
        let listen = listen.within("listen")?;
        let (tls, behind_tls_proxy) = (self.tls, self.behind_tls_proxy);
        let stop_grace = self.stop_grace.map_or(DEFAULT_STOP_GRACE, |span| span.0);
        let node_timeout = self.node_timeout.map_or(DEFAULT_NODE_TIMEOUT, |span| span.0);
        if node_timeout < NODE_TIMEOUT_MIN {
            let message = format!("it must be at least {}", Span(NODE_TIMEOUT_MIN));
            return Err(FieldError::new(message).within("node_timeout"));
        }
        let read = |amount| Kind::Bytes.read(&amount).map(|exact| exact.floor as u64);
        let task_log_max =
            self.task_log_max.map_or(Ok(DEFAULT_TASK_LOG_MAX), read).within("task_log_max")?;
        if task_log_max < TASK_LOG_MAX_MIN {
            let message = format!("it must be at least \"{}Ki\"", TASK_LOG_MAX_MIN >> 10);
            return Err(FieldError::new(message).within("task_log_max"));
        }
        let history_retention =
            self.history_retention.map_or(DEFAULT_HISTORY_RETENTION, |span| span.0);
        if history_retention < HISTORY_RETENTION_MIN {
            return Err(FieldError::new("it must be at least a day")
                .with_help(
                    "write it like \"400d\" or \"18 months\"; to keep none, set `history = false`",
                )
                .within("history_retention"));
        }
        let settings = ServerSettings {
            listen,
            tls,
            behind_tls_proxy,
            data_dir: self.data_dir,
            stop_grace,
            node_timeout,
            task_log_max,
            history: self.history.unwrap_or(true),
            history_retention,
        };
        settings.check_address(listen).within("listen")?;
        Ok(settings)
    }
}

impl ServerSettings {
    pub fn parse_address(text: &str) -> Result<SocketAddr, FieldError> {
        text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| {
            FieldError::new(format!("{} is not an IP address and a port", quoted(text)))
                .with_help("write it like \"127.0.0.1:9080\" or \"[::1]:9080\"")
        })
    }

    pub fn check_address(&self, address: SocketAddr) -> Result<SocketAddr, FieldError> {
        if address.ip().to_canonical().is_loopback() || self.tls.is_some() || self.behind_tls_proxy
        {
            return Ok(address);
        }
        Err(FieldError::new(format!(
            "refusing to listen on {address}: beyond loopback, plain HTTP would expose a token that can run commands"
        ))
        .with_help("give `server.tls` a certificate and a key, or set `server.behind_tls_proxy` if a proxy ends TLS"))
    }
}
