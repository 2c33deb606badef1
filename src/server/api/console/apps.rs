//! Searching apps.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{App, AppId, QueuePath};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::mentions;
use crate::server::api::apps::{blockers_of, broken_dependency, waiting_names, with_reasons};
use crate::server::api::filter::is_under;
use crate::server::api::input::{Query, page_size};
use crate::server::api::sight::Sight;
use crate::server::api::{Api, Caller, Reply, blocking};
use crate::server::view::AppSummary;
use crate::spec::wording::{self, Phrase};
use crate::wire::{AppRecord, AppState};

const PAGE_DEFAULT: usize = 50;
const PAGE_MAX: usize = 500;

/// Further words of a search are ignored, since each is sought in every app under the view's lock.
const WORDS_MAX: usize = 8;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct AppSearch {
    /// Words, of which each is the app's id or a part of its name, title, user or queue, in any case.
    search: String,
    #[param(inline)]
    state: Option<AppState>,
    /// Only apps that have such a task, whatever their state.
    #[param(inline)]
    tasks: Option<LiveTasks>,
    partition: Option<String>,
    /// This queue, and those below it.
    queue: Option<String>,
    /// A part of the queue's path, in any case.
    queue_part: String,
    user: Option<String>,
    /// A part of the user's name, in any case.
    user_part: String,
    /// The `next` or `previous` of another page.
    cursor: Option<u64>,
    /// Apps in a page: 50 by default, and never more than 500.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum LiveTasks {
    Waiting,
    Running,
}

impl AppSearch {
    /// Tests all but the state.
    fn test(&self) -> impl Fn(&AppSummary) -> bool {
        let queue = self.queue.as_deref().map(|queue| QueuePath::new(queue.trim()));
        let user = self.user.as_deref().map(str::trim);
        let words: Vec<_> = self
            .search
            .split_whitespace()
            .take(WORDS_MAX)
            .map(|word| (word, App::number_in(word)))
            .collect();
        move |summary| {
            let app = &summary.app;
            let (owner, path) = (app.request.owner.user.as_str(), app.queue.as_str());
            let texts =
                [&**app.name(), app.request.title.as_deref().unwrap_or_default(), owner, path];
            let has_word = |&(word, id): &(&str, Option<u64>)| {
                id == Some(app.number) || texts.iter().any(|text| mentions(text, word))
            };
            let has_tasks = |tasks| match tasks {
                LiveTasks::Waiting => summary.waiting() > 0,
                LiveTasks::Running => summary.status.running() > 0,
            };
            self.partition.as_deref().is_none_or(|name| *name == *app.request.partition)
                && self.tasks.is_none_or(has_tasks)
                && user.is_none_or(|user| user == owner)
                && queue.as_ref().is_none_or(|queue| is_under(&app.queue, queue))
                && mentions(owner, self.user_part.trim())
                && mentions(path, self.queue_part.trim())
                && words.iter().all(has_word)
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ListedApp {
    #[serde(flatten)]
    app: AppRecord,
    /// Its `reason`, with the apps in it typed.
    reason_parts: Option<Phrase>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FoundApps {
    items: Vec<ListedApp>,
    /// The `cursor` of the page of older apps, or null on the last.
    next: Option<String>,
    /// That of the page of newer ones, or null if that is the first page, which takes no cursor.
    previous: Option<String>,
    /// Apps that match and come before this page.
    skipped: usize,
    matching: usize,
    /// How many would match each `state`.
    #[schema(value_type = BTreeMap<String, u64>)]
    states: BTreeMap<&'static str, u64>,
}

/// Search apps, newest first
#[utoipa::path(get, path = "/v1/console/apps", tag = "console", params(AppSearch),
    responses((status = 200, description = "A page of the apps that match.", body = FoundApps)))]
pub async fn search_apps(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(search): Query<AppSearch>,
) -> Reply<FoundApps> {
    let limit = page_size(search.limit, PAGE_DEFAULT, PAGE_MAX)?;
    let sight = Sight::of(&api, &caller).await?;
    let (view, newest) = (api.view.clone(), AppId(search.cursor.unwrap_or(u64::MAX)));
    let (ids, states) = blocking(move || {
        let (mut ids, mut states, matches) = (Vec::new(), BTreeMap::new(), search.test());
        view.each_app(|entry| {
            let (app, state) = (&entry.summary().app, entry.summary().state());
            if sight.shows_app(app) && matches(entry.summary()) {
                *states.entry(state.as_str()).or_default() += 1;
                ids.extend(search.state.is_none_or(|wanted| wanted == state).then_some(app.id));
            }
        });
        ids.reverse();
        Ok((ids, states))
    })
    .await?;
    let skipped = ids.partition_point(|&id| id > newest);
    let cursor_at = |position: usize| ids.get(position).map(|id| id.0.to_string());
    Ok(Json(FoundApps {
        items: records(&api, &caller, &ids[skipped..ids.len().min(skipped + limit)]).await,
        next: cursor_at(skipped + limit),
        previous: (skipped > limit).then(|| skipped - limit).and_then(cursor_at),
        skipped,
        matching: ids.len(),
        states,
    }))
}

/// The apps' records with their reasons for waiting. Apps that have been forgotten meanwhile are
/// left out.
pub(super) async fn records(api: &Api, caller: &Caller, ids: &[AppId]) -> Vec<ListedApp> {
    let summary = |&id| api.view.read().apps.get(id).map(|entry| entry.summary().clone());
    let apps: Vec<_> = ids.iter().filter_map(summary).collect();
    let blockers = blockers_of(api, waiting_names(&apps)).await;
    let api = api.session().await;
    let records = with_reasons(&apps, blockers.clone(), caller, &api.catalog);
    let mut blockers = blockers.into_iter();
    let listed = |(summary, app): (&AppSummary, AppRecord)| {
        let reason_parts = if app.waiting > 0 {
            let blocker =
                blockers.next().flatten().map(|it| caller.redaction(&app.name).blocker(it));
            blocker.map(|blocker| wording::blocker_phrase(&blocker, &api.catalog))
        } else {
            broken_dependency(summary)
        };
        ListedApp { app, reason_parts }
    };
    apps.iter().zip(records).map(listed).collect()
}
