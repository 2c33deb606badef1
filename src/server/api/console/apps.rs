//! Searching apps, and one app with its wait in words.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{App, AppId, QueuePath, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::mentions;
use crate::server::api::apps::{blockers_of, detailed, waiting_names, with_reasons};
use crate::server::api::filter::is_under;
use crate::server::api::input::{Query, page_size};
use crate::server::api::sight::Sight;
use crate::server::api::why::explain;
use crate::server::api::{Api, Caller, Reply, blocking};
use crate::spec::Why;
use crate::wire::{AppRecord, AppState};

const PAGE_DEFAULT: usize = 50;
const PAGE_MAX: usize = 500;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct AppSearch {
    /// A part of the app's name, title, user or queue, in any case.
    search: String,
    #[param(inline)]
    state: Option<AppState>,
    partition: Option<String>,
    /// This queue, and those below it.
    queue: Option<String>,
    user: Option<String>,
    /// The `next` or `previous` of another page.
    cursor: Option<u64>,
    /// Apps in a page: 50 by default, and never more than 500.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

impl AppSearch {
    /// Tests all but the state.
    fn test(&self) -> impl Fn(&App) -> bool {
        let queue = self.queue.as_deref().map(|queue| QueuePath::new(queue.trim()));
        let (sought, user) = (self.search.trim(), self.user.as_deref().map(str::trim));
        move |app| {
            let (owner, path) = (app.request.owner.user.as_str(), app.queue.as_str());
            let title = app.request.title.as_deref().unwrap_or_default();
            self.partition.as_deref().is_none_or(|name| *name == *app.request.partition)
                && user.is_none_or(|user| user == owner)
                && queue.as_ref().is_none_or(|queue| is_under(&app.queue, queue))
                && [&**app.name(), title, owner, path].iter().any(|text| mentions(text, sought))
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FoundApps {
    items: Vec<AppRecord>,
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
            if sight.shows_app(app) && matches(app) {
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
pub(super) async fn records(api: &Api, caller: &Caller, ids: &[AppId]) -> Vec<AppRecord> {
    let summary = |&id| api.view.read().apps.get(id).map(|entry| entry.summary().clone());
    let apps: Vec<_> = ids.iter().filter_map(summary).collect();
    let blockers = blockers_of(api, waiting_names(&apps)).await;
    with_reasons(&apps, blockers, caller, &api.session().await.catalog)
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DescribedApp {
    app: AppRecord,
    /// What `allotter why` prints. Empty if no task waits.
    why: Vec<WhySection>,
    /// Whether the caller may cancel it and read its logs.
    manages: bool,
}

#[derive(Debug, Serialize, ToSchema)]
struct WhySection {
    heading: String,
    lines: Vec<String>,
}

/// Show an app, and say in words why it waits
#[utoipa::path(get, path = "/v1/console/apps/{name}", tag = "console", params(("name" = String, Path)),
    responses((status = 200, description = "The app.", body = DescribedApp)))]
pub async fn describe_app(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<DescribedApp> {
    let explanation = explain(&api, &app).await;
    let api = api.session().await;
    let (redaction, now) = (caller.redaction(app.name()), Time::wall_clock());
    let why = explanation.map(|found| Why::redacted(&found, redaction, &api.catalog, now));
    let sections = why.iter().flat_map(Why::sections).filter(|(_, lines)| !lines.is_empty());
    Ok(Json(DescribedApp {
        app: detailed(&api, &caller, &app)?,
        why: sections
            .map(|(heading, lines)| WhySection { heading: heading.into(), lines })
            .collect(),
        manages: api.manages(&caller, &app),
    }))
}
