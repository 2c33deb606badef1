//! Prints what happens in a history, for whoever must find out why it failed.

use allotter_actors::model::*;

pub fn tell(event: &Event) {
    let task = |task: &Allocation| {
        let Allocation { app, task, node, shape, .. } = task;
        format!("{}/{task} on {} {:?}", app.name(), node.name, shape.demand.resources())
    };
    match event {
        Event::Decision(Decision { at, kind, .. }) => {
            let what = match kind {
                DecisionKind::Placed(placed) => format!("placed {}", task(placed)),
                DecisionKind::Stopping { allocation, cause, eviction, .. } => {
                    format!("stopping {} {cause:?} {eviction:?}", task(allocation))
                }
                DecisionKind::Released { allocation, cause, .. } => {
                    format!("released {} {cause:?}", task(allocation))
                }
                other => format!("{other:?}"),
            };
            println!("{}s {what}", at.as_secs_f64());
        }
        Event::AppAccepted(app) => println!("{:?}", app.request),
        Event::TasksAdded { app, group, .. } => println!("{} gains {:?}", app.name(), group.tasks),
        Event::AppCancelled(app) => println!("{} is cancelled", app.name()),
        Event::NodeChanged { .. } | Event::NodeRemoved(_) | Event::QueueConfigured { .. } => {
            println!("{event:?}");
        }
        _ => {}
    }
}
