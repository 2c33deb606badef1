//! Turns a server's history into plans: one that repeats what happened, and one for each configuration
//! that takes over at the start of the range.

mod behaviour;
mod facts;
mod requeues;
mod rows;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use allotter_actors::model::{
    AppRequest, Availability, Calendar, Dependency, NodeRequest, ResourceSet, TaskGroup, Time,
};

use self::behaviour::Records;
use super::plan::{Arrival, Past, Plan, Script};
use crate::spec::{FieldError, Settings};
use crate::wire::workload::{DependencyRow, NodeChangeRow, Workload};

pub fn range(workload: &Workload) -> Range<Time> {
    rows::time(workload.from)..rows::time(workload.to)
}

/// A plan in which the scheduler decides nothing, since all that happened in the range is given.
/// The settings only name the resources and partitions.
pub fn actual(workload: &Workload, settings: Settings) -> Result<Plan, FieldError> {
    plan(workload, settings, workload.to)
}

/// A plan in which a server restarts with these settings at the start of the range.
pub fn under(workload: &Workload, settings: Settings) -> Result<Plan, FieldError> {
    plan(workload, settings, workload.from)
}

fn plan(workload: &Workload, settings: Settings, takeover: u64) -> Result<Plan, FieldError> {
    let workload = &*requeues::marked(workload);
    let resolved = Resolved::new(workload, &settings)?;
    let past = Past {
        facts: facts::before(takeover, &resolved),
        until: rows::time(takeover),
        range: range(workload),
    };
    Ok(Plan {
        steps: steps::during(takeover..workload.to, &resolved),
        past: Some(past),
        settings,
        // The clock is the server's, so budgets renew on the real dates.
        calendar: Calendar::default(),
        nodes: Vec::new(),
        expectations: Vec::new(),
        notices: Vec::new(),
    })
}

/// A workload's nodes and apps as the scheduler takes them, each at the position of its row.
struct Resolved<'a> {
    workload: &'a Workload,
    device_kinds: ResourceSet,
    /// `None` for a removal.
    nodes: Vec<Option<(NodeRequest, Arc<Availability>)>>,
    apps: Vec<ResolvedApp>,
}

struct ResolvedApp {
    request: AppRequest,
    arrival: Arrival,
    /// All its groups, each with the number of its first task.
    groups: Vec<(u32, TaskGroup)>,
}

impl<'a> Resolved<'a> {
    fn new(
        workload: &'a Workload,
        Settings { catalog, .. }: &Settings,
    ) -> Result<Self, FieldError> {
        let node = |NodeChangeRow { name, node, .. }: &NodeChangeRow| {
            node.as_ref()
                .map(|row| Ok((rows::node(name, row, catalog)?, rows::availability(row))))
                .transpose()
        };
        let nodes = workload.nodes.iter().map(node).collect::<Result<_, FieldError>>()?;
        let (records, mut apps) = (Records::new(workload), Vec::new());
        let names: Vec<_> = distinct_names(workload).collect();
        let dependency = |&DependencyRow { app, on }: &DependencyRow| {
            let unknown =
                || FieldError::new("the history has a dependency on an app that it lacks");
            Ok(Dependency { app: names.get(app).ok_or_else(unknown)?.clone(), on: on.into() })
        };
        for (row, name) in workload.apps.iter().zip(names.iter().cloned()) {
            let after = row.after.iter().map(dependency).collect::<Result<_, FieldError>>()?;
            let request = AppRequest { after, ..rows::request(name.clone(), row, catalog)? };
            let script = Script::recorded(request.clone(), records.behaviour(row));
            let groups = rows::numbered_groups(row)
                .map(|(first, group)| Ok((first, rows::group(group, catalog)?)))
                .collect::<Result<_, FieldError>>()?;
            apps.push(ResolvedApp { request, arrival: Arrival { name, script }, groups });
        }
        Ok(Self { workload, device_kinds: catalog.device_kinds(), nodes, apps })
    }
}

impl ResolvedApp {
    /// The position of the task's group.
    fn group_of(&self, task: u32) -> Option<usize> {
        let position = self.groups.partition_point(|&(first, _)| first <= task).checked_sub(1)?;
        let (first, group) = &self.groups[position];
        (task - first < group.count).then_some(position)
    }
}

/// A name that comes again gets `#` and the app's position, which no real name has.
fn distinct_names(workload: &Workload) -> impl Iterator<Item = Arc<str>> {
    let mut seen = HashSet::new();
    workload.apps.iter().enumerate().map(move |(position, app)| match seen.insert(&app.name) {
        true => app.name.as_str().into(),
        false => format!("{}#{position}", app.name).into(),
    })
}
