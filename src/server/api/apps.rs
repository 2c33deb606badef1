//! `/v1/apps`: submitting, reading, closing and cancelling.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{
    App, AppId, AppRequest, Blocker, Command, Fault, ManagedTasks, TaskGroup,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::filter::{Filter, end_of, last_end_left_out};
use super::input::inheritance::Inheritances;
use super::input::{Batch, Paging, Query, bad_parameter, groups, resolve_each};
use super::sight::Sight;
use super::{Api, Caller, Problem, Reply, Session, blocking, long_answer};
use crate::server::view::{AppSummary, Evicted, Restart};
use crate::spec::redaction::Redaction;
use crate::spec::{AppSpec, Catalog, Peak, names, wording};
use crate::wire::{
    AppFilter, AppRecord, AppState, EvictedTasks, GroupRecord, List, PeakRecord, RestartedTasks,
    TaskNumber, Units,
};

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Submitting {
    /// Makes an app run again although an identical one has ended. Make up a new key for each
    /// submission, and keep it when you repeat the call.
    key: Option<String>,
}

impl Submitting {
    pub(super) fn key(&self) -> Result<Option<Arc<str>>, Problem> {
        let checked = |key: &str| names::SUBMISSION_KEY.check(key).map(|()| key.into());
        self.key.as_deref().map(checked).transpose().map_err(|error| bad_parameter("key", error))
    }
}

/// Submit apps
///
/// All are taken or none. An app that is identical to one already there changes nothing, unless that
/// has ended and the `key` is new. A different app may take the name of one that has ended.
#[utoipa::path(post, path = "/v1/apps", tag = "apps", params(Submitting), request_body = Vec<AppSpec>,
    responses((status = 200, description = "The apps, with what was granted.", body = List<AppRecord>)))]
pub async fn submit(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(submitting): Query<Submitting>,
    Batch(mut specs): Batch<AppSpec>,
) -> Reply<List<AppRecord>> {
    groups::check_app_specs(&specs)?;
    let inheritances = Inheritances::take_from(&mut specs)?;
    let api = api.session().await;
    let key = submitting.key()?;
    let mut requests = resolve_each(specs, |spec| {
        let request = spec.resolve(&api.catalog, caller.identity.clone())?;
        Ok(AppRequest { submission_key: key.clone(), ..request })
    })?;
    inheritances.give_to(&mut requests)?;
    groups::check_apps(&requests)?;
    let names: Vec<_> = requests.iter().map(|request| request.name.clone()).collect();
    let receipt = api.scheduler.execute(Command::Submit(requests)).await.map_err(|refusal| {
        Problem::refused_entry(&refusal, wording::refusal(&refusal, &api.catalog))
    })?;
    let accepted = |(&id, name): (&AppId, Arc<str>)| {
        let app = api.view.read().apps.get(id).map(|entry| entry.summary().app.clone());
        let app = app.ok_or_else(|| Problem::refused(Fault::UnknownApp(name), &api.catalog))?;
        Ok(AppRecord { repeated: Some(false), ..detailed(&api, &caller, &app)? })
    };
    let mut apps =
        receipt.apps.iter().zip(names).map(accepted).collect::<Result<Vec<_>, Problem>>()?;
    receipt.repeated.iter().for_each(|&entry| apps[entry].repeated = Some(true));
    Ok(Json(List::new(apps, None)))
}

/// List apps, oldest first
#[utoipa::path(get, path = "/v1/apps", tag = "apps", params(AppFilter),
    responses((status = 200, description = "A page of apps.", body = List<AppRecord>)))]
pub async fn list_apps(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(query): Query<AppFilter>,
) -> Result<HttpResponse, Problem> {
    let (from, limit) = Paging { cursor: query.cursor.clone(), limit: query.limit }.bounds()?;
    let filter = Filter::new(&query)?;
    let (sight, caller) = (Sight::of(&api, &caller).await?, caller.into_inner());
    let (server, reader) = (api.clone(), caller.clone());
    let (page, waiting) = blocking(move || {
        let wanted = |summary: &AppSummary| {
            sight.shows_app(&summary.app)
                && filter.passes(summary)
                && (!query.managed || server.manages(&reader, &summary.app))
        };
        let left_out = query.ended.and_then(|kept| last_end_left_out(&server.view, kept, wanted));
        let is_recent = |app: &AppSummary| end_of(app).is_none_or(|end| Some(end) > left_out);
        let page = server.view.page_of_apps(from, limit, |app| is_recent(app) && wanted(app));
        let waiting = waiting_names(&page.items);
        Ok((page, waiting))
    })
    .await?;
    let blockers = blockers_of(&api, waiting).await;
    long_answer(move || {
        let catalog = api.configuration.blocking_catalog();
        List::new(with_reasons(&page.items, blockers, &caller, &catalog), page.next)
    })
    .await
}

/// Show an app
#[utoipa::path(get, path = "/v1/apps/{name}", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app.", body = AppRecord)))]
pub async fn show_app(
    api: Data<Api>,
    caller: ReqData<Caller>,
    found: ReqData<Arc<App>>,
) -> Reply<AppRecord> {
    let (mut app, name) = (detailed(&api.session().await, &caller, &found)?, found.name());
    if app.waiting > 0 {
        // With no session open, since a reload would wait for it and every other call for the reload.
        let blocker = api.scheduler.blockers(vec![name.clone()]).await.pop().flatten();
        let api = api.session().await;
        app.reason = reason(blocker, caller.redaction(name), &api.catalog);
    }
    Ok(Json(app))
}

/// Cancel an app
///
/// Tasks without a command are released at once: the caller answers for having stopped them. Those
/// with one keep their resources until their processes have gone.
#[utoipa::path(delete, path = "/v1/apps/{name}", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn cancel(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<AppRecord> {
    let api = api.session().await;
    let command = Command::Cancel { app: app.name().clone(), managed: ManagedTasks::ReleaseNow };
    unless_ended(&api, &app, command).await?;
    Ok(Json(detailed(&api, &caller, &app)?))
}

/// Close an open app
///
/// It takes no more tasks, and ends when those that it has have ended.
#[utoipa::path(post, path = "/v1/apps/{name}/close", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn close(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<AppRecord> {
    let api = api.session().await;
    let command = Command::Close(app.name().clone());
    unless_ended(&api, &app, command).await?;
    Ok(Json(detailed(&api, &caller, &app)?))
}

/// For a command that does nothing to an ended app. The scheduler refuses it once that app's name has
/// passed on, which is no fault of the caller's.
pub(super) async fn unless_ended(
    api: &Session<'_>,
    app: &Arc<App>,
    command: Command,
) -> Result<(), Problem> {
    match api.execute(Command::ForApps(vec![Arc::clone(app)], command.into())).await {
        Err(problem) if problem.status == 404 && api.view.has_ended(app) => Ok(()),
        answer => answer.map(drop),
    }
}

/// Suspend an app
///
/// It starts no more tasks until it is resumed. Those that run go on.
#[utoipa::path(post, path = "/v1/apps/{name}/suspend", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn suspend(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<AppRecord> {
    set_suspended(&api, &caller, &app, true).await
}

/// Resume a suspended app
#[utoipa::path(post, path = "/v1/apps/{name}/resume", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app afterwards.", body = AppRecord)))]
pub async fn resume(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<AppRecord> {
    set_suspended(&api, &caller, &app, false).await
}

async fn set_suspended(
    api: &Api,
    caller: &Caller,
    app: &Arc<App>,
    suspended: bool,
) -> Reply<AppRecord> {
    let api = api.session().await;
    let command = Command::Suspend { app: app.name().clone(), suspended };
    unless_ended(&api, app, command).await?;
    Ok(Json(detailed(&api, caller, app)?))
}

pub(super) fn waiting_names(apps: &[AppSummary]) -> Vec<Arc<str>> {
    apps.iter().filter(|app| app.waiting() > 0).map(|app| app.app.name().clone()).collect()
}

pub(super) async fn blockers_of(api: &Api, waiting: Vec<Arc<str>>) -> Vec<Option<Blocker>> {
    if waiting.is_empty() { Vec::new() } else { api.scheduler.blockers(waiting).await }
}

/// The apps' records, given the blockers of their [`waiting_names`].
pub(super) fn with_reasons(
    apps: &[AppSummary],
    blockers: Vec<Option<Blocker>>,
    caller: &Caller,
    catalog: &Catalog,
) -> Vec<AppRecord> {
    let mut records: Vec<_> = apps.iter().map(|app| record(app, caller, catalog)).collect();
    for (app, blocker) in records.iter_mut().filter(|app| app.waiting > 0).zip(blockers) {
        app.reason = reason(blocker, caller.redaction(&app.name), catalog);
    }
    records
}

fn reason(blocker: Option<Blocker>, redaction: Redaction<'_>, catalog: &Catalog) -> Option<String> {
    blocker.map(|blocker| wording::blocker(&redaction.blocker(blocker), catalog))
}

/// Why the app was cancelled, if that was for a dependency.
pub(super) fn broken_dependency(summary: &AppSummary) -> Option<wording::Phrase> {
    let (position, outcome) = summary.broken_dependency?;
    Some(wording::broken_dependency(&summary.app.request.after[position as usize], outcome))
}

pub(super) fn record(summary: &AppSummary, caller: &Caller, catalog: &Catalog) -> AppRecord {
    let (app, redaction) = (&summary.app, caller.redaction(summary.app.name()));
    AppRecord {
        id: app.number,
        name: app.name().to_string(),
        title: app.request.title.as_deref().map(String::from),
        tags: Default::default(),
        annotations: Default::default(),
        partition: app.request.partition.to_string(),
        queue: app.queue.to_string(),
        user: app.request.owner.user.clone(),
        priority: app.request.priority,
        gang: app.request.gang,
        time_limit: app.request.time_limit.map(|limit| limit.as_secs_f64()),
        stop_grace: app.request.stop_grace.map(|grace| grace.as_secs_f64()),
        warn: app.request.warn.as_deref().map(Into::into),
        state: summary.state(),
        open: summary.status.is_open(),
        suspended: summary.is_suspended && !summary.status.has_given_up(),
        start_after: app.request.start_after.map(|start| start.as_secs_f64()),
        max_running: app.request.max_running,
        retries: app.request.retry.retries,
        retry_delay: app.request.retry.delay.as_secs_f64(),
        rerun: Some(app.request.retry.rerun),
        crash_limit: app.request.retry.crash_limit,
        retried: summary.retried,
        requeued: summary.requeued,
        after: Vec::new(),
        total: summary.status.total(),
        running: summary.status.running(),
        opportunistic: summary.opportunistic,
        waiting: summary.waiting(),
        finished: summary.status.finished(),
        failed: summary.status.failed(),
        timed_out: summary.timed_out,
        out_of_memory: summary.out_of_memory,
        restarted: summary.restarted,
        evicted: summary.evicted,
        last_eviction: summary.last_eviction.as_ref().map(|last| evicted_tasks(last, redaction)),
        last_placed: summary.last_placed.map(|seq| seq.0),
        last_lent: summary.last_lent.map(|seq| seq.0),
        last_promoted: summary.last_promoted.map(|seq| seq.0),
        requested: Units::of_tasks(&summary.used, catalog),
        peaks: summary.peaks.iter().map(|each| peak(each, summary.state(), catalog)).collect(),
        reason: broken_dependency(summary).map(|reason| reason.to_string()),
        submitted_at: app.submitted_at.as_secs_f64(),
        ended_at: summary.ended_at.map(|at| at.as_secs_f64()),
        tasks: None,
        evictions: None,
        restarts: None,
        repeated: None,
    }
}

fn peak(peak: &Peak, state: AppState, catalog: &Catalog) -> PeakRecord {
    // Tasks of a cancelled app may never have run.
    let whole = Peak { all_finished: peak.all_finished && state != AppState::Cancelled, ..*peak };
    let suggested = state.has_ended().then(|| whole.suggestion(catalog)).flatten();
    PeakRecord {
        tasks: peak.tasks,
        requested: Units::of_tasks(&peak.requested.resources(), catalog),
        peak: Units::measured(peak.peak, catalog),
        longest_run: peak.longest_run.as_secs_f64(),
        suggested: suggested.map(|better| Units::of_tasks(&better, catalog)),
    }
}

/// The environment is never given back: it may hold secrets.
pub(super) fn detailed(
    api: &Session<'_>,
    caller: &Caller,
    app: &App,
) -> Result<AppRecord, Problem> {
    let name = app.name();
    let (summary, evictions, restarts) = api
        .read_entry(app, |entry| (entry.summary().clone(), entry.evictions(), entry.restarts()))?;
    let (request, manages) = (&summary.app.request, api.manages(caller, &summary.app));
    let group = |group: &TaskGroup| GroupRecord {
        count: group.count,
        min: request.gang.then_some(group.min),
        opportunistic: group.opportunistic,
        resources: Units::of_tasks(&group.resources, &api.catalog),
        command: group.launch.as_ref().filter(|_| manages).map(|launch| launch.command.clone()),
        output: group.launch.as_ref().filter(|_| manages).and_then(|launch| launch.output.clone()),
        error: group.launch.as_ref().filter(|_| manages).and_then(|launch| launch.error.clone()),
    };
    Ok(AppRecord {
        tags: request.tags.clone(),
        annotations: request.annotations.as_deref().cloned().unwrap_or_default(),
        after: request.after.iter().map(Into::into).collect(),
        tasks: Some(request.groups.iter().map(group).collect()),
        evictions: Some(
            evictions.iter().map(|one| evicted_tasks(one, caller.redaction(name))).collect(),
        ),
        restarts: Some(restarts.iter().map(restarted_tasks).collect()),
        ..record(&summary, caller, &api.catalog)
    })
}

fn restarted_tasks(restart: &Restart) -> RestartedTasks {
    RestartedTasks {
        seq: restart.seq.0,
        at: restart.at.as_secs_f64(),
        tasks: restart.tasks,
        task: TaskNumber(restart.task.0),
        node: restart.node.to_string(),
        incident: restart.incident.map(Into::into),
        reason: wording::incident(restart.incident).into(),
    }
}

fn evicted_tasks(evicted: &Evicted, redaction: Redaction<'_>) -> EvictedTasks {
    let eviction = redaction.eviction((*evicted.eviction).clone());
    EvictedTasks {
        seq: evicted.seq.0,
        at: evicted.at.as_secs_f64(),
        tasks: evicted.tasks,
        task: TaskNumber(evicted.task.0),
        node: evicted.node.to_string(),
        eviction: (&eviction).into(),
        reason: wording::eviction(&eviction),
    }
}
