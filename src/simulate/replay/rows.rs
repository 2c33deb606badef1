//! The rows of a history as the scheduler's own types, under one configuration's names.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppOutcome, AppRequest, Availability, Cause, Identity, Incident, Launch, MaintenanceWindow,
    NodeRequest, QueuePath, ResourceId, Resources, RetryPolicy, TaskGroup, Time, UNLIMITED,
};

use crate::spec::wording::{self, quoted};
use crate::spec::{Catalog, FieldError};
use crate::store::json::{read_constraints, read_delay};
use crate::wire::workload::{AppRow, NodeRow, PolicyRow, RunRow, TaskGroupRow};

pub fn time(nanos: u64) -> Time {
    Time::ZERO + Duration::from_nanos(nanos)
}

/// A resource that the configuration lacks is left out, since no task can then ask for it.
pub fn node(name: &Arc<str>, row: &NodeRow, catalog: &Catalog) -> Result<NodeRequest, FieldError> {
    let mut capacity = Resources::ZERO.with(ResourceId::SLOTS, UNLIMITED);
    for (resource, &amount) in &row.capacity {
        if let Ok(id) = catalog.id(resource) {
            capacity[id] = amount;
        }
    }
    Ok(NodeRequest {
        name: name.clone(),
        partition: partition(&row.partition, catalog)?,
        capacity,
        labels: row.labels.clone(),
        runs_commands: row.runs_commands,
        overcommit: row.overcommit,
    })
}

pub fn availability(row: &NodeRow) -> Arc<Availability> {
    let window = |&[from, until]: &[u64; 2]| MaintenanceWindow {
        from: time(from),
        until: time(until),
        reason: Arc::default(),
    };
    Arc::new(Availability {
        drain: row.drained.then(Arc::default),
        failed_check: None,
        windows: row.maintenance.iter().map(window).collect(),
    })
}

/// The app as it was submitted, without its dependencies and the tasks that were added later.
pub fn request(name: Arc<str>, row: &AppRow, catalog: &Catalog) -> Result<AppRequest, FieldError> {
    let requested = row.task_groups.iter().filter(|row| row.added_at.is_none());
    Ok(AppRequest {
        name,
        title: None,
        submission_key: None,
        partition: partition(&row.partition, catalog)?,
        queue: row.asked_queue.as_deref().map(QueuePath::new),
        owner: Arc::new(Identity { user: row.user.clone(), groups: row.groups.clone() }),
        priority: row.priority,
        open: row.open,
        gang: row.gang,
        exclusive: row.exclusive,
        never_preempts: row.never_preempts,
        time_limit: row.time_limit.map(Duration::from_nanos),
        has_default_time_limit: false,
        delay: row.delay.as_deref().map(read_delay).transpose().map_err(unreadable)?,
        stop_grace: None,
        warn: None,
        tags: row.tags.clone(),
        annotations: None,
        after: Vec::new(),
        suspended: false,
        start_after: row.start_after.map(time),
        max_running: row.policy.and_then(|policy| policy.max_running),
        retry: row.policy.map(retry_policy).unwrap_or_default(),
        groups: requested.map(|row| group(row, catalog)).collect::<Result<_, _>>()?,
    })
}

pub fn retry_policy(row: PolicyRow) -> RetryPolicy {
    let PolicyRow { retries, retry_delay, rerun, crash_limit, .. } = row;
    RetryPolicy { retries, delay: Duration::from_nanos(retry_delay), rerun, crash_limit }
}

/// A run that its node could not start counts against no crash limit, which any such incident says.
pub fn incident(run: &RunRow) -> Option<Incident> {
    run.never_started.then_some(Incident::NodeFault)
}

pub fn group(row: &TaskGroupRow, catalog: &Catalog) -> Result<TaskGroup, FieldError> {
    let amount = |(name, &amount): (&Arc<str>, &i64)| {
        let id = catalog.id(name).map_err(|_| lacks("resource", name, "[resources]"))?;
        Ok((id, amount))
    };
    let constraints = row.constraints.as_deref().map(read_constraints).transpose();
    Ok(TaskGroup {
        count: row.count,
        resources: row.resources.iter().map(amount).collect::<Result<_, FieldError>>()?,
        launch: row.has_command.then(any_command),
        min: row.min,
        preemptible: row.preemptible,
        opportunistic: row.opportunistic,
        constraints: constraints.map_err(unreadable)?.map(Arc::new),
    })
}

/// The history keeps no commands. Having one only decides which nodes may take a task.
fn any_command() -> Arc<Launch> {
    Arc::new(Launch { command: vec!["true".into()], ..Launch::default() })
}

fn partition(name: &str, catalog: &Catalog) -> Result<Arc<str>, FieldError> {
    catalog.partition(Some(name)).map_err(|_| lacks("partition", name, "a [[partition]]"))
}

fn lacks(what: &str, name: &str, table: &str) -> FieldError {
    FieldError::new(format!(
        "the history has the {what} {}, and the configuration lacks it",
        quoted(name)
    ))
    .with_help(format!("declare it under {table}"))
}

fn unreadable(error: serde_json::Error) -> FieldError {
    FieldError::new(format!("the history has a rule that cannot be read: {error}"))
        .with_help("use a client of the server's version")
}

/// `None` while it runs. A run whose end the server did not see counts as cancelled.
pub fn cause(run: &RunRow) -> Option<Cause> {
    let known = [
        Cause::Finished,
        Cause::Failed,
        Cause::Evicted,
        Cause::TimeLimit,
        Cause::NodeLost,
        Cause::Requeued,
    ];
    let name = run.cause.as_deref()?;
    Some(known.into_iter().find(|&cause| wording::cause(cause) == name).unwrap_or(Cause::Cancelled))
}

/// An app whose end the server did not see counts as cancelled.
pub fn outcome(app: &AppRow) -> Option<AppOutcome> {
    Some(match app.outcome.as_deref()? {
        "finished" => AppOutcome::Finished,
        "failed" => AppOutcome::Failed,
        _ => AppOutcome::Cancelled,
    })
}

pub fn cancelled_at(app: &AppRow) -> Option<u64> {
    app.cancelled_at.or(app.ended_at.filter(|_| outcome(app) == Some(AppOutcome::Cancelled)))
}

/// Each group with the number of its first task.
pub fn numbered_groups(app: &AppRow) -> impl Iterator<Item = (u32, &TaskGroupRow)> {
    app.task_groups.iter().scan(0_u32, |next, group| {
        Some((std::mem::replace(next, next.saturating_add(group.count)), group))
    })
}
