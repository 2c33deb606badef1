//! What users and operators did in the range, as the steps of a plan.

use std::collections::HashSet;
use std::ops::Range;

use allotter_actors::model::{AvailabilityChange, Command, TaskId};

use super::{Resolved, rows};
use crate::simulate::plan::{Action, Step};
use crate::wire::workload::SuspensionRow;

pub fn during(range: Range<u64>, resolved: &Resolved) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut add = |at: Option<u64>, action| {
        steps.extend(
            at.filter(|at| range.contains(at)).map(|at| Step { at: rows::time(at), action }),
        );
    };
    let mut present = HashSet::new();
    for (row, change) in resolved.workload.nodes.iter().zip(&resolved.nodes) {
        let (node, mut execute) =
            (row.name.clone(), |it| add(Some(row.at), Action::Execute(Box::new(it))));
        let Some((request, availability)) = change else {
            if present.remove(&node) {
                execute(Command::RemoveNode(node));
            }
            continue;
        };
        execute(if present.insert(node.clone()) {
            Command::AddNodes(vec![request.clone()])
        } else {
            Command::ResizeNode { node: node.clone(), capacity: request.capacity }
        });
        let change = AvailabilityChange::Replace(availability.clone());
        execute(Command::ChangeAvailability { nodes: vec![node], change });
    }
    for (row, resolved_app) in resolved.workload.apps.iter().zip(&resolved.apps) {
        let name = || resolved_app.arrival.name.clone();
        add(Some(row.submitted_at), Action::Submit(resolved_app.arrival.clone()));
        for (row, (first, group)) in row.task_groups.iter().zip(&resolved_app.groups) {
            if row.added_at.is_some() {
                add(
                    row.added_at,
                    Action::AddTasks(name(), TaskId(*first), Box::new(group.clone())),
                );
            }
        }
        for &SuspensionRow { at, suspended } in &row.suspensions {
            add(Some(at), Action::Suspend { app: name(), suspended });
        }
        add(row.closed_at, Action::Close(name()));
        // An app that had started is cancelled when it has run as long again.
        add(rows::cancelled_at(row).filter(|_| row.runs.is_empty()), Action::Cancel(name()));
    }
    for &at in &resolved.workload.restarts {
        add(Some(at), Action::Restart);
    }
    steps.sort_by_key(|step| step.at);
    steps
}
