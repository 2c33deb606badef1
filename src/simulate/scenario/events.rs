//! An `[[event]]`: something done to a node or an app in the middle of a run.

use allotter_actors::model::Command;
use serde::Deserialize;

use crate::simulate::plan::{Action, Step};
use crate::spec::{Amounts, Catalog, FieldError, Span, Within};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventSpec {
    at: Span,
    cancel: Option<String>,
    remove_node: Option<String>,
    drain_node: Option<String>,
    resize_node: Option<Resize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the node's name and its new resources")]
struct Resize {
    name: String,
    resources: Amounts,
}

impl EventSpec {
    pub fn step(&self, path: &str, catalog: &Catalog) -> Result<Step, FieldError> {
        let change = |key: &str, command| Action::Change {
            command: Box::new(command),
            path: format!("{path}.{key}"),
        };
        let resize = self.resize_node.as_ref().map(|resize| resize.command(catalog)).transpose()?;
        let drain = |node: &str| Command::DrainNode { node: node.into(), drained: true };
        let actions = [
            self.cancel.as_deref().map(|app| Action::Cancel(app.into())),
            self.remove_node
                .as_deref()
                .map(|node| change("remove_node", Command::RemoveNode(node.into()))),
            self.drain_node.as_deref().map(|node| change("drain_node", drain(node))),
            resize.map(|command| change("resize_node", command)),
        ];
        let mut actions = actions.into_iter().flatten();
        match (actions.next(), actions.next()) {
            (Some(action), None) => Ok(Step { at: self.at.instant(), action }),
            _ => Err(FieldError::new("an event does exactly one thing")
                .with_help("give one of `cancel`, `remove_node`, `drain_node` and `resize_node`")),
        }
    }
}

impl Resize {
    fn command(&self, catalog: &Catalog) -> Result<Command, FieldError> {
        let capacity = catalog.capacity(&self.resources).within("resize_node.resources")?;
        Ok(Command::ResizeNode { node: self.name.as_str().into(), capacity })
    }
}
