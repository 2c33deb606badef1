//! What users write, and what it is taken to mean.

mod apps;
mod config;
mod constraints;
mod kubernetes;
mod nodes;
mod overcommit;
mod quantities;
mod reloads;
mod why;

use std::sync::Arc;

use allotter::spec::{AppSpec, BaseUnits, Catalog, Document, FieldError, Settings, TaskSpec};
use allotter_actors::model::{AppRequest, Identity};

fn settings(text: &str) -> miette::Result<Settings> {
    Settings::from_table(Document::new("test.toml", text).root()?)
}

fn catalog(text: &str) -> Catalog {
    settings(text).unwrap().catalog
}

/// What a group of tasks, in TOML, is granted.
fn grant(catalog: &Catalog, task: &str) -> Result<BaseUnits, FieldError> {
    let task: TaskSpec = Document::new("task.toml", task).root().unwrap().finish().unwrap();
    Ok(catalog.amounts(&task.resolve(catalog)?.resources))
}

fn amounts(entries: &[(&str, i64)]) -> BaseUnits {
    entries.iter().map(|&(name, amount)| (name.into(), amount)).collect()
}

fn resolve_app(json: serde_json::Value) -> Result<AppRequest, FieldError> {
    let owner = Arc::new(Identity { user: "someone".into(), groups: Vec::new() });
    serde_json::from_value::<AppSpec>(json).unwrap().resolve(&Catalog::default(), owner)
}

#[track_caller]
fn assert_says(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "{text:?} does not say {wanted:?}");
}
