//! What the configuration defines, and the health check.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};

use super::input::{Paging, Query};
use super::{Api, Problem, Reply};
use crate::server::view::Page;
use crate::wire::{Health, List, ProfileRecord, ResourceRecord, Units};

/// Check that the server is ready
#[utoipa::path(get, path = "/healthz", tag = "server", security(()),
    responses((status = 200, description = "It is.", body = Health)))]
pub async fn health(api: Data<Api>) -> Reply<Health> {
    match api.failing_watches.fault() {
        Some(fault) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, fault)),
        None => Ok(Json(Health { status: "ok".into() })),
    }
}

/// List profiles
#[utoipa::path(get, path = "/v1/profiles", tag = "configuration", params(Paging),
    responses((status = 200, description = "A page of profiles, `minimum` and `maximum` among them.",
        body = List<ProfileRecord>)))]
pub async fn list_profiles(
    api: Data<Api>,
    Query(paging): Query<Paging>,
) -> Reply<List<ProfileRecord>> {
    let api = api.session().await;
    paged(api.catalog.profiles(), &paging, |(name, resources)| ProfileRecord {
        name: name.into(),
        resources: Units(api.catalog.amounts(resources)),
    })
}

/// List resources
#[utoipa::path(get, path = "/v1/resources", tag = "configuration", params(Paging),
    responses((status = 200, description = "Each resource and its kind.", body = List<ResourceRecord>)))]
pub async fn list_resources(
    api: Data<Api>,
    Query(paging): Query<Paging>,
) -> Reply<List<ResourceRecord>> {
    let api = api.session().await;
    let record =
        |id| ResourceRecord { name: api.catalog.name(id).to_string(), kind: api.catalog.kind(id) };
    paged(api.catalog.ids(), &paging, record)
}

/// Pages a list by position, which is a sound cursor for lists that only the configuration changes.
fn paged<T, R>(
    all: impl IntoIterator<Item = T>,
    paging: &Paging,
    record: impl Fn(T) -> R,
) -> Reply<List<R>> {
    let (from, limit) = paging.bounds()?;
    let page = Page::take((0..).zip(all).skip_while(|&(position, _)| position < from), limit);
    Ok(Json(List::new(page.items.into_iter().map(record), page.next)))
}
