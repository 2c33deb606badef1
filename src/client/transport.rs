//! Sends calls with the token, to the one server that it is for.

use std::io::Read;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, BodyReader};

use super::target::Endpoint;
use super::{Error, Result, Target};
use crate::data_dir::LocalServer;
use crate::wire::tls::{crypto_provider, read_certificates};
use crate::wire::{BODY_BYTES_MAX, Token, WayToServer};

const CONNECT_WAIT: Duration = Duration::from_secs(10);

/// Enough for all the threads of `run` or of an agent, so that no keystroke waits for a handshake.
const IDLE_CONNECTIONS_MAX: usize = 10;

#[derive(Debug)]
pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    /// A name, and the reference that is sent in its place.
    pub(super) pinned: Option<(String, String)>,
    way: WayToServer,
}

impl Client {
    /// Uses ALLOTTER_TOKEN if it is set for that server, then a login's token, and then that in the server's data directory.
    pub fn connect(target: &Target) -> miette::Result<Self> {
        let token = target.token_from_environment()?;
        if token.is_none()
            && let Some((target, token)) = target.logged_in()?
        {
            return Self::with_token(&target, Some(token));
        }
        Self::with_token(target, token)
    }

    /// Like [`Client::connect`], whatever the environment says.
    pub fn with_token(target: &Target, token: Option<Token>) -> miette::Result<Self> {
        let config = Agent::config_builder()
            // Either would hand the token to somebody else.
            .proxy(None)
            .max_redirects(0)
            .tls_config(tls_config(target)?)
            .http_status_as_error(false)
            .max_idle_connections_per_host(IDLE_CONNECTIONS_MAX)
            .timeout_connect(Some(CONNECT_WAIT));
        let endpoint = target.resolve(token)?;
        let way = WayToServer {
            url: endpoint.url.clone(),
            ca_file: target.ca_file.as_deref().and_then(|path| std::path::absolute(path).ok()),
            allow_plain_http: target.allow_plain_http,
        };
        Ok(Self { agent: config.build().new_agent(), endpoint, way, pinned: None })
    }

    /// A client that calls with another token, over the same connections.
    pub fn for_token(&self, token: Token) -> Self {
        let endpoint = Endpoint { url: self.endpoint.url.clone(), token, local: None };
        Self { agent: self.agent.clone(), endpoint, way: self.way.clone(), pinned: None }
    }

    pub fn way(&self) -> &WayToServer {
        &self.way
    }

    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// Any call without a body. `path` starts with `/`.
    pub fn call<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.decode(self.send(method, path, &[])?)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &(impl Serialize + ?Sized),
    ) -> Result<T> {
        let body = serde_json::to_vec(body).map_err(Error::Unwritable)?;
        self.decode(self.send(Method::POST, path, &body)?)
    }

    /// Posts an agent's call with a timeout, since an agent must notice a connection that has gone
    /// dead.
    pub fn post_for_node<T: DeserializeOwned>(
        &self,
        node: &str,
        verb: &str,
        body: &impl Serialize,
        patience: Duration,
    ) -> Result<T> {
        self.post_within(patience, &format!("{}/{verb}", super::path_of("nodes", node)), body)
    }

    pub(super) fn post_within<T: DeserializeOwned>(
        &self,
        patience: Duration,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).map_err(Error::Unwritable)?;
        self.decode(self.send_within(Some(patience), Method::POST, path, &body)?)
    }

    /// A read that the server holds back for a while. The timeout shows up a connection that has gone dead.
    pub(super) fn get_within<T: DeserializeOwned>(
        &self,
        patience: Duration,
        path: &str,
    ) -> Result<T> {
        self.decode(self.send_within(Some(patience), Method::GET, path, &[])?)
    }

    /// Sends JSON that is written already, and returns the body of a successful reply.
    pub fn send(&self, method: Method, path: &str, json: &[u8]) -> Result<BodyReader<'static>> {
        self.send_within(None, method, path, json)
    }

    fn send_within(
        &self,
        patience: Option<Duration>,
        method: Method,
        path: &str,
        json: &[u8],
    ) -> Result<BodyReader<'static>> {
        let Endpoint { url, token, local } = &self.endpoint;
        // It may have started again, on another port.
        let stopped = local.as_ref().filter(|server| !server.is_running());
        let find = |server: &LocalServer| {
            LocalServer::at(&server.data_dir)?.ok_or_else(|| miette::miette!("it has stopped"))
        };
        let again = stopped.map(find);
        let again = again.transpose().map_err(|cause| self.no_answer(cause))?;
        let url = again.as_ref().map_or(url, |server| &server.url);
        if json.len() > BODY_BYTES_MAX {
            return Err(Error::TooLarge);
        }
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}{path}"))
            .header(AUTHORIZATION, format!("Bearer {}", token.reveal()))
            .header(CONTENT_TYPE, "application/json")
            .body(json);
        let response = request.map_err(ureq::Error::from).and_then(|request| {
            self.agent.run(self.agent.configure_request(request).timeout_global(patience).build())
        });
        let (head, body) = response.map_err(|error| self.failure(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body.into_reader());
        }
        Err(match (self.decode(body.into_reader()), head.status.as_u16()) {
            (Ok(problem), _) => Error::Refused(problem),
            // A proxy answers so for a server that is down.
            (Err(_), 502..=504) => self.no_answer(head.status),
            (Err(_), _) => self.garbled(head.status),
        })
    }

    fn decode<T: DeserializeOwned>(&self, mut body: impl Read) -> Result<T> {
        let mut json = Vec::new();
        body.read_to_end(&mut json).map_err(|error| self.no_answer(error))?;
        serde_json::from_slice(&json).map_err(|error| self.garbled(error))
    }

    fn failure(&self, error: &ureq::Error) -> Error {
        let in_tls = match error {
            ureq::Error::Rustls(error) => Some(error),
            ureq::Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
            _ => None,
        };
        match in_tls {
            Some(cause) => Error::Tls { url: self.url().into(), cause: Box::new(cause.clone()) },
            None => self.no_answer(error),
        }
    }

    fn no_answer(&self, cause: impl ToString) -> Error {
        Error::NoAnswer { url: self.url().into(), cause: cause.to_string() }
    }

    fn garbled(&self, cause: impl ToString) -> Error {
        Error::Garbled { url: self.url().into(), cause: cause.to_string() }
    }
}

fn tls_config(target: &Target) -> miette::Result<TlsConfig> {
    let named = target.ca_file.as_deref().map(read_certificates).transpose()?;
    let roots = named.map_or(RootCerts::PlatformVerifier, |roots| {
        roots.iter().map(|root| Certificate::from_der(root).to_owned()).into()
    });
    let provider = crypto_provider();
    Ok(TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build())
}
