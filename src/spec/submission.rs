//! A file of nodes and apps for `allotter submit`.

use std::path::Path;

use serde::Deserialize;

use super::{AppSpec, Document, FieldError, NodeSpec};

#[derive(Debug)]
pub struct Submission {
    pub nodes: Vec<NodeSpec>,
    pub apps: Vec<AppSpec>,
    document: Document,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    #[serde(deserialize_with = "super::keyed::each")]
    node: Vec<NodeSpec>,
    #[serde(deserialize_with = "super::keyed::each")]
    app: Vec<AppSpec>,
}

impl Submission {
    /// Checks the file's shape. Only the server knows what its names and amounts mean.
    pub fn load(path: &Path) -> miette::Result<Self> {
        let document = Document::read(path)?;
        let Tables { node: nodes, app: apps } = document.root()?.finish()?;
        if nodes.is_empty() && apps.is_empty() {
            let error = FieldError::new("there is nothing to submit");
            return Err(document.blame(&error.with_help("add an [[app]] or a [[node]] table")));
        }
        Ok(Self { nodes, apps, document })
    }

    /// Shows a refusal at its line. The path starts with the list: `app[0].tasks[1].profile`.
    pub fn blame(&self, error: &FieldError) -> miette::Report {
        self.document.blame(error)
    }
}
