//! The configuration file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allotter_actors::model::{Calendar, Config, QueuePath, ResourceId};
use serde::Deserialize;

use super::differences::keys;
use super::kubernetes::{KubernetesSettings, KubernetesSpec};
use super::limits::ResourceSpec;
use super::partitions::{self, GivenKeys, PartitionSpec};
use super::queues::QueueSpec;
use super::server::{ServerSettings, ServerSpec, TlsFiles};
use super::tuning::SchedulerSpec;
use super::{Amounts, Catalog, Document, FieldError, Kind, Span, Table, Within};

/// A checked configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub server: ServerSettings,
    pub catalog: Catalog,
    pub scheduler: Config,
    pub kubernetes: KubernetesSettings,
    /// See [`Settings::for_pods`].
    pub(super) schedules_pods: bool,
    /// The queues whose bounds on apps were taken out, since pods are not held to them.
    pub(super) bounds_ignored_in: Vec<QueuePath>,
    pub(super) given_keys: GivenKeys,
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
        if let Some(peers) = &mut self.kubernetes.peers {
            peers.token_file = whole(beside(peers.token_file.clone()));
        }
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
                ("server.history", settings.server.history.to_string()),
                ("server.history_retention", Span(settings.server.history_retention).to_string()),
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
        let (device_kinds, calendar) = (catalog.device_kinds(), Calendar::default());
        let scheduler = Config { tuning, device_kinds, calendar, partitions };
        let given_keys = GivenKeys::of(&self.partition);
        Ok(Settings {
            server,
            catalog,
            scheduler,
            kubernetes,
            schedules_pods: false,
            bounds_ignored_in: Vec::new(),
            given_keys,
        })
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
