//! The workloads' commands, written as a user would write them.

use allotter_actors::model::{
    AppRequest, Command, Constraints, NodeRequest, PartitionConfig, Per, ResourceId, Resources,
    Rule, Selector, TaskEnd, TaskGroup, TaskRequest,
};
use miette::{Result, bail};

use crate::client::Client;
use crate::spec::{
    Amounts, AppSpec, AtMostSpec, Catalog, DependencySpec, LabelValue, NodeSpec, Several, Span,
    TaskSpec,
};
use crate::wire::{Report, TaskAddition, TaskNumber};

/// Returns when the server has answered.
pub(super) fn send(client: &Client, catalog: &Catalog, command: Command) -> Result<()> {
    let words = RequestWriter(catalog);
    match command {
        Command::AddNodes(all) => drop(client.add_nodes(&each(all, |one| words.node(one)))?),
        Command::Submit(all) => drop(client.submit(&each(all, |one| words.app(one)))?),
        Command::AddTasks(all) => drop(client.add_tasks(&each(all, |one| words.addition(one)))?),
        Command::Report(all) => drop(client.report(&each(all, report))?),
        other => bail!("no workload sends {other:?}"),
    }
    Ok(())
}

fn each<T, S>(entries: Vec<T>, write: impl Fn(T) -> S) -> Vec<S> {
    entries.into_iter().map(write).collect()
}

fn report(TaskEnd { app, task, .. }: TaskEnd) -> Report {
    Report {
        app,
        task: TaskNumber(task.0),
        placement: None,
        outcome: None,
        exit_code: None,
        peak: None,
    }
}

fn unless_default(partition: &str) -> Option<String> {
    (partition != PartitionConfig::DEFAULT_NAME).then(|| partition.into())
}

fn constrained(constraints: &Constraints) -> TaskSpec {
    let mut tasks = TaskSpec::default();
    match (&constraints.require, &constraints.rules[..]) {
        (Some(Selector::In { key, values }), []) => {
            let values = values.iter().cloned().map(LabelValue).collect();
            tasks.require.insert(key.clone(), Several::List(values));
        }
        (None, &[Rule::AtMost { count, per: Per::Node }]) => {
            tasks.at_most = Several::One(AtMostSpec { count, per: None });
        }
        _ => unreachable!("no workload has {constraints:?}"),
    }
    tasks
}

struct RequestWriter<'a>(&'a Catalog);

impl RequestWriter<'_> {
    fn node(&self, node: NodeRequest) -> NodeSpec {
        let resources = self.amounts(&node.capacity);
        let labels = node.labels.into_iter().map(|(key, value)| (key, LabelValue(value))).collect();
        let (name, partition) = (node.name.to_string(), unless_default(&node.partition));
        NodeSpec { name, partition, resources, labels, ..NodeSpec::default() }
    }

    fn app(&self, app: AppRequest) -> AppSpec {
        let after = app.after.iter().map(|dependency| DependencySpec::Table(dependency.into()));
        AppSpec {
            name: app.name.to_string(),
            queue: app.queue.map(|queue| queue.to_string()),
            partition: unless_default(&app.partition),
            open: app.open,
            gang: app.gang,
            after: Several::List(after.collect()),
            time_limit: app.time_limit.map(Span),
            tasks: each(app.groups, |group| self.tasks(group)),
            ..AppSpec::default()
        }
    }

    fn addition(&self, request: TaskRequest) -> TaskAddition {
        TaskAddition { app: request.app, first: None, tasks: self.tasks(request.group) }
    }

    fn tasks(&self, TaskGroup { count, resources, constraints, .. }: TaskGroup) -> TaskSpec {
        let rest = constraints.as_deref().map(constrained).unwrap_or_default();
        TaskSpec { count, resources: self.amounts(&resources), ..rest }
    }

    /// The workloads use nothing else.
    fn amounts(&self, resources: &Resources) -> Amounts {
        let written = |id| (&**self.0.name(id), self.0.kind(id).show_exactly(resources[id]));
        [ResourceId::CPU, ResourceId::MEMORY].into_iter().map(written).collect()
    }
}
