//! The configuration file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allotter_actors::model::{Config, ResourceId, Tuning};
use serde::Deserialize;

use super::differences::keys;
use super::kubernetes::{KubernetesSettings, KubernetesSpec};
use super::limits::ResourceSpec;
use super::partitions::{self, PartitionSpec};
use super::queues::QueueSpec;
use super::wording::quoted;
use super::{
    Amounts, Catalog, Document, FieldError, Kind, Quantity, Span, Table, Within, check_count,
};

const DEFAULT_PORT: u16 = 9080;
const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(120);
const NODE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
const DEFAULT_TASK_LOG_MAX: u64 = 64 << 20;
const TASK_LOG_MAX_MIN: u64 = 64 << 10;
pub const THREADS_MAX: usize = 256;
const ROUND_SIZE_MAX: usize = 1 << 20;
const APPS_MAX: usize = 10_000_000;
const ENDED_TASKS_MAX: usize = 1_000_000_000;
const SHARD_SIZE_MAX: usize = 4096;
/// A shard is whole words of a bitmap.
const SHARD_SIZE_STEP: usize = 64;

/// A checked configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub server: ServerSettings,
    pub catalog: Catalog,
    pub scheduler: Config,
    pub kubernetes: KubernetesSettings,
    /// See [`Settings::for_pods`].
    pub(super) schedules_pods: bool,
}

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
            tls: None,
            behind_tls_proxy: false,
        }
    }
}

impl Settings {
    /// A relative path in it is taken from the file's directory, wherever the server is started.
    pub fn load(path: &Path) -> miette::Result<Self> {
        Ok(Self::from_table(Document::read(path)?.root()?)?.beside(path))
    }

    /// As [`Settings::load`], and then [`Settings::for_pods`].
    pub fn load_for_pods(path: &Path) -> miette::Result<Self> {
        let document = Document::read(path)?;
        let settings = Self::from_table(document.root()?)?.beside(path);
        settings.for_pods().map_err(|error| document.blame(&error))
    }

    /// Reads what is left of a file's root table.
    pub fn from_table(root: Table<'_>) -> miette::Result<Self> {
        let document = root.document();
        let spec = root.finish::<ConfigSpec>()?;
        spec.resolve(&Catalog::default()).map_err(|error| document.blame(&error))
    }

    /// Reads `text`, the new contents of `path`, to replace these settings on a running server.
    /// Every resource keeps its id, and a change that takes a restart is refused.
    pub fn reload_from_text(&self, path: &Path, text: &str) -> miette::Result<Self> {
        self.reload_from(&Document::new(&path.to_string_lossy(), text), Some(path))
    }

    /// The same, as if the document were at `path`.
    pub fn reload_from(&self, document: &Document, path: Option<&Path>) -> miette::Result<Self> {
        let new = self.successor(document)?.beside(path.unwrap_or(Path::new("")));
        self.check_fixed_keys(&new).map_err(|error| document.blame(&error))?;
        Ok(new)
    }

    /// A reload as far as the scheduler's decisions go: the keys that take a restart are not compared.
    pub(crate) fn successor(&self, document: &Document) -> miette::Result<Self> {
        let spec = document.root()?.finish::<ConfigSpec>()?;
        let adapt = |new: Self| if self.schedules_pods { new.for_pods() } else { Ok(new) };
        spec.resolve(&self.catalog).and_then(adapt).map_err(|error| document.blame(&error))
    }

    fn beside(mut self, file: &Path) -> Self {
        let beside = |directory| file.parent().unwrap_or(file).join(directory);
        // So that the directory compares equal however the file's path was spelt.
        let whole = |directory: PathBuf| std::path::absolute(&directory).unwrap_or(directory);
        self.server.data_dir = self.server.data_dir.map(beside).map(whole);
        self.server.tls = self.server.tls.map(|TlsFiles { certificate, key }| TlsFiles {
            certificate: whole(beside(certificate)),
            key: whole(beside(key)),
        });
        self
    }

    fn check_fixed_keys(&self, new: &Self) -> Result<(), FieldError> {
        let fixed = |settings: &Self| {
            let (
                ServerSettings { listen, tls, behind_tls_proxy, data_dir, stop_grace, .. },
                tuning,
            ) = (&settings.server, settings.scheduler.tuning);
            let data_dir = data_dir.as_ref().map(|path| format!("{path:?}"));
            let kubernetes = keys::kubernetes(settings).into_iter().filter(|_| self.schedules_pods);
            let kubernetes = kubernetes.map(|(key, value)| (format!("kubernetes.{key}"), value));
            [
                ("server.listen", listen.to_string()),
                ("server.tls", if tls.is_some() { "TLS" } else { "plain HTTP" }.into()),
                ("server.behind_tls_proxy", behind_tls_proxy.to_string()),
                ("server.data_dir", data_dir.unwrap_or_else(|| "the default".into())),
                ("server.stop_grace", Span(*stop_grace).to_string()),
                ("server.node_timeout", Span(settings.server.node_timeout).to_string()),
                (
                    "server.task_log_max",
                    Kind::Bytes.show_exactly(settings.server.task_log_max as i64),
                ),
                ("scheduler.threads", tuning.threads.to_string()),
                ("scheduler.shard_size", tuning.shard_size.to_string()),
            ]
            .map(|(key, value)| (key.to_owned(), value))
            .into_iter()
            .chain(kubernetes)
        };
        match fixed(self).zip(fixed(new)).find(|(old, new)| old != new) {
            Some(((key, old), (_, new))) => {
                Err(takes_a_restart(&format!("a change from {old} to {new}")).within(key))
            }
            None => Ok(()),
        }
    }
}

fn takes_a_restart(change: &str) -> FieldError {
    FieldError::new(format!("{change} takes a restart"))
        .with_help("undo it to reload the rest, or restart the server")
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigSpec {
    server: ServerSpec,
    scheduler: SchedulerSpec,
    kubernetes: KubernetesSpec,
    resources: BTreeMap<String, ResourceSpec>,
    profiles: BTreeMap<String, Amounts>,
    #[serde(deserialize_with = "super::keyed::each")]
    partition: Vec<PartitionSpec>,
    #[serde(deserialize_with = "super::keyed::each")]
    queue: Vec<QueueSpec>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [server] table")]
struct ServerSpec {
    listen: Option<String>,
    #[serde(deserialize_with = "super::keyed::optional")]
    tls: Option<TlsFiles>,
    behind_tls_proxy: bool,
    data_dir: Option<PathBuf>,
    stop_grace: Option<Span>,
    node_timeout: Option<Span>,
    task_log_max: Option<Quantity>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [scheduler] table")]
struct SchedulerSpec {
    threads: Option<usize>,
    shard_size: Option<usize>,
    round_size: Option<usize>,
    ended_apps_kept: Option<usize>,
    ended_tasks_kept: Option<usize>,
    apps_per_user: Option<usize>,
}

impl ConfigSpec {
    /// The resources of `previous` keep their ids.
    fn resolve(self, previous: &Catalog) -> Result<Settings, FieldError> {
        let server = self.server.resolve().within("server")?;
        let tuning = self.scheduler.resolve().within("scheduler")?;
        let kubernetes = self.kubernetes.resolve().within("kubernetes")?;
        let mut catalog = resources(&self.resources, previous).within("resources")?;
        for (name, amounts) in &self.profiles {
            catalog.define_profile(name, amounts).within(name).within("profiles")?;
        }
        let partitions = partitions::resolve(&self.partition, &self.queue, &mut catalog)?;
        let scheduler = Config { tuning, device_kinds: catalog.device_kinds(), partitions };
        Ok(Settings { server, catalog, scheduler, kubernetes, schedules_pods: false })
    }
}

/// Nodes and running tasks hold amounts by id, so a resource can neither go nor change its kind.
fn resources(
    specs: &BTreeMap<String, ResourceSpec>,
    previous: &Catalog,
) -> Result<Catalog, FieldError> {
    let mut catalog = Catalog::default();
    for id in previous.ids() {
        let (name, kind) = (&**previous.name(id), previous.kind(id));
        match specs.get(name) {
            Some(spec) => catalog.declare(name, spec).within(name)?,
            None if id.index() < ResourceId::BUILT_IN => {}
            None if previous.is_undeclared(id) => drop(catalog.add_undeclared(name, kind)),
            None => {
                let change = format!("removing `{name}`, which nodes and tasks may have,");
                return Err(takes_a_restart(&change));
            }
        }
        // Bytes and counts, which are all that a cluster brings, have the same unit.
        if catalog.kind(id) != kind && !previous.is_undeclared(id) {
            return Err(takes_a_restart("changing a resource's kind").within("kind").within(name));
        }
    }
    for (name, spec) in specs.iter().filter(|(name, _)| previous.find(name).is_none()) {
        catalog.declare(name, spec).within(name)?;
    }
    Ok(catalog)
}

impl ServerSpec {
    fn resolve(self) -> Result<ServerSettings, FieldError> {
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
        let settings = ServerSettings {
            listen,
            tls,
            behind_tls_proxy,
            data_dir: self.data_dir,
            stop_grace,
            node_timeout,
            task_log_max,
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

impl SchedulerSpec {
    fn resolve(&self) -> Result<Tuning, FieldError> {
        let default = Tuning::default();
        let count = |key: &str, given: Option<usize>, default: usize, max: usize| {
            let count = given.unwrap_or(default);
            check_count(count as u64, max as u64).map(|()| count).within(key)
        };
        Ok(Tuning {
            threads: count("threads", self.threads, default.threads, THREADS_MAX)?,
            shard_size: count("shard_size", self.shard_size, default.shard_size, SHARD_SIZE_MAX)?
                .next_multiple_of(SHARD_SIZE_STEP),
            round_size: count("round_size", self.round_size, default.round_size, ROUND_SIZE_MAX)?,
            ended_apps_kept: count(
                "ended_apps_kept",
                self.ended_apps_kept,
                default.ended_apps_kept,
                APPS_MAX,
            )?,
            ended_tasks_kept: count(
                "ended_tasks_kept",
                self.ended_tasks_kept,
                default.ended_tasks_kept,
                ENDED_TASKS_MAX,
            )?,
            apps_per_user: count(
                "apps_per_user",
                self.apps_per_user,
                default.apps_per_user,
                APPS_MAX,
            )?,
        })
    }
}
