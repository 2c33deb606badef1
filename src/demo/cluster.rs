//! The machines and the kinds of app in `cluster.toml`, which explains its keys.

use std::sync::Arc;

use allotter_actors::model::{Command, Identity};
use serde::Deserialize;

use crate::spec::{AppSpec, Catalog, FieldError, NodeSpec, Span};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    drained: Vec<Arc<str>>,
    #[serde(rename = "node")]
    nodes: Vec<NodeSpec>,
    #[serde(rename = "kind")]
    pub kinds: Vec<Kind>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kind {
    pub app: AppSpec,
    user: String,
    #[serde(default)]
    groups: Vec<String>,
    pub opening: u32,
    pub next: Span,
    pub every: Span,
    pub at_once: u32,
    pub runs: Span,
    pub uses: Parts,
    #[serde(default)]
    pub fails: f64,
}

/// The resources of a request, or of a machine.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parts {
    pub cpu: f64,
    pub memory: f64,
}

impl Cluster {
    pub fn built_in() -> Self {
        toml::from_str(include_str!("cluster.toml")).expect("a test reads it")
    }

    /// The commands that add the nodes.
    pub fn machines(&self, catalog: &Catalog) -> Result<Vec<Command>, FieldError> {
        let added = self.nodes.iter().map(|spec| spec.resolve(catalog).map(Command::AddNodes));
        let drain = |node: &Arc<str>| Ok(Command::DrainNode { node: node.clone(), drained: true });
        added.chain(self.drained.iter().map(drain)).collect()
    }

    /// A visitor's own app has none.
    pub fn kind_of(&self, app: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.app.name == kind_name(app))
    }
}

impl Kind {
    pub fn submission(&self, number: u64, catalog: &Catalog) -> Result<Command, FieldError> {
        let spec = AppSpec { name: format!("{}-{number}", self.app.name), ..self.app.clone() };
        let owner = Identity { user: self.user.clone(), groups: self.groups.clone() };
        Ok(Command::Submit(vec![spec.resolve(catalog, Arc::new(owner))?]))
    }
}

/// An app's name without its number.
pub fn kind_name(app: &str) -> &str {
    app.rsplit_once('-').map_or("", |(kind, _)| kind)
}
