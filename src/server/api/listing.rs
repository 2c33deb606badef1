//! `GET /v1/tasks`: the tasks of many apps.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{Data, ReqData};
use allotter_actors::model::{Blocker, Resources, Scope, Time, Wait};

use super::filter::Filter;
use super::input::{Paging, Query, bad_request, values_of};
use super::tasks::state_of;
use super::{Api, Caller, Problem, blocking, long_answer};
use crate::server::view::{AppSummary, Cursor, Listed, ListedRange, Progress, Selection};
use crate::spec::{Catalog, FieldError, names, wording};
use crate::wire::{
    AppFilter, BlockerKind, BlockerSummary, List, ListedApp, ListingFilter, RunRecord, TaskRange,
    Units,
};

/// List apps with their tasks, oldest first
///
/// An app with many tasks may go on in the next page.
#[utoipa::path(get, path = "/v1/tasks", tag = "tasks", params(ListingFilter),
    responses((status = 200, description = "A page of apps.", body = List<ListedApp>)))]
pub async fn list_apps_with_tasks(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(query): Query<ListingFilter>,
) -> Result<HttpResponse, Problem> {
    let ListingFilter { user, queue, state, name, cursor, limit, .. } = query.clone();
    let (from, limit) = Paging { cursor, limit }.bounds_by(read_cursor)?;
    let filter = Filter::new(&AppFilter { user, queue, state, name, ..AppFilter::default() })?
        .with_titles(query.titles.as_deref())?;
    let numbers = query.id.as_deref().map(numbers).transpose()?;
    let since = instant("since", query.since)?.unwrap_or(Time::ZERO);
    let until = instant("until", query.until)?.unwrap_or(Time::NEVER);
    let (server, caller) = (api.clone(), caller.into_inner());
    let reader = caller.clone();
    let (apps, next, waiting) = blocking(move || {
        let wanted = |summary: &AppSummary| {
            summary.ended_at.is_none_or(|end| end >= since)
                && summary.app.submitted_at <= until
                && filter.passes(summary)
                && (!query.managed || server.manages(&reader, &summary.app))
        };
        let selection =
            Selection { numbers, wanted, task: query.task, since, commands: query.commands };
        let (apps, next) = server.view.listing(&selection, from.unwrap_or_default(), limit);
        let waiting = apps.iter().filter(|listed| query.blockers && waits(listed));
        let waiting: Vec<_> = waiting.map(|listed| listed.app.name().clone()).collect();
        Ok((apps, next, waiting))
    })
    .await?;
    let found = if waiting.is_empty() { Vec::new() } else { api.scheduler.waits(waiting).await };
    long_answer(move || {
        let (catalog, mut found) = (api.configuration.blocking_catalog(), found.into_iter());
        let item = |listed: Listed| {
            let wait = waits(&listed).then(|| found.next()).flatten().flatten();
            let launch = listed.app.request.groups.first().and_then(|it| it.launch.as_deref());
            let launch = launch.filter(|_| {
                query.commands && !listed.is_continued && api.manages(&caller, &listed.app)
            });
            ListedApp {
                command: launch.map(|launch| launch.command.clone()),
                blocker: wait.map(|wait| blocker(&wait, &catalog)),
                ..record(&listed, &catalog)
            }
        };
        let next = next.map(|Cursor { app, task }| format!("{app}.{task}"));
        List { items: apps.into_iter().map(item).collect::<Vec<_>>(), next }
    })
    .await
}

fn read_cursor(text: &str) -> Option<Cursor> {
    let (app, task) = text.split_once('.')?;
    Some(Cursor { app: app.parse().ok()?, task: task.parse().ok()? })
}

fn numbers(ids: &str) -> Result<Vec<u64>, Problem> {
    let number = |text: &str| {
        let error = || FieldError::new(format!("{} is not an app's id", wording::quoted(text)));
        names::app_id(text).ok_or_else(error)
    };
    let mut numbers = values_of("id", Some(ids), number)?;
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}

fn instant(name: &str, seconds: Option<f64>) -> Result<Option<Time>, Problem> {
    let read = |seconds| match Duration::try_from_secs_f64(seconds) {
        Ok(since_epoch) => Ok(Time::ZERO + since_epoch),
        Err(_) => Err(bad_request("not a number of seconds since 1970").field(name)),
    };
    seconds.map(read).transpose()
}

fn waits(listed: &Listed) -> bool {
    listed.status.waiting() > 0
}

fn record(listed: &Listed, catalog: &Catalog) -> ListedApp {
    let (app, request) = (&listed.app, &listed.app.request);
    let asked = request.groups.first().map_or(&Resources::ZERO, |group| &group.resources);
    let resources = Units::of_tasks(asked, catalog);
    let after = if listed.is_continued { &[] } else { &request.after[..] };
    ListedApp {
        id: app.number,
        continued: listed.is_continued,
        name: request.name.to_string(),
        title: request.title.as_deref().map(String::from),
        partition: request.partition.to_string(),
        queue: app.queue.to_string(),
        user: request.owner.user.clone(),
        priority: request.priority,
        state: listed.status.state().into(),
        gang: request.gang,
        exclusive: request.exclusive,
        suspended: listed.is_suspended && !listed.status.has_given_up(),
        rerun: request.retry.rerun,
        time_limit: request.time_limit.map(|limit| limit.as_secs_f64()),
        max_running: request.max_running,
        after: after.iter().map(Into::into).collect(),
        broken_dependency: listed.has_broken_dependency,
        annotations: request.annotations.clone().filter(|_| !listed.is_continued),
        submitted_at: app.submitted_at.as_secs_f64(),
        start_after: request.start_after.map(Time::as_secs_f64),
        ended_at: listed.ended_at.map(Time::as_secs_f64),
        total: listed.status.total(),
        tasks: listed.ranges.iter().map(|range| tasks(range, &resources, catalog)).collect(),
        resources,
        command: None,
        blocker: None,
    }
}

fn tasks(range: &ListedRange, usual: &Units, catalog: &Catalog) -> TaskRange {
    let ListedRange { first, count, last_run } = range;
    let run = match (&first.progress, last_run) {
        (Progress::Placed { node, since, stopping, .. }, _) => Some(RunRecord {
            node: node.name.to_string(),
            started_at: since.as_secs_f64(),
            cause: stopping.map(|cause| wording::cause(cause).into()),
            ..RunRecord::default()
        }),
        (_, Some(run)) => Some(RunRecord {
            node: run.node.name.to_string(),
            started_at: run.since.as_secs_f64(),
            ended_at: Some(run.until.as_secs_f64()),
            cause: Some(wording::cause(run.cause).into()),
            exit_code: run.exit_code,
            out_of_memory: run.measures.ran_out_of_memory,
            signal: run.measures.observed.and_then(|it| it.signal),
            cpu_seconds: run.measures.observed.and_then(|it| Some(it.cpu_time?.as_secs_f64())),
            peak: run.measures.observed.map(|it| Units::measured(it.peak, catalog)),
        }),
        (_, None) => None,
    };
    let resources = Units::of_tasks(first.shape.demand.resources(), catalog);
    TaskRange {
        first: first.id.0,
        count: *count,
        state: state_of(first),
        starts: first.starts,
        resources: Some(resources).filter(|own| own != usual),
        run,
    }
}

fn blocker(Wait { blocker, is_behind }: &Wait, catalog: &Catalog) -> BlockerSummary {
    let (kind, limit, resource) = match blocker {
        Blocker::Max { limit, resource, .. } => (BlockerKind::Max, Some(limit), Some(*resource)),
        Blocker::MaxApps { limit, .. } => (BlockerKind::MaxApps, Some(limit), None),
        Blocker::Budget { limit, balance, .. } => {
            (BlockerKind::Budget, Some(limit), Some(balance.resource))
        }
        Blocker::QuotaHeld { .. } => (BlockerKind::QuotaHeld, None, None),
        Blocker::NoNodeFits(_) | Blocker::GangDoesNotFit { .. } => {
            (BlockerKind::NoRoom, None, None)
        }
        Blocker::LocalityDelay { .. } => (BlockerKind::HoldsOut, None, None),
        Blocker::Reclaiming { .. } => (BlockerKind::Reclaiming, None, None),
        Blocker::Regrouping { .. } => (BlockerKind::Regrouping, None, None),
        Blocker::TooFewMembers { .. } => (BlockerKind::TooFewMembers, None, None),
        Blocker::BehindGang => (BlockerKind::BehindGang, None, None),
        Blocker::Suspended => (BlockerKind::Suspended, None, None),
        Blocker::Dependency { .. } => (BlockerKind::Dependency, None, None),
        Blocker::MaxRunning(_) => (BlockerKind::MaxRunning, None, None),
        Blocker::StartAfter { .. } => (BlockerKind::StartAfter, None, None),
        Blocker::RetryDelay { .. } => (BlockerKind::RetryDelay, None, None),
    };
    let is_held_for_another = match blocker {
        Blocker::NoNodeFits(Some(census)) | Blocker::GangDoesNotFit { census, .. } => {
            !census.held.is_empty()
        }
        _ => kind == BlockerKind::QuotaHeld,
    };
    BlockerSummary {
        kind,
        resource: resource.map(|resource| catalog.name(resource).to_string()),
        per_user: limit.is_some_and(|limit| matches!(limit.scope, Scope::User(_))),
        behind: *is_behind || is_held_for_another,
    }
}
