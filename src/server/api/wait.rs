//! `/v1/apps/{name}/wait`: an answer that comes when the app has ended.

use std::io;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use actix_web::web::{Bytes, Data, Path, ReqData};
use allotter_actors::model::App;
use serde::Deserialize;
use utoipa::IntoParams;

use super::apps::detailed;
use super::input::Query;
use super::lookup::Purpose;
use super::{Api, Caller, Problem};
use crate::wire::AppRecord;

const SECONDS_DEFAULT: u64 = 30;
const SECONDS_MAX: u64 = 300;

/// A busy server commits thousands of times a second, and each waiter looks no more often than this.
const LOOK_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Timeout {
    /// Seconds after which the answer comes in any case: 30 by default, and never more than 300.
    timeout: Option<u64>,
}

/// Wait for an app to end
#[utoipa::path(get, path = "/v1/apps/{name}/wait", tag = "apps", params(("name" = String, Path), Timeout),
    responses((status = 200, description = "The app, once it has ended or the timeout has passed.", body = AppRecord)))]
pub async fn wait(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
    Query(Timeout { timeout }): Query<Timeout>,
) -> Result<HttpResponse, Problem> {
    let app = api.session().await.find_app(&caller, &name, Purpose::Read)?;
    let timeout = Duration::from_secs(timeout.unwrap_or(SECONDS_DEFAULT).min(SECONDS_MAX));
    // As a stream, the call takes none of the few turns in which its caller is served.
    let answer = futures_util::stream::once(async move {
        let _ = tokio::time::timeout(timeout, until_ended(&api, &app)).await;
        let record = detailed(&api.session().await, &caller, &app)
            .map_err(|_| io::Error::other("the app has been forgotten"))?;
        Ok::<_, io::Error>(Bytes::from(serde_json::to_vec(&record)?))
    });
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(answer))
}

async fn until_ended(api: &Api, app: &App) {
    let mut commits = api.view.commits();
    while !api.view.has_ended(app) {
        drop(tokio::join!(commits.changed(), tokio::time::sleep(LOOK_PAUSE)));
    }
}
