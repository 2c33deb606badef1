//! `/v1/audit`: the scheduler's check of its own accounts.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};

use super::{Api, Problem, Reply};
use crate::wire::Health;

/// Recompute every total
///
/// Nothing is placed meanwhile, and the time grows with the tasks and nodes. A total that does not
/// agree gets 500.
#[utoipa::path(post, path = "/v1/audit", tag = "server",
    responses((status = 200, description = "All agree.", body = Health)))]
pub async fn audit(api: Data<Api>) -> Reply<Health> {
    let found = api.scheduler.audit().await;
    found.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(Json(Health { status: "ok".into() }))
}
