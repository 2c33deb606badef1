//! An `[[event]]`: something done to a node, an app, the configuration or the server in the middle of a run.

use std::sync::Arc;

use allotter_actors::model::{AvailabilityChange, MaintenanceWindow, Requeue, TaskId};
use serde::Deserialize;

use super::uses;
use crate::simulate::plan::{Action, NodeChange, Step};
use crate::spec::{Amounts, FieldError, Span, UpdateSpec, Within};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventSpec {
    at: Span,
    cancel: Option<String>,
    suspend: Option<String>,
    resume: Option<String>,
    remove_node: Option<String>,
    drain_node: Option<String>,
    maintenance: Option<Maintenance>,
    call_off_maintenance: Option<Vec<Arc<str>>>,
    resize_node: Option<Resize>,
    uses: Option<NewUse>,
    cancel_task: Option<OneTask>,
    requeue: Option<Requeued>,
    update: Option<Update>,
    reload: Option<String>,
    #[serde(default)]
    restart: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the node's name and its new resources")]
struct Resize {
    name: String,
    resources: Amounts,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with the app and the resources that each task uses"
)]
struct NewUse {
    app: String,
    resources: Amounts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the app and the task's number")]
struct OneTask {
    app: String,
    task: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the app, and perhaps `tasks` and `suspend`")]
struct Requeued {
    app: Arc<str>,
    tasks: Option<Vec<u32>>,
    #[serde(default)]
    suspend: bool,
}

impl Requeued {
    fn action(&self) -> Action {
        let tasks = self.tasks.as_ref().map(|tasks| tasks.iter().copied().map(TaskId).collect());
        let requeue = Requeue { app: self.app.clone(), tasks, up_to: None, suspend: self.suspend };
        Action::Requeue(Box::new(requeue))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the app and its new terms")]
struct Update {
    app: String,
    priority: Option<i32>,
    queue: Option<String>,
    time_limit: Option<Span>,
}

impl Update {
    fn action(&self) -> Result<Action, FieldError> {
        let Self { priority, time_limit, .. } = *self;
        let spec = UpdateSpec { priority, queue: self.queue.clone(), time_limit };
        Ok(Action::Update(self.app.as_str().into(), spec.resolve_some().within("update")?))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `nodes`, `from` and `until`")]
struct Maintenance {
    nodes: Vec<Arc<str>>,
    from: Span,
    until: Span,
}

impl Maintenance {
    fn change(&self) -> Result<NodeChange, FieldError> {
        if self.nodes.is_empty() {
            return Err(FieldError::new("name at least one node").within("nodes"));
        }
        let (from, until) = (self.from.instant(), self.until.instant());
        if until <= from {
            let error = FieldError::new("it must be later than `from`");
            return Err(error.with_help("both count from the start of the run").within("until"));
        }
        let window = MaintenanceWindow { from, until, reason: Arc::default() };
        Ok(NodeChange::Availability(self.nodes.clone(), AvailabilityChange::PlanWindow(window)))
    }
}

impl NewUse {
    fn action(&self) -> Result<Action, FieldError> {
        let uses = uses::read(&self.resources).within("uses.resources")?;
        Ok(Action::Use(self.app.as_str().into(), uses))
    }
}

impl EventSpec {
    pub fn step(&self, path: &str) -> Result<Step, FieldError> {
        let change = |key: &str, change| Action::Change {
            change: Box::new(change),
            path: format!("{path}.{key}"),
        };
        let resize = |Resize { name, resources }: &Resize| {
            change("resize_node", NodeChange::Resize(name.as_str().into(), resources.clone()))
        };
        let remove = |node: &str| change("remove_node", NodeChange::Remove(node.into()));
        let drain = |node: &str| change("drain_node", NodeChange::Drain(node.into()));
        let window =
            self.maintenance.as_ref().map(Maintenance::change).transpose().within("maintenance")?;
        let call_off = |nodes| {
            change(
                "call_off_maintenance",
                NodeChange::Availability(nodes, AvailabilityChange::CallOff(None)),
            )
        };
        let actions = [
            self.cancel.as_deref().map(|app| Action::Cancel(app.into())),
            self.suspend.as_deref().map(|app| Action::Suspend { app: app.into(), suspended: true }),
            self.resume.as_deref().map(|app| Action::Suspend { app: app.into(), suspended: false }),
            self.remove_node.as_deref().map(remove),
            self.drain_node.as_deref().map(drain),
            window.map(|window| change("maintenance", window)),
            self.call_off_maintenance.clone().map(call_off),
            self.resize_node.as_ref().map(resize),
            self.uses.as_ref().map(NewUse::action).transpose()?,
            self.cancel_task.as_ref().map(|OneTask { app, task }| {
                Action::CancelTask(app.as_str().into(), TaskId(*task))
            }),
            self.requeue.as_ref().map(Requeued::action),
            self.update.as_ref().map(Update::action).transpose()?,
            self.reload.clone().map(Action::Reload),
            self.restart.then_some(Action::Restart),
        ];
        let mut actions = actions.into_iter().flatten();
        match (actions.next(), actions.next()) {
            (Some(action), None) => Ok(Step { at: self.at.instant(), action }),
            _ => Err(FieldError::new("an event does exactly one thing").with_help(
                "give one of `cancel`, `suspend`, `resume`, `remove_node`, `drain_node`, `maintenance`, `call_off_maintenance`, `resize_node`, `uses`, `cancel_task`, `requeue`, `update`, `reload` and `restart = true`",
            )),
        }
    }
}
