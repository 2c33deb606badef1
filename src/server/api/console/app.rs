//! One app: its wait in words, its dependencies, one of its tasks, and what the caller may do to them.

use std::sync::Arc;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{App, Cause, DependencyState, TaskId, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::server::api::apps::detailed;
use crate::server::api::input::Query;
use crate::server::api::why::explain;
use crate::server::api::{Api, Caller, Reply, blocking, tasks};
use crate::server::view::{AppEntry, AppSummary, Apps, Attempt, View};
use crate::spec::wording::{self, Phrase};
use crate::spec::{ConditionName, Why, WhySection};
use crate::wire::{AppRecord, AppState, TaskRecord, TaskState};

const DEPENDENCIES_MAX: usize = 100;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct TaskChoice {
    /// By default the task of a failed app that failed first, or else the first with a command.
    task: Option<u32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DescribedApp {
    app: AppRecord,
    /// What `allotter why` prints. Empty if no task waits.
    why: Vec<WhySection>,
    /// The `reason` of each of the app's `evictions`.
    eviction_reasons: Vec<Phrase>,
    /// The first 100.
    dependencies: Vec<DescribedDependency>,
    /// Null if the app has no such task.
    task: Option<DescribedTask>,
    /// Whether the caller may read its commands and logs.
    manages: bool,
    /// What the caller may do to it now.
    actions: Vec<OfferedAction>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum OfferedAction {
    Suspend,
    Resume,
    Requeue,
    RerunFailed,
    Rerun,
    Cancel,
}

#[derive(Debug, Serialize, ToSchema)]
struct DescribedDependency {
    /// As it was written.
    app: String,
    on: ConditionName,
    /// `awaited`, `met` or `broken`. Null if that is no longer known.
    #[schema(value_type = Option<String>)]
    state: Option<&'static str>,
    /// Null once the other app has been forgotten.
    other: Option<AwaitedApp>,
}

#[derive(Debug, Serialize, ToSchema)]
struct AwaitedApp {
    id: u64,
    name: String,
    state: AppState,
}

#[derive(Debug, Serialize, ToSchema)]
struct DescribedTask {
    #[serde(flatten)]
    record: TaskRecord,
    /// The latest 20 or so, oldest first. Some from before the server's start may be missing.
    attempts: Vec<AttemptRecord>,
    actions: Vec<OfferedAction>,
}

#[derive(Debug, Serialize, ToSchema)]
struct AttemptRecord {
    number: u32,
    node: String,
    started_at: f64,
    ended_at: Option<f64>,
    cause: Option<String>,
    exit_code: Option<i32>,
    /// What went wrong on the node, in words.
    incident: Option<String>,
}

/// Show an app with one of its tasks, and say in words why it waits
#[utoipa::path(get, path = "/v1/console/apps/{name}", tag = "console", params(("name" = String, Path), TaskChoice),
    responses((status = 200, description = "The app.", body = DescribedApp)))]
pub async fn describe_app(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
    Query(choice): Query<TaskChoice>,
) -> Reply<DescribedApp> {
    let explanation = explain(&api, &app).await;
    let (view, subject) = (api.view.clone(), Arc::clone(&app));
    let chosen = match choice.task {
        Some(number) => TaskId(number),
        None => blocking(move || Ok(task_to_open(&view, &subject))).await?,
    };
    let api = api.session().await;
    let (summary, evictions, task, attempts) = api.read_entry(&app, |entry| {
        (entry.summary().clone(), entry.evictions(), entry.task(chosen), entry.attempts(chosen))
    })?;
    let (redaction, manages) = (caller.redaction(app.name()), api.manages(&caller, &app));
    // Under Kubernetes, only the API server changes anything.
    let may_change = manages && api.agents.is_some();
    let task = task.map(|task| {
        let record = tasks::record(task, summary.app.request.time_limit, &api.catalog);
        DescribedTask {
            attempts: attempts.into_iter().map(attempt_record).collect(),
            actions: if may_change { task_actions(&summary, record.state) } else { Vec::new() },
            record,
        }
    });
    let why =
        explanation.map(|found| Why::phrased(&found, redaction, &api.catalog, Time::wall_clock()));
    let eviction_reasons = evictions
        .iter()
        .map(|one| wording::eviction_phrase(&redaction.eviction((*one.eviction).clone())));
    let dependencies = dependencies(&api.view.read().apps, &app);
    let is_owner = caller.stands_for_owner(&app);
    Ok(Json(DescribedApp {
        app: detailed(&api, &caller, &app)?,
        why: why.unwrap_or_default(),
        eviction_reasons: eviction_reasons.collect(),
        dependencies,
        task,
        manages,
        actions: if may_change { app_actions(&summary, is_owner) } else { Vec::new() },
    }))
}

/// The first failure is the likeliest cause of the others.
fn task_to_open(view: &View, app: &App) -> TaskId {
    let state = view.read().apps.get(app.id).map(|entry| entry.summary().state());
    let failed = (state == Some(AppState::Failed)).then(|| view.first_failure(app.id)).flatten();
    let groups = &app.request.groups;
    let with_command = groups.iter().position(|group| group.launch.is_some()).unwrap_or(0);
    failed.unwrap_or(TaskId(groups[..with_command].iter().map(|group| group.count).sum()))
}

fn app_actions(app: &AppSummary, is_owner: bool) -> Vec<OfferedAction> {
    let (status, request) = (&app.status, &app.app.request);
    let goes_on = app.ended_at.is_none() && !status.has_given_up();
    let may_rerun = is_owner && app.ended_at.is_some() && status.total() > 0;
    let finished_in_part = (1..status.total()).contains(&status.finished());
    offered([
        (OfferedAction::Suspend, goes_on && !app.is_suspended),
        (OfferedAction::Resume, goes_on && app.is_suspended),
        (OfferedAction::Requeue, goes_on && request.retry.rerun && status.running() > 0),
        (OfferedAction::RerunFailed, may_rerun && finished_in_part && !request.gang),
        (OfferedAction::Rerun, may_rerun),
        (OfferedAction::Cancel, app.ended_at.is_none() && app.state() != AppState::Stopping),
    ])
}

fn task_actions(app: &AppSummary, state: TaskState) -> Vec<OfferedAction> {
    let goes_on = app.ended_at.is_none() && !app.status.has_given_up();
    // A gang is requeued only whole, which is the app's action.
    let may_requeue = goes_on && app.app.request.retry.rerun && !app.app.request.gang;
    let is_in = |states: [TaskState; 2]| states.contains(&state);
    offered([
        (OfferedAction::Requeue, may_requeue && is_in([TaskState::Running, TaskState::Failed])),
        (OfferedAction::Cancel, goes_on && is_in([TaskState::Running, TaskState::Waiting])),
    ])
}

fn offered(actions: impl IntoIterator<Item = (OfferedAction, bool)>) -> Vec<OfferedAction> {
    actions.into_iter().filter_map(|(action, applies)| applies.then_some(action)).collect()
}

fn dependencies(apps: &Apps, app: &App) -> Vec<DescribedDependency> {
    let Some(entry) = apps.get(app.id) else { return Vec::new() };
    let mut described = Vec::new();
    for (position, dependency) in (0..).zip(app.request.after.iter().take(DEPENDENCIES_MAX)) {
        let known = entry.dependency(position);
        let bound = known.and_then(|known| apps.get(known.awaited?));
        let other = bound.or_else(|| submitted_before(apps, app, &dependency.app));
        described.push(DescribedDependency {
            app: dependency.app.to_string(),
            on: dependency.on.into(),
            state: match known.map(|known| known.state) {
                Some(DependencyState::Awaited(_)) if entry.summary().ended_at.is_some() => None,
                Some(DependencyState::Awaited(_)) => Some("awaited"),
                Some(DependencyState::Broken(_)) => Some("broken"),
                None if entry.summary().state() == AppState::Cancelled => None,
                Some(DependencyState::Met) | None => Some("met"),
            },
            other: other.map(AppEntry::summary).map(|other| AwaitedApp {
                id: other.app.number,
                name: other.app.name().to_string(),
                state: other.state(),
            }),
        });
    }
    described
}

/// A dependency that held at once was never bound to an app, and its name may have passed on since.
fn submitted_before<'a>(apps: &'a Apps, app: &App, text: &str) -> Option<&'a AppEntry> {
    let user = &app.request.owner.user;
    let numbered = App::number_in(text).and_then(|number| apps.numbered(number));
    let found = apps.named_by(text, user).into_iter().chain(numbered);
    let older = found.filter(|other| other.summary().app.number < app.number);
    older.min_by_key(|other| other.summary().app.request.owner.user != *user)
}

fn attempt_record(Attempt { number, node, since, end }: Attempt) -> AttemptRecord {
    let incident = end.filter(|end| end.incident.is_some() || end.cause == Cause::NodeLost);
    AttemptRecord {
        number,
        node: node.to_string(),
        started_at: since.as_secs_f64(),
        ended_at: end.map(|end| end.at.as_secs_f64()),
        cause: end.map(|end| wording::cause(end.cause).into()),
        exit_code: end.and_then(|end| end.exit_code),
        incident: incident.map(|end| wording::incident(end.incident).into()),
    }
}
