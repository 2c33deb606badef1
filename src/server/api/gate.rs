//! What every call passes on its way in: the token, its rights, and the bounds on calls in flight.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{Bytes, Data};
use actix_web::{HttpMessage, ResponseError, Route};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::concurrency::{CallPermits, ConcurrencyLimiter, Permits};
use super::{Access, Api, Caller, Keyring, Problem};

#[derive(Debug)]
pub struct Gate {
    api: Data<Api>,
    keyring: Data<Keyring>,
    limiter: ConcurrencyLimiter,
}

impl Gate {
    pub fn new(api: Data<Api>, keyring: Data<Keyring>) -> Self {
        Self { api, keyring, limiter: ConcurrencyLimiter::new() }
    }

    pub fn guard(gate: &Data<Self>, access: Access, route: Route) -> Route {
        if access == Access::Anyone {
            return route;
        }
        let gate = gate.clone();
        route.wrap(from_fn(move |request, next| admit(gate.clone(), access, request, next)))
    }

    fn identify(&self, request: &ServiceRequest) -> Result<Caller, Problem> {
        let header = request.headers().get(AUTHORIZATION);
        let header = header.ok_or_else(|| unauthorized("a token is needed"))?;
        let caller = header.to_str().ok().and_then(|header| self.keyring.identify(header));
        caller.ok_or_else(|| unauthorized("the token is not valid"))
    }

    async fn serve(
        &self,
        access: Access,
        caller: Caller,
        request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        let CallPermits { own, shared: _shared } = match access {
            Access::Agents => {
                CallPermits { own: self.limiter.stream(&caller)?, ..CallPermits::default() }
            }
            _ => self.limiter.call(&caller).await?,
        };
        if access == Access::Managers {
            let name = request.match_info().load::<(String,)>();
            let (name,) = name.map_err(|error| Problem::invalid(error.to_string()))?;
            let app = self.api.session().await.managed_app(&caller, &name)?;
            request.extensions_mut().insert(app);
        }
        request.extensions_mut().insert(caller.clone());
        let (request, response) = next.call(request).await?.into_parts();
        let (head, body) = response.into_parts();
        let answer = match body.try_into_bytes() {
            Ok(whole) => Answer { body: whole.boxed(), revoked: None, _place: own },
            Err(body) => {
                let _place = self.limiter.stream(&caller)?;
                Answer { body, revoked: Some(caller.revoked().boxed_local()), _place }
            }
        };
        Ok(ServiceResponse::new(request, head.set_body(answer.boxed())))
    }
}

async fn admit(
    gate: Data<Gate>,
    access: Access,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let caller = gate.identify(&request)?;
    access.check(&caller)?;
    // On a task of its own, the call keeps its permits until the scheduler has answered, even if
    // the caller hangs up.
    let call = actix_web::rt::spawn(async move {
        tokio::select! {
            biased;
            () = caller.clone().revoked() => Err(unauthorized(REVOKED).into()),
            response = gate.serve(access, caller, request, next) => response,
        }
    });
    call.await.map_err(|_| Problem::failed())?
}

const REVOKED: &str = "the token has been revoked";

fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail).field("Authorization").help(
        "send `Authorization: Bearer TOKEN`; the admin's is in admin.token in the server's data directory",
    )
}

/// A body that keeps its caller's permits until it has been sent.
struct Answer {
    body: BoxBody,
    /// Breaks a stream off, so that its reader does not take it for whole.
    revoked: Option<LocalBoxFuture<'static, ()>>,
    _place: Permits,
}

impl MessageBody for Answer {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if self.revoked.take_if(|revoked| revoked.poll_unpin(context).is_ready()).is_some() {
            return Poll::Ready(Some(Err(REVOKED.into())));
        }
        Pin::new(&mut self.body).poll_next(context)
    }
}

/// The router's own 404 and 405 have no body.
pub async fn explain_routing_error(
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    if !response.status().is_client_error() || response.headers().contains_key(CONTENT_TYPE) {
        return Ok(response);
    }
    let request = response.request();
    let detail = format!("there is no call {} {}", request.method(), request.path());
    let problem = Problem::new(response.status(), detail).help("/openapi.json lists the calls");
    let mut explained = problem.error_response();
    if let Some(allowed) = response.headers().get(ALLOW) {
        explained.headers_mut().insert(ALLOW, allowed.clone());
    }
    Ok(response.into_response(explained))
}
