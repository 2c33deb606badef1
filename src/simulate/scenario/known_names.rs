//! The apps and nodes that a scenario names. Checking against it finds a wrong name before the run,
//! even in an event that the run would not reach.

use std::sync::Arc;

use glob::Pattern;

use crate::simulate::expect::Names;
use crate::simulate::plan::{Action, NodeChange, Step};
use crate::spec::wording::quoted;
use crate::spec::{FieldError, Within};

#[derive(Default)]
pub struct KnownNames {
    apps: Names,
    nodes: Names,
}

impl KnownNames {
    /// Checks that each step's app or node is there at its time. Steps come with their table's path.
    pub fn follow(steps: &[(Step, &str)]) -> Result<Self, FieldError> {
        let mut all = Self::default();
        steps.iter().for_each(|(step, _)| _ = all.enter(&step.action));
        let mut present = Self::default();
        for (step, table) in steps {
            match &step.action {
                Action::Cancel(app) => require("app", app, &present.apps, &all.apps)
                    .within(format_args!("{table}.cancel"))?,
                Action::Suspend { app, suspended } => {
                    let key = if *suspended { "suspend" } else { "resume" };
                    require("app", app, &present.apps, &all.apps)
                        .within(format_args!("{table}.{key}"))?
                }
                Action::Use(app, _) => require("app", app, &present.apps, &all.apps)
                    .within(format_args!("{table}.uses.app"))?,
                Action::CancelTask(app, _) => require("app", app, &present.apps, &all.apps)
                    .within(format_args!("{table}.cancel_task.app"))?,
                Action::Requeue(requeue) => require("app", &requeue.app, &present.apps, &all.apps)
                    .within(format_args!("{table}.requeue.app"))?,
                Action::Update(app, _) => require("app", app, &present.apps, &all.apps)
                    .within(format_args!("{table}.update.app"))?,
                Action::Change { change, path } => present.change(change, &all).within(path)?,
                _ => {}
            }
            if let Some(node) = present.enter(&step.action) {
                return Err(FieldError::new(format!("there is already a node called `{node}`"))
                    .with_help("rename one; a node with `count` makes NAME1, NAME2 and so on")
                    .within(format_args!("{table}.name")));
            }
        }
        Ok(all)
    }

    /// The apps that a name or a glob stands for: at least one.
    pub fn apps(&self, pattern: &str) -> Result<Names, FieldError> {
        if let Some(app) = self.apps.get(pattern) {
            return Ok([app.clone()].into());
        }
        let glob = Pattern::new(pattern)
            .map_err(|error| FieldError::new(format!("{}: {}", quoted(pattern), error.msg)))?;
        let matches: Names = self.apps.iter().filter(|app| glob.matches(app)).cloned().collect();
        if matches.is_empty() { Err(unknown("app", pattern, &self.apps)) } else { Ok(matches) }
    }

    pub fn node(&self, name: &str) -> Result<Arc<str>, FieldError> {
        self.nodes.get(name).cloned().ok_or_else(|| unknown("node", name, &self.nodes))
    }

    /// Adds what the action brings, and returns a node that was there already.
    fn enter(&mut self, action: &Action) -> Option<Arc<str>> {
        match action {
            Action::Submit(app) | Action::Offer(app) => _ = self.apps.insert(app.name.clone()),
            Action::Change { change, .. } => {
                if let NodeChange::Join(spec) = &**change {
                    return spec.names().filter_map(|name| self.nodes.replace(name.into())).min();
                }
            }
            _ => {}
        }
        None
    }

    fn change(&mut self, change: &NodeChange, all: &Self) -> Result<(), FieldError> {
        if let NodeChange::Availability(nodes, _) = change {
            return nodes
                .iter()
                .try_for_each(|node| require("node", node, &self.nodes, &all.nodes));
        }
        let (NodeChange::Remove(node) | NodeChange::Drain(node) | NodeChange::Resize(node, _)) =
            change
        else {
            return Ok(());
        };
        require("node", node, &self.nodes, &all.nodes)?;
        if matches!(change, NodeChange::Remove(_)) {
            self.nodes.remove(node);
        }
        Ok(())
    }
}

fn require(what: &str, name: &str, present: &Names, all: &Names) -> Result<(), FieldError> {
    match (present.contains(name), all.contains(name)) {
        (true, _) => Ok(()),
        (false, true) => {
            Err(FieldError::new(format!("the {what} {} is not there at that time", quoted(name)))
                .with_help(
                    "check both `at` keys; within an instant, things happen in the file's order",
                ))
        }
        (false, false) => Err(unknown(what, name, all)),
    }
}

fn unknown(what: &str, name: &str, known: &Names) -> FieldError {
    FieldError::unknown(what, name, known.iter().map(|name| &**name))
}
