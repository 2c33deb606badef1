//! What every call passes on its way in: the token, its rights, and the bounds on calls in flight.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE};
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{Bytes, Data};
use actix_web::{HttpMessage, ResponseError, Route};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::concurrency::{CallPermits, ConcurrencyLimiter, Permits};
use super::lookup::Purpose;
use super::{Access, Api, Caller, Keyring, Problem, sight};
use crate::wire::Token;

/// Whose calls a listener takes.
#[derive(Clone, Debug)]
pub enum Callers {
    Clients(Data<Keyring>),
    /// Standbys, each for a caller that it has identified.
    Replicas,
}

/// What a route asks of the gate.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub access: Access,
    /// Whether a standby passes its `GET` calls on.
    pub is_for_leader: bool,
}

#[derive(Debug)]
pub struct Gate {
    api: Data<Api>,
    callers: Callers,
    limiter: ConcurrencyLimiter,
}

impl Gate {
    pub fn new(api: Data<Api>, callers: Callers) -> Self {
        Self { api, callers, limiter: ConcurrencyLimiter::new() }
    }

    pub fn guard(gate: &Data<Self>, terms: Terms, route: Route) -> Route {
        if terms.access == Access::Anyone {
            return route;
        }
        let gate = gate.clone();
        route.wrap(from_fn(move |request, next| admit(gate.clone(), terms, request, next)))
    }

    async fn identify(&self, request: &ServiceRequest) -> Result<Caller, Problem> {
        let header = request.headers().get(AUTHORIZATION);
        let header = header.ok_or_else(|| self.unauthorized("a token is needed"))?;
        let invalid = || self.unauthorized("the token is not valid");
        let token = header.to_str().ok().and_then(Token::from_header).ok_or_else(invalid)?;
        if let Callers::Clients(keyring) = &self.callers
            && let Some(caller) = keyring.identify(&token).await?
        {
            return Ok(caller);
        }
        let of_task = self.api.agents.as_ref().and_then(|it| it.credentials().identify(&token));
        if let Some((owner, validity)) = of_task {
            return Ok(Caller::of_task(owner, validity));
        }
        let replica = self.api.replica.as_ref().ok_or_else(invalid)?;
        match self.callers {
            Callers::Clients(_) => replica.identify(&token).await?.ok_or_else(invalid),
            Callers::Replicas => replica.identify_forwarded(&token, request.headers()).await,
        }
    }

    fn unauthorized(&self, detail: &str) -> Problem {
        let help = self.api.replica.as_ref().and_then(|replica| replica.token_help()).unwrap_or(
            "send `Authorization: Bearer TOKEN`; the admin's is in admin.token in the server's data directory",
        );
        Problem::new(StatusCode::UNAUTHORIZED, detail).field("Authorization").help(help)
    }

    /// The leader's answer, or else that of the route's handler.
    async fn answer(
        &self,
        Terms { access, is_for_leader }: Terms,
        caller: &Caller,
        request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        if let (Some(replica), Callers::Clients(_)) = (&self.api.replica, &self.callers)
            && is_for_leader
            && request.method() == Method::GET
            && let Some(answer) = replica.ask_leader(caller, request.request()).await?
        {
            return Ok(request.into_response(answer));
        }
        let name = || {
            let name = request.match_info().load::<(String,)>();
            name.map(|(name,)| name).map_err(|error| Problem::invalid(error.to_string()))
        };
        match access {
            Access::Managers => {
                let api = self.api.session().await;
                let app = api.find_app(caller, &name()?, Purpose::Manage)?;
                request.extensions_mut().insert(api.check_manages(caller, app)?);
            }
            Access::AppTenants => {
                let app = sight::visible_app(&self.api, caller, &name()?).await?;
                request.extensions_mut().insert(app);
            }
            Access::NodeTenants => sight::check_nodes(&self.api, caller).await?,
            _ => {}
        }
        request.extensions_mut().insert(caller.clone());
        next.call(request).await
    }

    async fn serve(
        &self,
        terms: Terms,
        caller: Caller,
        request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        let CallPermits { own, shared: _shared } = match terms.access {
            Access::Agents => {
                CallPermits { own: self.limiter.stream(&caller)?, ..CallPermits::default() }
            }
            _ => self.limiter.call(&caller).await?,
        };
        let (request, response) = self.answer(terms, &caller, request, next).await?.into_parts();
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
    terms: Terms,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let caller = gate.identify(&request).await?;
    terms.access.check(&caller, request.method())?;
    // On a task of its own, the call keeps its permits until the scheduler has answered, even if
    // the caller hangs up.
    let call = actix_web::rt::spawn(async move {
        tokio::select! {
            biased;
            () = caller.clone().revoked() => Err(gate.unauthorized(REVOKED).into()),
            response = gate.serve(terms, caller, request, next) => response,
        }
    });
    call.await.map_err(|_| Problem::failed())?
}

const REVOKED: &str = "the token has been revoked, or has ended";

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
