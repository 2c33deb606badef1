//! The machines and the kinds of app in `cluster.toml`, which explains its keys.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use allotter_actors::model::{AvailabilityChange, Command, Identity, Time};
use serde::Deserialize;

use crate::spec::{
    AppReference, AppSpec, Catalog, DependencySpec, DependencyTable, DrainSpec, FieldError,
    NodeSpec, Several, Span,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    failed_checks: BTreeMap<Arc<str>, Arc<str>>,
    #[serde(rename = "drain")]
    drains: Vec<DrainSpec>,
    #[serde(rename = "node")]
    nodes: Vec<NodeSpec>,
    #[serde(rename = "kind")]
    pub kinds: Vec<Kind>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kind {
    app: AppSpec,
    #[serde(default, rename = "stage")]
    stages: Vec<AppSpec>,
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
    pub broken_task: Option<u32>,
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

    /// The commands that add the nodes, and take some out of service.
    pub fn machines(&self, catalog: &Catalog, now: Time) -> Result<Vec<Command>, FieldError> {
        let added = self.nodes.iter().map(|spec| spec.resolve(catalog).map(Command::AddNodes));
        let drains = self.drains.iter().map(|spec| {
            let nodes = spec.nodes.iter().map(|name| name.as_str().into()).collect();
            Ok(Command::ChangeAvailability { nodes, change: spec.resolve(now)? })
        });
        let checks = self.failed_checks.iter().map(|(node, output)| {
            let change = AvailabilityChange::Health(Some(output.clone()));
            Ok(Command::ChangeAvailability { nodes: vec![node.clone()], change })
        });
        added.chain(drains).chain(checks).collect()
    }

    /// A visitor's own app has none.
    pub fn kind_of(&self, app: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.apps().any(|own| own.name == kind_name(app)))
    }
}

impl Kind {
    /// Its app, and the later stages if it is a pipeline.
    pub fn apps(&self) -> impl Iterator<Item = &AppSpec> {
        once(&self.app).chain(&self.stages)
    }

    /// The apps of one submission share their number, so each depends on its own pipeline's.
    pub fn submission(&self, number: u64, catalog: &Catalog) -> Result<Command, FieldError> {
        let numbered = |name: &str| format!("{name}-{number}");
        let owner = Arc::new(Identity { user: self.user.clone(), groups: self.groups.clone() });
        let request = |app: &AppSpec| {
            let mut after = app.after.items().to_vec();
            for dependency in &mut after {
                let (DependencySpec::App(other)
                | DependencySpec::Table(DependencyTable { app: other, .. })) = dependency;
                *other = AppReference(numbered(&other.0));
            }
            let spec =
                AppSpec { name: numbered(&app.name), after: Several::List(after), ..app.clone() };
            spec.resolve(catalog, owner.clone())
        };
        self.apps().map(request).collect::<Result<_, _>>().map(Command::Submit)
    }
}

/// An app's name without its number.
pub fn kind_name(app: &str) -> &str {
    app.rsplit_once('-').map_or("", |(kind, _)| kind)
}
