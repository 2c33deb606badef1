//! Prints what happens in a history, for whoever must find out why it failed.

use allotter_actors::model::*;

use crate::mirror::Mirror;

fn task(Allocation { app, task, node, shape, devices, .. }: &Allocation) -> String {
    let devices: Vec<_> = devices.iter().map(|device| device.number).collect();
    format!("{}/{task} on {} {:?} {devices:?}", app.name(), node.name, shape.demand.resources())
}

pub fn print_final_state(mirror: &Mirror) {
    for node in mirror.nodes.values() {
        println!("left: {:?} {:?} {:?}", node.node, node.capacity, node.availability);
    }
    for run in mirror.running.values() {
        let affinity = run.task.shape.affinity_terms.as_ref().map(|affinity| &affinity.value);
        let (stopping, loan) = (run.stopping, &run.task.loan);
        println!("left: {} stopping {stopping} lent {loan:?} {affinity:?}", task(&run.task));
    }
}

pub fn print_event(event: &Event) {
    match event {
        Event::Decision(decision) => println!("{}", line(decision)),
        Event::AppAccepted(app) => println!("{:?}", app.request),
        Event::TasksAdded { app, group, .. } => println!("{} gains {:?}", app.name(), group.tasks),
        Event::AppUpdated(app) => println!("{} now has {:?}", app.name(), AppTerms::of(app)),
        Event::AppRerun { app, tasks, .. } => println!("{} runs again after {tasks:?}", app.name()),
        Event::TaskCancelled { app, task } => println!("{}/{task} is cancelled", app.name()),
        Event::TaskRequeued { app, task, .. } => println!("{}/{task} is requeued", app.name()),
        Event::AppCancelled(app) => println!("{} is cancelled", app.name()),
        Event::AppSuspended { app, suspended, .. } => {
            println!("{} is suspended: {suspended}", app.name())
        }
        Event::Dependency { app, position, state, .. } => {
            println!("dependency {position} of {} is {state:?}", app.name())
        }
        Event::AppEnded { app, outcome, .. } => println!("{} ends: {outcome:?}", app.name()),
        Event::NodeChanged { .. } | Event::NodeRemoved(_) | Event::QueueConfigured { .. } => {
            println!("{event:?}");
        }
        _ => {}
    }
}

pub fn line(Decision { at, kind, .. }: &Decision) -> String {
    let what = match kind {
        DecisionKind::Placed(placed) => {
            format!("placed {} {:?}", task(placed), placed.loan)
        }
        DecisionKind::Promoted(promoted) => format!("promoted {}", task(promoted)),
        DecisionKind::Stopping { allocation, cause, eviction, .. } => {
            format!("stopping {} {cause:?} {eviction:?}", task(allocation))
        }
        DecisionKind::Released { allocation, cause, .. } => {
            format!("released {} {cause:?}", task(allocation))
        }
        other => format!("{other:?}"),
    };
    format!("{}s {what}", at.as_secs_f64())
}
