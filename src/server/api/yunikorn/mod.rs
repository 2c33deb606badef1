//! `/ws/v1`: YuniKorn's read calls, in its names and units. What is not known here is left out.

pub mod apps;
pub mod cluster;
pub mod health;
pub mod metrics;
pub mod nodes;
pub mod queues;
mod tally;
mod units;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::web::Data;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Api, Problem, blocking};
use crate::server::view::QueueSummary;
use crate::spec::Catalog;

const CLUSTER: &str = "allotter";

type Answer = Result<HttpResponse, Problem>;

/// A call that is refused in YuniKorn's form.
struct Refusal(StatusCode, String);

impl Refusal {
    fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{what} not found"))
    }
}

/// No reply has pages, so each is made off the threads that serve calls, and holds up no reload.
async fn answer(
    api: Data<Api>,
    write: impl FnOnce(&Api, &Catalog) -> Result<Vec<u8>, Refusal> + Send + 'static,
) -> Answer {
    let catalog = api.configuration.catalog().await;
    Ok(match blocking(move || Ok(write(&api, &catalog))).await? {
        Ok(body) => HttpResponse::Ok().content_type(ContentType::json()).body(body),
        Err(Refusal(status, message)) => HttpResponse::build(status).json(
            json!({"status_code": status.as_u16(), "message": message, "description": message}),
        ),
    })
}

fn written(reply: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(reply)
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

/// A list whose items are made one at a time, as they are written.
struct Lazy<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// The object without its nulls.
fn known(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Root first, and each queue before its children.
fn queues_of(api: &Api, partition: &str) -> Result<Vec<QueueSummary>, Refusal> {
    let mut queues = api.view.queues();
    queues.retain(|queue| *queue.partition == *partition);
    if queues.is_empty() { Err(Refusal::not_found("Partition")) } else { Ok(queues) }
}

/// The root of each partition. `default` is first, since the web UI's dashboard shows only that one.
fn roots(api: &Api) -> Vec<QueueSummary> {
    let mut roots = api.view.queues();
    roots.retain(|queue| queue.config.path.parent().is_none());
    roots.sort_by_key(|root| !is_default(&root.partition));
    roots
}

fn is_default(partition: &str) -> bool {
    partition == allotter_actors::model::PartitionConfig::DEFAULT_NAME
}
