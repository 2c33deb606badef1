//! Changing apps after their submission: one or many at once, one task, a requeue or a rerun.

use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::{
    App, AppChange, Command, Environment, Fault, ManagedTasks, Refusal, Requeue, RerunRequest, Seq,
    TaskId, UpdateRequest, Variables,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::apps::{detailed, record, unless_ended};
use super::input::{Body, Query};
use super::lookup::Purpose;
use super::{Api, Caller, Problem, Reply, Role, Session, tasks};
use crate::spec::{self, UpdateSpec, Within, wording};
use crate::wire::{
    AppAction, AppRecord, CHANGED_APPS_MAX, ChangedApp, Changes, List, RequeueRequest, Rerun,
    RerunRecord, TaskNumber, TaskRecord,
};

/// How far apart two times may be in seconds and still be the same, after a trip through JSON.
const SAME_TIME: f64 = 1e-5;

/// Change an app's priority, queue or time limit
///
/// An app moves to another queue only until its first task starts. A longer time limit must fit in
/// the budgets, and only an admin's may delay an app that has waited longer.
#[utoipa::path(post, path = "/v1/apps/{name}/update", tag = "apps", params(("name" = String, Path)),
    request_body = UpdateSpec,
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn update(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
    Body(spec): Body<UpdateSpec>,
) -> Reply<AppRecord> {
    let api = api.session().await;
    let command = update_command(&caller, &app, spec.resolve_some()?)?;
    let answer = api.scheduler.execute(for_app(&app, command)).await;
    answer.map_err(|refusal| refused(&api, &app, refusal))?;
    Ok(Json(detailed(&api, &caller, &app)?))
}

/// Cancel, suspend, resume or update several apps, or cancel some of their tasks
///
/// Nothing changes unless the caller may change them all. Each is then changed or refused by itself.
#[utoipa::path(post, path = "/v1/changes", tag = "apps", request_body = Changes,
    responses((status = 200, description = "The apps, in the same order.", body = List<ChangedApp>)))]
pub async fn change_apps(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Body(Changes { apps, action }): Body<Changes>,
) -> Reply<List<ChangedApp>> {
    if apps.len() > CHANGED_APPS_MAX {
        let problem = Problem::invalid(format!("a call takes at most {CHANGED_APPS_MAX} apps"));
        return Err(problem.field("apps").help("send them in several calls"));
    }
    let commands_each = if let AppAction::CancelTasks(tasks) = &action { tasks.len() } else { 1 };
    if commands_each == 0 || apps.len() * commands_each > CHANGED_APPS_MAX {
        let problem =
            Problem::invalid(format!("a call cancels from 1 to {CHANGED_APPS_MAX} tasks"));
        return Err(problem.field("action.cancel_tasks"));
    }
    let change = match &action {
        AppAction::Update(spec) => spec.resolve_some().within("action.update")?,
        _ => AppChange::default(),
    };
    let api = api.session().await;
    let prepare = |text: &str| {
        let app = api.check_manages(&caller, api.find_app(&caller, text, Purpose::Manage)?)?;
        let name = app.name().clone();
        let managed = ManagedTasks::ReleaseNow;
        let commands = match &action {
            AppAction::Cancel => vec![Command::Cancel { app: name, managed }],
            AppAction::Suspend => vec![Command::Suspend { app: name, suspended: true }],
            AppAction::Resume => vec![Command::Suspend { app: name, suspended: false }],
            AppAction::Update(_) => vec![update_command(&caller, &app, change.clone())?],
            AppAction::CancelTasks(tasks) => {
                let cancel = |task: &TaskNumber| Command::CancelTask {
                    app: name.clone(),
                    task: TaskId(task.0),
                    managed,
                };
                tasks.iter().map(cancel).collect()
            }
        };
        Ok((commands.into_iter().map(|command| for_app(&app, command)).collect::<Vec<_>>(), app))
    };
    let entry = |(position, text): (usize, &String)| {
        prepare(text).map_err(|problem: Problem| problem.field(format!("apps[{position}]")))
    };
    let (commands, apps): (Vec<_>, Vec<_>) =
        apps.iter().enumerate().map(entry).collect::<Result<_, _>>()?;
    let outcomes = api.scheduler.execute_together(commands.into_iter().flatten().collect()).await;
    let mut outcomes = outcomes.map_err(|fault| Problem::refused(fault, &api.catalog))?.into_iter();
    let mut changed = Vec::with_capacity(apps.len());
    for app in &apps {
        // Only an update is refused for an app that has ended. The rest do nothing to it.
        let counts = |refusal: &Refusal| {
            matches!(action, AppAction::Update(_))
                || matches!(refusal.fault, Fault::UnknownTask { .. })
        };
        let refusal =
            outcomes.by_ref().take(commands_each).filter_map(Result::err).filter(counts).last();
        let summary = api.read_entry(app, |entry| entry.summary().clone())?;
        changed.push(ChangedApp {
            app: record(&summary, &caller, &api.catalog),
            refusal: refusal.map(|refusal| refused(&api, app, refusal)),
        });
    }
    Ok(Json(List::new(changed, None)))
}

/// Cancel one task
///
/// It does not run again. One without a command is released at once. A gang that is left below its
/// minimum fails.
#[utoipa::path(delete, path = "/v1/apps/{name}/tasks/{task}", tag = "tasks",
    params(("name" = String, Path), ("task" = u32, Path)),
    responses((status = 200, description = "The task afterwards.", body = TaskRecord)))]
pub async fn cancel_task(
    api: Data<Api>,
    app: ReqData<Arc<App>>,
    path: Path<(String, String)>,
) -> Reply<TaskRecord> {
    let not_a_number = |_| Problem::invalid("a task is given by its number").field("task");
    let task = TaskId(path.1.parse().map_err(not_a_number)?);
    let api = api.session().await;
    let managed = ManagedTasks::ReleaseNow;
    unless_ended(&api, &app, Command::CancelTask { app: app.name().clone(), task, managed })
        .await?;
    let unknown = Fault::UnknownTask { app: app.name().clone(), task };
    let summary = api.read_entry(&app, |entry| entry.task(task))?;
    let summary = summary.ok_or_else(|| Problem::refused(unknown, &api.catalog))?;
    Ok(Json(tasks::record(summary, app.request.time_limit, &api.catalog)))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RequeueQuery {
    /// The app's `last_placed`, or a task's `placement`. Runs that were placed later are left alone, so
    /// the call is safe to repeat.
    up_to: Option<u64>,
}

/// Requeue an app's tasks
///
/// They are stopped, and wait again whatever their exit codes. That uses no retry. A task that is named
/// may also have failed. A gang is requeued whole.
#[utoipa::path(post, path = "/v1/apps/{name}/requeue", tag = "apps",
    params(("name" = String, Path), RequeueQuery), request_body = RequeueRequest,
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn requeue(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
    Query(RequeueQuery { up_to }): Query<RequeueQuery>,
    Body(RequeueRequest { tasks, suspend }): Body<RequeueRequest>,
) -> Reply<AppRecord> {
    if tasks.as_ref().is_some_and(Vec::is_empty) {
        let problem = Problem::invalid("the list names no task").field("tasks");
        return Err(problem.help("leave it out to requeue every task that runs"));
    }
    let tasks = tasks.map(|tasks| tasks.iter().map(|task| TaskId(task.0)).collect());
    let requeue = Requeue { app: app.name().clone(), tasks, up_to: up_to.map(Seq), suspend };
    let api = api.session().await;
    let answer = api.scheduler.execute(for_app(&app, Command::Requeue(Box::new(requeue)))).await;
    answer.map_err(|refusal| match refusal.fault {
        Fault::AppHasEnded(_) | Fault::UnknownApp(_) => {
            refused(&api, &app, refusal).help("`allotter rerun` runs an ended app again")
        }
        _ => refused(&api, &app, refusal),
    })?;
    Ok(Json(detailed(&api, &caller, &app)?))
}

/// Run an ended app's tasks again
///
/// It keeps its name, its id, its tasks' numbers and its logs, and its attempts count on. It is admitted
/// and waits as a new app would.
#[utoipa::path(post, path = "/v1/apps/{name}/rerun", tag = "apps", params(("name" = String, Path)),
    request_body = Rerun,
    responses((status = 200, description = "The app afterwards.", body = RerunRecord)))]
pub async fn rerun(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
    Body(Rerun { failed, env, update, ended_at }): Body<Rerun>,
) -> Reply<RerunRecord> {
    require_owner(&caller, &app, "run it again")?;
    let change = with_present_groups(update.resolve().within("update")?, &caller, &app);
    let environment = fallback_environment(&caller, &app, env)?;
    let api = api.session().await;
    let (app, end, earlier) = api.read_entry(&app, |entry| {
        let summary = entry.summary();
        let earlier = summary.ended_at.map(|_| entry.earlier_tasks(failed));
        (summary.app.clone(), summary.ended_at, earlier.unwrap_or_default())
    })?;
    // The scheduler may know of the end already, but the tasks above would then be out of date.
    let not_ended = || Problem::refused(Fault::AppHasNotEnded(app.name().clone()), &api.catalog);
    let end = end.ok_or_else(not_ended)?.as_secs_f64();
    if ended_at.is_some_and(|given| (given - end).abs() > SAME_TIME) {
        let problem = Problem::new(StatusCode::CONFLICT, "the app has been run again since then");
        return Err(problem.field("ended_at"));
    }
    let request = RerunRequest { app: app.clone(), change, earlier, environment };
    let receipt = api.scheduler.execute(Command::Rerun(Box::new(request))).await;
    let receipt = receipt.map_err(|refusal| {
        Problem::refused_at(&refusal, wording::refusal(&refusal, &api.catalog))
    })?;
    let app = detailed(&api, &caller, &app)?;
    Ok(Json(RerunRecord { app, took_env: receipt.took_environment }))
}

/// An admin's variables may hold secrets, so they never reach another user's commands.
fn fallback_environment(
    caller: &Caller,
    app: &App,
    env: Option<Variables>,
) -> Result<Option<Environment>, Problem> {
    let is_owner = caller.identity.user == app.request.owner.user;
    let Some(env) = env.filter(|env| is_owner || env.is_empty()) else { return Ok(None) };
    spec::check_environment(&env)?;
    Ok(Some(spec::environment(env)))
}

fn update_command(caller: &Caller, app: &App, change: AppChange) -> Result<Command, Problem> {
    if change.queue.is_some() {
        require_owner(caller, app, "move it to another queue")?;
    }
    let change = with_present_groups(change, caller, app);
    let may_delay_holds = caller.role == Role::Admin;
    let request = UpdateRequest { app: app.name().clone(), change, may_delay_holds };
    Ok(Command::Update(Box::new(request)))
}

/// An owner who has left a group must not get into its queues by an app that they submitted earlier.
fn with_present_groups(change: AppChange, caller: &Caller, app: &App) -> AppChange {
    let is_owner = caller.identity.user == app.request.owner.user;
    AppChange { owner: is_owner.then(|| Arc::clone(&caller.identity)), ..change }
}

/// A queue's admins may stop an app, but may not have its owner's work run anew or elsewhere.
fn require_owner(caller: &Caller, app: &App, what: &str) -> Result<(), Problem> {
    if caller.stands_for_owner(app) {
        return Ok(());
    }
    let [name, owner] = [app.name(), &*app.request.owner.user].map(wording::quoted);
    let detail = format!("{name} belongs to {owner}, who alone may {what}");
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

fn for_app(app: &Arc<App>, command: Command) -> Command {
    Command::ForApps(vec![Arc::clone(app)], command.into())
}

/// The scheduler no longer knows an ended app by a name that has passed on.
fn refused(api: &Session<'_>, app: &App, mut refusal: Refusal) -> Problem {
    if matches!(refusal.fault, Fault::UnknownApp(_)) {
        refusal.fault = Fault::AppHasEnded(app.name().clone());
    }
    Problem::refused_at(&refusal, wording::refusal(&refusal, &api.catalog))
}
