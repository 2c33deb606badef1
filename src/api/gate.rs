//! What every call passes on its way in: the token check, then the bounds on calls in flight.

use std::sync::Arc;
use std::time::Duration;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{HttpMessage, ResponseError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::auth::Caller;
use super::{Authenticator, Problem};

/// The one path that needs no token.
pub const OPEN_PATH: &str = "/healthz";

/// Bounds the scheduler's queue and the bodies in memory. A further call waits for `TURN_WAIT`,
/// with its body unread, and is then refused with 429.
const CALLS_IN_FLIGHT_MAX: usize = 64;
const TURN_WAIT: Duration = Duration::from_secs(10);

/// Decision streams and logs being read. They outlive their calls. One more gets 429.
const STREAMS_MAX: usize = 8192;

#[derive(Debug)]
pub struct Gate {
    callers: Authenticator,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl Gate {
    pub fn new(callers: Authenticator) -> Self {
        let streams = Arc::new(Semaphore::new(STREAMS_MAX));
        Self { callers, calls: Arc::new(Semaphore::new(CALLS_IN_FLIGHT_MAX)), streams }
    }

    pub fn open_stream(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.streams.clone().try_acquire_owned().map_err(|_| busy(STREAMS_MAX, "streams"))
    }

    async fn wait_for_turn(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let turn = tokio::time::timeout(TURN_WAIT, self.calls.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| busy(CALLS_IN_FLIGHT_MAX, "calls"))
    }

    fn identify(&self, request: &ServiceRequest) -> Result<Caller, Problem> {
        let header = request.headers().get(AUTHORIZATION);
        let caller = header.and_then(|header| self.callers.identify(header.to_str().ok()?));
        caller.ok_or_else(|| {
            let detail = if header.is_some() { "the token is not valid" } else { "a token is needed" };
            Problem::new(StatusCode::UNAUTHORIZED, detail).field("Authorization").help(
                "send `Authorization: Bearer TOKEN`; the admin's is in admin.token in the server's data directory",
            )
        })
    }
}

fn busy(limit: usize, what: &str) -> Problem {
    Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{limit} {what} are in flight already"))
        .help("try again shortly")
}

pub async fn admit(
    gate: Data<Gate>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let turn = if request.path() == OPEN_PATH {
        None
    } else {
        let caller = gate.identify(&request)?;
        request.extensions_mut().insert(caller);
        Some(gate.wait_for_turn().await?)
    };
    // On a task of its own, the call keeps its turn until the scheduler has answered, even if the
    // caller hangs up.
    let call = actix_web::rt::spawn(async move {
        let response = next.call(request).await;
        drop(turn);
        response
    });
    let failed = |_| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the call failed; see the server's log")
    };
    call.await.map_err(failed)?.map(explain_routing_error)
}

/// The router's own 404 and 405 have no body.
fn explain_routing_error(response: ServiceResponse) -> ServiceResponse {
    if !response.status().is_client_error() || response.headers().contains_key(CONTENT_TYPE) {
        return response;
    }
    let request = response.request();
    let detail = format!("there is no call {} {}", request.method(), request.path());
    let problem = Problem::new(response.status(), detail).help("/openapi.json lists the calls");
    let mut explained = problem.error_response();
    if let Some(allowed) = response.headers().get(ALLOW) {
        explained.headers_mut().insert(ALLOW, allowed.clone());
    }
    response.into_response(explained)
}
