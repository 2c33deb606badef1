//! `/v1/config/reload`.

use actix_web::web::{Data, Json};

use super::{Api, Reply, Trigger, blocking};
use crate::wire::Reloaded;

/// Read the configuration file again
///
/// All of it is taken or none. Running work goes on, and a queue that is left out drains.
#[utoipa::path(post, path = "/v1/config/reload", tag = "configuration",
    responses((status = 200, description = "What has changed.", body = Reloaded)))]
pub async fn reload(api: Data<Api>) -> Reply<Reloaded> {
    let configuration = api.configuration.clone();
    blocking(move || configuration.reload(Trigger::Call)).await.map(Json)
}
