//! `GET /v1/usage`: the hours that were held, from the history.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use allotter_actors::model::Time;
use serde::Deserialize;
use tokio::sync::Mutex;
use utoipa::IntoParams;

use super::input::Query;
use super::{Api, Problem, blocking, long_answer};
use crate::history::{ByResource, Hours, Reader, Subject};
use crate::spec::dates;
use crate::wire::{By, ResourceHours, UsageRecord, UsageReport};

/// Held while a report is made. Any user may ask for one, and reports side by side could take every
/// core from the scheduler.
pub(super) static REPORTING: Mutex<()> = Mutex::const_new(());

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    /// `queue` if left out.
    #[param(inline)]
    by: Option<By>,
    /// A date as `allotter usage` takes it, such as `2027-01-02`, in UTC. From the start if left out.
    from: Option<String>,
    /// A day or a month is included whole. Until now if left out.
    to: Option<String>,
}

/// Add up the hours that queues, users or apps have held
///
/// Runs are cut to the range, and running tasks count so far. The report has everything that the
/// server has answered before the call.
#[utoipa::path(get, path = "/v1/usage", tag = "apps", params(UsageQuery),
    responses((status = 200, description = "One row for each that has held anything.", body = UsageReport)))]
pub async fn add_up_usage(
    api: Data<Api>,
    Query(UsageQuery { by, from, to }): Query<UsageQuery>,
) -> Result<HttpResponse, Problem> {
    let range = dates::range(from.as_deref(), to.as_deref(), Time::wall_clock())
        .map_err(|error| Problem::at(StatusCode::BAD_REQUEST, error))?;
    let (history, turn) = (api.history()?.clone(), REPORTING.lock().await);
    let add_up = move |reader: &Reader| {
        let rows = reader.usage(by.unwrap_or_default(), range.clone())?;
        Ok(UsageReport {
            items: rows.into_iter().map(record).collect(),
            from: range.start.as_secs_f64(),
            to: range.end.min(reader.now()).max(range.start).as_secs_f64(),
            history_begins_at: reader.begins_at().as_secs_f64(),
        })
    };
    let (report, turn) = blocking(move || Ok((history.read(add_up)?, turn))).await?;
    let answer = long_answer(move || report).await;
    drop(turn);
    answer
}

fn record((Subject { app, user, partition, queue }, all): (Subject, ByResource)) -> UsageRecord {
    let pick = |is_listed: fn(&Hours) -> bool, of: fn(&Hours) -> f64| {
        let listed = all.iter().filter(|(_, hours)| is_listed(hours));
        ResourceHours(listed.map(|(resource, hours)| (resource.clone(), of(hours))).collect())
    };
    let is_measured = |hours: &Hours| hours.measured > 0.0 || hours.used > 0.0;
    UsageRecord {
        app,
        user,
        queue,
        partition,
        hours: pick(|hours| hours.held > 0.0, |hours| hours.held),
        lost: pick(|hours| hours.lost > 0.0, |hours| hours.lost),
        measured: pick(is_measured, |hours| hours.measured),
        used: pick(is_measured, |hours| hours.used),
    }
}
