//! Single tasks: adding them to open apps, listing them, and reporting their ends.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{
    self, App, Command, Fault, Refusal, Seq, TaskEnd, TaskId, TaskOutcome, TaskRequest, Time,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::input::{Batch, Paging, Query, groups, one_of, resolve_each, values_of};
use super::problem::in_entry;
use super::{Api, Caller, Problem, Reply, Session, long_answer};
use crate::server::view::{Progress, TaskSummary};
use crate::spec::{Catalog, FieldError, Within, wording};
use crate::wire::{
    AddedTasks, List, Outcome, Report, Reported, TaskAddition, TaskNumber, TaskRecord, TaskState,
    Units,
};

/// Add tasks to open apps
///
/// All are taken or none.
#[utoipa::path(post, path = "/v1/tasks", tag = "tasks", request_body = Vec<TaskAddition>,
    responses((status = 200, description = "The tasks' numbers, and what was granted.", body = List<AddedTasks>)))]
pub async fn add_tasks(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Batch(additions): Batch<TaskAddition>,
) -> Reply<List<AddedTasks>> {
    groups::check_group_specs(additions.iter().map(|addition| &addition.tasks))?;
    let api = api.session().await;
    let check = |(entry, addition)| app_to_add_to(&api, &caller, entry, addition);
    let apps = additions.iter().enumerate().map(check).collect::<Result<_, _>>()?;
    let requests = resolve_each(additions, |TaskAddition { app, first, tasks }| {
        let first = first.map(|TaskNumber(number)| TaskId(number));
        Ok(TaskRequest { app, first, group: tasks.resolve(&api.catalog)? })
    })?;
    groups::check_groups(requests.iter().map(|request| &request.group))?;
    let granted = |TaskRequest { app, group, .. }: &TaskRequest| {
        (app.clone(), group.count, Units::of_tasks(&group.resources, &api.catalog))
    };
    let grants: Vec<_> = requests.iter().map(granted).collect();
    let receipt =
        api.scheduler.execute(Command::ForApps(apps, Command::AddTasks(requests).into())).await;
    let receipt = receipt.map_err(|refusal| refused(&refusal, &api.catalog))?;
    let added =
        grants.into_iter().zip(receipt.first_tasks).map(|((app, count, resources), first)| {
            AddedTasks { app, first: TaskNumber(first.0), count, resources, repeated: false }
        });
    let mut list = List::new(added, None);
    receipt.repeated.iter().for_each(|&entry| list.items[entry].repeated = true);
    Ok(Json(list))
}

/// Report the ends of tasks
///
/// All are taken or none. A report of a task that holds no resources is ignored, so reports may be
/// late or repeated. Tasks with a command are refused: their node reports them.
#[utoipa::path(post, path = "/v1/reports", tag = "tasks", request_body = Vec<Report>,
    responses((status = 200, description = "Their capacity is free.", body = Reported)))]
pub async fn report(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Batch(reports): Batch<Report>,
) -> Reply<Reported> {
    let api = api.session().await;
    let mut apps = Vec::with_capacity(reports.len());
    for (entry, report) in reports.iter().enumerate() {
        apps.push(app_of_entry(&api, &caller, entry, &report.app)?);
        ensure_managed(&api, entry, report)?;
        ensure_evictable(&api, report).map_err(|error| in_entry(entry, error))?;
    }
    let reported = Reported { reports: reports.len() };
    let command = Command::Report(resolve_each(reports, |report| end(report, &api.catalog))?);
    let answer = api.scheduler.execute(Command::ForApps(apps, command.into())).await;
    answer.map_err(|refusal| refused(&refusal, &api.catalog))?;
    Ok(Json(reported))
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskFilter {
    /// States, with commas between them.
    state: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Items in a page: 1,000 by default, and never more than 10,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

/// List an app's tasks
#[utoipa::path(get, path = "/v1/apps/{name}/tasks", tag = "tasks", params(("name" = String, Path), TaskFilter),
    responses((status = 200, description = "A page of tasks, by number.", body = List<TaskRecord>)))]
pub async fn list_tasks(
    api: Data<Api>,
    app: ReqData<Arc<App>>,
    Query(TaskFilter { state, cursor, limit }): Query<TaskFilter>,
) -> Result<HttpResponse, Problem> {
    let (from, limit) = Paging { cursor, limit }.bounds()?;
    let named = |name: &str| one_of("state", name, TaskState::ALL, TaskState::as_str);
    let (states, app) = (values_of("state", state.as_deref(), named)?, app.into_inner());
    long_answer(move || {
        let wanted = |task: &TaskSummary| states.is_empty() || states.contains(&state_of(task));
        let page = api.view.page_of_tasks(app.id, from, limit, wanted);
        let catalog = api.configuration.blocking_catalog();
        let record = |task| record(task, app.request.time_limit, &catalog);
        List::new(page.items.into_iter().map(record), page.next)
    })
    .await
}

fn app_of_entry(
    api: &Session<'_>,
    caller: &Caller,
    entry: usize,
    name: &str,
) -> Result<Arc<App>, Problem> {
    api.managed_app(caller, name).map_err(|problem| problem.field(format!("[{entry}].app")))
}

fn app_to_add_to(
    api: &Session<'_>,
    caller: &Caller,
    entry: usize,
    addition: &TaskAddition,
) -> Result<Arc<App>, Problem> {
    let app = app_of_entry(api, caller, entry, &addition.app)?;
    if addition.tasks.command.is_none() || caller.stands_for_owner(&app) {
        return Ok(app);
    }
    let owner = wording::quoted(&app.request.owner.user);
    let detail = format!("the command would run as {owner}, who alone may add it");
    Err(Problem::new(StatusCode::FORBIDDEN, detail).field(format!("[{entry}].command")))
}

/// A task that the view lacks is refused here: the scheduler may have it already, with a command.
fn ensure_managed(api: &Session<'_>, entry: usize, report: &Report) -> Result<(), Problem> {
    let (app, task) = (&report.app, TaskId(report.task.0));
    let has_command =
        api.view.read().apps.named(app).map(|app| Some(app.group(task)?.shape.has_command));
    let fault = match has_command {
        Some(Some(false)) => return Ok(()),
        Some(Some(true)) => {
            let error = FieldError::new(format!(
                "task {task} has a command, so only its node reports its end"
            ));
            return Err(in_entry(
                entry,
                error.with_help("cancel the task to stop it").within("task"),
            )
            .into());
        }
        Some(None) => Fault::UnknownTask { app: app.clone(), task },
        None => Fault::UnknownApp(app.clone()),
    };
    Err(refused(&fault.at(entry), &api.catalog))
}

/// A task that could be opportunistic passes, since its promotion may cross the report.
fn ensure_evictable(api: &Session<'_>, report: &Report) -> Result<(), FieldError> {
    if report.outcome != Some(Outcome::Evicted) {
        return Ok(());
    }
    let task =
        api.view.read().apps.named(&report.app).and_then(|app| app.task(TaskId(report.task.0)));
    match task.filter(|task| !task.shape.opportunistic).map(|task| task.progress) {
        Some(Progress::Placed { placement, stopping: None, .. })
            if report.placement.is_none_or(|given| given == placement.0) =>
        {
            let error = FieldError::new("the task is guaranteed, and has not been told to stop");
            Err(error.with_help("report it as `failed` or `finished`").within("outcome"))
        }
        _ => Ok(()),
    }
}

fn end(report: Report, catalog: &Catalog) -> Result<TaskEnd, FieldError> {
    let Report { app, task, placement, outcome, exit_code, peak } = report;
    let outcome = match (outcome, exit_code) {
        (Some(Outcome::Evicted), _) => model::Outcome::Evicted,
        (Some(Outcome::Finished), _) | (None, None | Some(0)) => model::Outcome::Finished,
        _ => model::Outcome::Failed,
    };
    let peak = peak.map(|peak| catalog.usage(&peak)).transpose().within("peak")?;
    Ok(TaskEnd {
        app,
        task: TaskId(task.0),
        placement: placement.map(Seq),
        outcome,
        exit_code,
        observed: peak.map(Into::into),
    })
}

/// An entry here is one group with its app's name, where the wording's paths are those of an app.
fn refused(refusal: &Refusal, catalog: &Catalog) -> Problem {
    let error = wording::refusal(refusal, catalog);
    let path = match &refusal.fault {
        Fault::UnknownApp(_) | Fault::AppNotOpen(_) => "app".into(),
        Fault::TooManyTasks { .. } => "count".into(),
        Fault::AboveMax { resource, .. } => format!("resources.{}", catalog.name(*resource)),
        _ => error.path,
    };
    Problem::refused_entry(refusal, FieldError { path, ..error })
}

pub(super) fn state_of(task: &TaskSummary) -> TaskState {
    match task.progress {
        Progress::Waiting { .. } => TaskState::Waiting,
        Progress::Placed { stopping: None, .. } => TaskState::Running,
        Progress::Placed { .. } => TaskState::Stopping,
        Progress::Ended { outcome: TaskOutcome::Finished, .. } => TaskState::Finished,
        Progress::Ended { outcome: TaskOutcome::Failed, .. } => TaskState::Failed,
        Progress::Ended { outcome: TaskOutcome::Cancelled, .. } | Progress::Dropped => {
            TaskState::Cancelled
        }
    }
}

pub(super) fn record(
    task: TaskSummary,
    time_limit: Option<Duration>,
    catalog: &Catalog,
) -> TaskRecord {
    let state = state_of(&task);
    let TaskSummary { id, shape, progress, starts, .. } = task;
    let opportunistic = matches!(progress, Progress::Placed { opportunistic: true, .. });
    let (started_at, ended_at) = match progress {
        Progress::Waiting { .. } | Progress::Dropped => (None, None),
        Progress::Placed { since, .. } => (Some(since), None),
        Progress::Ended { since, until, .. } => (Some(since), Some(until)),
    };
    let running = started_at.filter(|_| state == TaskState::Running).zip(time_limit);
    let time_left =
        running.map(|(since, limit)| limit.saturating_sub(Time::wall_clock().since(since)));
    let (run, cause, exit_code) = match progress {
        Progress::Waiting { .. } | Progress::Dropped => (None, None, None),
        Progress::Placed { node, placement, stopping, .. } => {
            (Some((node, placement)), stopping, None)
        }
        Progress::Ended { node, placement, cause, exit_code, .. } => {
            (Some((node, placement)), Some(cause), exit_code)
        }
    };
    let (node, placement) = run.map(|(node, Seq(seq))| (node.name.to_string(), seq)).unzip();
    TaskRecord {
        task: TaskNumber(id.0),
        state,
        resources: Units::of_tasks(shape.demand.resources(), catalog),
        has_command: shape.has_command,
        opportunistic,
        starts,
        node,
        placement,
        cause: cause.map(|cause| wording::cause(cause).into()),
        exit_code,
        started_at: started_at.map(|at| at.as_secs_f64()),
        ended_at: ended_at.map(|at| at.as_secs_f64()),
        time_left: time_left.map(|left| left.as_secs_f64()),
    }
}
