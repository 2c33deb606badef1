//! What all the writes have in common: a time limit, and the reading of a failure.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::core::Status;
use serde_json::Value;

use crate::kubernetes::state::Outcome;
use crate::spec::wording::printable;

/// A call that takes longer may or may not have had its effect.
const CALL_TIME_MAX: Duration = Duration::from_secs(30);

/// A call that failed keeps its place among those in flight for so long, or for as long as the
/// server asks. That spares a server that is overloaded or down.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Failure(pub kube::Error);

pub async fn within_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let answer = tokio::time::timeout(CALL_TIME_MAX, call).await;
    answer.unwrap_or_else(|late| Err(kube::Error::Service(late.into()))).map_err(Failure)
}

pub async fn send(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> kube::Result<()> {
    let mut request = request.map_err(kube::Error::BuildRequest)?;
    // The API server would otherwise look for unknown fields, only to warn of them.
    if request.method() == http::Method::POST {
        let uri = format!("{}&fieldValidation=Ignore", request.uri());
        *request.uri_mut() = uri.parse().expect("it was a URI with a query");
    }
    client.request_text(request).await.map(drop)
}

pub fn stamp(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

impl Failure {
    pub fn status(&self) -> Option<&Status> {
        if let kube::Error::Api(status) = &self.0 { Some(status) } else { None }
    }

    /// Whether the object has changed or gone, which the watch will show.
    pub fn is_outdated(&self) -> bool {
        self.status().is_some_and(|status| matches!(status.code, 404 | 409))
    }

    pub fn log(&self, subject: &str) {
        if !self.is_outdated() {
            tracing::warn!("cannot write {subject}: {}", self.cause());
        }
    }

    /// For a log. The library's own text for an answer of the server ends in a dump of its fields.
    pub fn cause(&self) -> String {
        let cause = self.status().map_or_else(|| self.0.to_string(), |it| it.message.clone());
        printable(cause.trim()).to_string()
    }

    pub fn pause(&self) -> Duration {
        let asked =
            self.status().and_then(|it| it.details.as_ref()).map(|it| it.retry_after_seconds);
        Duration::from_secs(asked.unwrap_or(0).into()).clamp(PAUSE, CALL_TIME_MAX)
    }

    pub fn outcome(&self) -> Outcome {
        match self.status() {
            Some(status) if matches!(status.code, 400 | 403 | 422) => {
                Outcome::Refused(status.message.clone())
            }
            Some(status) if status.code == 429 => Outcome::Throttled,
            _ => Outcome::Unknown,
        }
    }
}
