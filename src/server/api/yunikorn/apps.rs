//! A queue's apps, and tasks as allocations and requests.

use std::collections::HashMap;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path};
use allotter_actors::model::{App, Cause, Resources};
use serde::Serialize;
use serde_json::{Value, json};

use super::units::{Units, nanoseconds};
use super::{Answer, Api, Lazy, Refusal, answer, queues_of, tally, written};
use crate::server::view::{AppSummary, Progress, RunningTask, TaskSummary};
use crate::spec::names;

/// Waiting tasks that one reply lists, oldest app first. The rest show only in `pendingResource`.
const REQUESTS_MAX: usize = 100_000;

#[derive(Serialize)]
struct Application<A, R> {
    #[serde(flatten)]
    head: Value,
    allocations: A,
    requests: R,
}

/// Lists the apps of the queue itself that have not ended.
pub async fn list(api: Data<Api>, path: Path<(String, String)>) -> Answer {
    answer(api, move |api, catalog| {
        let (partition, queue) = &*path;
        let queue = names::queue_path(queue)
            .map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.message))?;
        if !queues_of(api, partition)?.iter().any(|known| known.config.path == queue) {
            return Err(Refusal::not_found("Queue"));
        }
        let wanted = |app: &App| app.queue == queue && *app.request.partition == **partition;
        let mut apps = Vec::new();
        api.view.each_app(|entry| {
            if entry.summary().ended_at.is_none() && wanted(&entry.summary().app) {
                apps.push((entry.summary().clone(), entry.pending(), Vec::new(), Vec::new()));
            }
        });
        let mut runs = HashMap::<_, Vec<_>>::new();
        for (_, hosted) in api.view.nodes_with_runs(partition, wanted) {
            hosted
                .into_iter()
                .for_each(|RunningTask { app, task }| runs.entry(app.id).or_default().push(task));
        }
        let mut remaining = REQUESTS_MAX;
        for (summary, _, running, waiting) in &mut apps {
            *running = runs.remove(&summary.app.id).unwrap_or_default();
            running.sort_unstable_by_key(|task| task.id);
            let limit = remaining.min(summary.waiting() as usize);
            if limit > 0 {
                *waiting = api.view.waiting_tasks(summary.app.id, limit);
                remaining -= waiting.len();
            }
        }
        let units = &Units::new(catalog);
        written(&Lazy(|| {
            apps.iter().map(|(summary, pending, running, waiting)| Application {
                head: head(summary, pending, units),
                allocations: tasks(&summary.app, running, units),
                requests: tasks(&summary.app, waiting, units),
            })
        }))
    })
    .await
}

fn head(summary: &AppSummary, pending: &Resources, units: &Units) -> Value {
    let app = &summary.app;
    let entered = |state, at| json!({"applicationState": state, "time": nanoseconds(at)});
    let mut log = vec![entered("Accepted", app.submitted_at)];
    log.extend(summary.status.started_at().map(|at| entered("Running", at)));
    json!({
        "applicationID": app.name(),
        "partition": app.request.partition,
        "queueName": app.queue.as_str(),
        "user": app.request.owner.user,
        "applicationState": tally::state(summary),
        "submissionTime": nanoseconds(app.submitted_at),
        "stateLog": log,
        "usedResource": units.taken(&summary.used),
        "pendingResource": units.taken(pending),
    })
}

fn tasks(app: &App, tasks: &[TaskSummary], units: &Units) -> impl Serialize {
    Lazy(move || tasks.iter().map(move |each| task(app, each, units)))
}

/// An allocation if it holds resources, and a request if it waits.
pub fn task(app: &App, task: &TaskSummary, units: &Units) -> Value {
    let mut record = json!({
        "allocationKey": format!("{}-{}", app.name(), task.id),
        "applicationId": app.name(),
        "priority": app.request.priority.to_string(),
        "resource": units.taken(task.shape.demand.resources()),
    });
    match &task.progress {
        Progress::Waiting { since } => record["requestTime"] = nanoseconds(*since).into(),
        Progress::Placed { node, since, stopping, .. } => {
            record["nodeId"] = node.name.as_ref().into();
            record["allocationTime"] = nanoseconds(*since).into();
            record["preempted"] = (*stopping == Some(Cause::Evicted)).into();
            // When a task began to wait for a later run is not kept.
            if task.starts == 1 {
                let asked = nanoseconds(task.arrived_at);
                record["requestTime"] = asked.into();
                record["allocationDelay"] = nanoseconds(*since).saturating_sub(asked).into();
            }
        }
        Progress::Ended { .. } | Progress::Dropped => {}
    }
    record
}
