//! `GET /v1/history`: the work of a range of time, for a replay.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use allotter_actors::model::Time;
use serde::Deserialize;
use tokio::sync::Mutex;
use utoipa::IntoParams;

use super::input::Query;
use super::{Api, Problem, blocking, long_answer};
use crate::history::Reader;
use crate::spec::dates;
use crate::wire::workload::Workload;

const DEFAULT_SPAN: Duration = Duration::from_secs(30 * 86_400);

/// Held while an answer is made, so that only one is in memory twice over.
static READING: Mutex<()> = Mutex::const_new(());

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// A date as `allotter usage` takes it, in UTC. 30 days before the end if left out.
    from: Option<String>,
    /// A day or a month is included whole. Until now if left out.
    to: Option<String>,
}

/// Read the nodes, apps and runs of a range of time
///
/// This is what `allotter replay` replays. It has no commands and no environments.
#[utoipa::path(get, path = "/v1/history", tag = "server", params(HistoryQuery),
    responses((status = 200, description = "The history of that time.", body = Workload)))]
pub async fn read_history(
    api: Data<Api>,
    Query(HistoryQuery { from, to }): Query<HistoryQuery>,
) -> Result<HttpResponse, Problem> {
    let now = Time::wall_clock();
    let mut range = dates::range(from.as_deref(), to.as_deref(), now)
        .map_err(|error| Problem::at(StatusCode::BAD_REQUEST, error))?;
    if from.is_none() {
        range.start = Time::ZERO + range.end.min(now).since(Time::ZERO + DEFAULT_SPAN);
    }
    let (history, schedules_pods) = (api.history()?.clone(), api.agents.is_none());
    let read = move |reader: &Reader| reader.workload(range, schedules_pods);
    let turn = READING.lock().await;
    let (workload, turn) = blocking(move || Ok((history.read(read)?, turn))).await?;
    let answer = long_answer(move || workload).await;
    drop(turn);
    answer
}
