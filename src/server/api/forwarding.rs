//! Passes a standby's reads on to the leader, over TLS with the certificate that the Lease names.
//!
//! The caller's token stays here, since whoever may write the Lease chooses where a call goes. The
//! standby sends its own token, which the API server does not take, and says who is calling.

use std::path::PathBuf;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{HttpRequest, HttpResponse};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::client::Body;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tower::BoxError;
use ureq::http::header::{AUTHORIZATION, CONTENT_LENGTH};
use ureq::http::{Request, Response};

use super::tls::SELF_SIGNED_NAME;
use super::{Caller, Problem};
use crate::kubernetes::lease::Contact;
use crate::wire::Token;

/// The status with which a replica sends a standby on to the next leader.
pub const NOT_LEADING: StatusCode = StatusCode::MISDIRECTED_REQUEST;

const ORIGIN_HEADER: &str = "allotter-caller";
const HEADERS_OF_CALL: [&str; 2] = ["accept", "last-event-id"];
const HEADERS_OF_ANSWER: [&str; 3] = ["content-type", "cache-control", "retry-after"];

const CONNECT_WAIT: Duration = Duration::from_secs(2);
/// A stream has a heartbeat more often than this.
const SILENCE_MAX: Duration = Duration::from_secs(45);

/// For whom a standby asks.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Cluster(UserInfo),
    /// The holder of one of the standby's own tokens.
    Keyring {
        user: String,
    },
}

impl Origin {
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        serde_json::from_slice(&BASE64_STANDARD.decode(headers.get(ORIGIN_HEADER)?).ok()?).ok()
    }

    fn of(caller: &Caller) -> Self {
        match &caller.cluster_user {
            Some(user) => Self::Cluster(user.info.clone()),
            None => Self::Keyring { user: caller.identity.user.clone() },
        }
    }
}

pub struct Forwarder {
    token_file: PathBuf,
    leader: watch::Receiver<Option<Contact>>,
    /// The connections to the last leader that was called.
    client: Mutex<Option<(Contact, kube::Client)>>,
}

impl std::fmt::Debug for Forwarder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Forwarder").field("token_file", &self.token_file).finish_non_exhaustive()
    }
}

pub(super) enum Forwarded {
    Answer(HttpResponse),
    /// The cause of a failure that another try may not meet.
    TryAgain(String),
}

impl Forwarder {
    pub fn new(token_file: PathBuf, leader: watch::Receiver<Option<Contact>>) -> Self {
        Self { token_file, leader, client: Mutex::default() }
    }

    pub async fn forward(
        &self,
        caller: &Caller,
        request: &HttpRequest,
    ) -> Result<Forwarded, Problem> {
        let mut leader = self.leader.clone();
        let Some(contact) = leader.borrow_and_update().clone() else {
            return Ok(Forwarded::TryAgain("the Lease names no leader's address".into()));
        };
        let (token, address) = (self.token().await?, contact.address);
        let call = async {
            let answer =
                self.client_for(contact)?.send(copy_call(request, caller, &token)?).await?;
            copy_answer(answer).await
        };
        Ok(tokio::select! {
            answer = call => answer.map_or_else(|error| {
                let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source());
                Forwarded::TryAgain(format!("the leader at {address}: {}", causes.last().unwrap_or(&*error)))
            }, Forwarded::Answer),
            // A leader that hangs would otherwise keep the call from its successor.
            Ok(()) = leader.changed() => Forwarded::TryAgain("the leader has changed".into()),
        })
    }

    /// Read for each call, since the kubelet renews it.
    async fn token(&self) -> Result<Token, Problem> {
        let cause = match tokio::fs::read_to_string(&self.token_file).await {
            Ok(text) if let Some(token) = Token::parse(&text) => return Ok(token),
            Ok(_) => "it holds no token".into(),
            Err(error) => error.to_string(),
        };
        let detail = format!("this standby cannot use `kubernetes.peers.token_file`: {cause}");
        Err(Problem::new(StatusCode::BAD_GATEWAY, detail))
    }

    fn client_for(&self, contact: Contact) -> Result<kube::Client, BoxError> {
        let mut last = self.client.lock();
        if let Some((_, client)) = last.as_ref().filter(|(called, _)| *called == contact) {
            return Ok(client.clone());
        }
        let mut config = kube::Config::new(format!("https://{}", contact.address).parse()?);
        config.root_cert = Some(vec![contact.certificate.clone()]);
        config.tls_server_name = Some(SELF_SIGNED_NAME.into());
        config.connect_timeout = Some(CONNECT_WAIT);
        config.read_timeout = Some(SILENCE_MAX);
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        *last = Some((contact, client.clone()));
        Ok(client)
    }
}

fn copy_call(
    request: &HttpRequest,
    caller: &Caller,
    token: &Token,
) -> Result<Request<Body>, BoxError> {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let origin = BASE64_STANDARD.encode(serde_json::to_vec(&Origin::of(caller))?);
    let mut call = Request::get(target)
        .header(AUTHORIZATION, format!("Bearer {}", token.reveal()))
        .header(ORIGIN_HEADER, origin);
    for name in HEADERS_OF_CALL {
        for value in request.headers().get_all(name) {
            call = call.header(name, value.as_bytes());
        }
    }
    Ok(call.body(Body::empty())?)
}

async fn copy_answer(answer: Response<Body>) -> Result<HttpResponse, BoxError> {
    let (head, body) = answer.into_parts();
    let status = StatusCode::from_u16(head.status.as_u16())?;
    if status == NOT_LEADING {
        return Err("it has stepped down, or has yet to read the cluster".into());
    }
    let mut copy = HttpResponse::build(status);
    for name in HEADERS_OF_ANSWER {
        if let Some(value) = head.headers.get(name) {
            copy.insert_header((name, value.as_bytes()));
        }
    }
    // An answer of a known length is read whole, so that the call is repeated if it breaks off.
    if head.headers.contains_key(CONTENT_LENGTH) {
        return Ok(copy.body(body.collect_bytes().await?));
    }
    Ok(copy.streaming(body.into_data_stream()))
}
