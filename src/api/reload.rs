//! `/v1/config/reload`.

use actix_web::http::StatusCode;
use actix_web::web::{self, Data, Json};

use super::wire::Reloaded;
use super::{Api, Problem, Reply, Trigger};

/// Read the configuration file again
///
/// All of it is taken or none. Running work goes on, and a queue that is left out drains.
#[utoipa::path(post, path = "/v1/config/reload", tag = "configuration",
    responses((status = 200, description = "What has changed.", body = Reloaded)))]
pub async fn reload(api: Data<Api>) -> Reply<Reloaded> {
    let configuration = api.configuration.clone();
    let done = web::block(move || configuration.reload(Trigger::Call)).await;
    done.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
        .map(Json)
}
