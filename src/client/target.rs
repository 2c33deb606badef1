//! Decides which server to call, and with which token.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use miette::{Result, WrapErr, bail, ensure, miette};
use ureq::http::Uri;

use super::{Login, Logins, kubeconfig};
use crate::data_dir::{LocalServer, state_dir};
use crate::spec::file::{name_of, read_text};
use crate::wire::{
    CA_FILE_VARIABLE, DATA_DIR_VARIABLE, KUBE_CONTEXT_VARIABLE, PLAIN_HTTP_VARIABLE,
    SERVER_VARIABLE, TOKEN_VARIABLE, Token,
};

pub(super) const HOW_TO_START: &str =
    "start one with `allotter serve`, or name one with --server or ALLOTTER_SERVER";

/// Where the server is. With neither part, it is that of the latest login, or else the one that this account
/// runs on this machine.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Finding the server")]
pub struct Target {
    /// The server's URL. A server of another machine or account also needs a login or ALLOTTER_TOKEN
    #[arg(long, env = SERVER_VARIABLE, value_name = "URL", hide_env_values = true)]
    pub server: Option<String>,
    /// The server's data directory, to choose among several on this machine
    #[arg(long, env = DATA_DIR_VARIABLE, value_name = "DIR", hide_env_values = true)]
    pub data_dir: Option<PathBuf>,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, env = CA_FILE_VARIABLE, value_name = "FILE", hide_env_values = true)]
    pub ca_file: Option<PathBuf>,
    /// Send the token unencrypted to an http:// server beyond loopback
    #[arg(long, env = PLAIN_HTTP_VARIABLE, hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub allow_plain_http: bool,
    /// Sign in to the named server with the token of this context in your kubeconfig
    #[arg(long, env = KUBE_CONTEXT_VARIABLE, value_name = "CONTEXT", hide_env_values = true)]
    pub kube_context: Option<String>,
    /// The variable that names another server than an option does.
    #[arg(skip)]
    pub overruled_variable: Option<&'static str>,
}

/// Which of the options that choose a [`Target`] were on the command line.
#[derive(Clone, Copy, Debug)]
pub struct Given {
    pub server: bool,
    pub data_dir: bool,
    pub ca_file: bool,
    pub allow_plain_http: bool,
    pub kube_context: bool,
    /// True for an agent, whose `--data-dir` is its own and names no server.
    pub data_dir_is_own: bool,
}

impl Given {
    /// Reads a command line whose innermost subcommand has a [`Target`].
    pub fn in_matches(mut matches: &ArgMatches, data_dir_is_own: bool) -> Self {
        while let Some((_, inner)) = matches.subcommand() {
            matches = inner;
        }
        let has = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        Self {
            server: has("server"),
            data_dir: has("data_dir") && !data_dir_is_own,
            ca_file: has("ca_file"),
            allow_plain_http: has("allow_plain_http"),
            kube_context: has("kube_context"),
            data_dir_is_own,
        }
    }
}

#[derive(Debug)]
pub(super) struct Endpoint {
    pub url: String,
    pub token: Token,
    /// Set if the URL came from a data directory. The URL is valid only while that server runs.
    pub local: Option<LocalServer>,
}

impl Target {
    /// clap has filled each field from its option, or else from its variable. But the variables
    /// describe one server together, so where an option names another, none of them counts.
    pub fn prefer_options(&mut self, given: Given) {
        if !given.server && !given.data_dir {
            return;
        }
        if !given.server {
            self.server = None;
        }
        let chosen = match &self.server {
            Some(server) => base_url(server, true).ok(),
            None => self.data_dir.as_deref().and_then(url_in),
        };
        let is_chosen = |url: Option<String>| {
            url.zip(chosen.as_ref()).is_some_and(|(url, chosen)| is_same_server(&url, chosen))
        };
        if !given.data_dir && !given.data_dir_is_own {
            self.data_dir.take_if(|data_dir| !is_chosen(url_in(data_dir)));
        }
        let server = std::env::var(SERVER_VARIABLE).ok().filter(|url| !url.is_empty());
        let data_dir = std::env::var_os(DATA_DIR_VARIABLE).filter(|_| !given.data_dir_is_own);
        let server = server.and_then(|url| base_url(&url, true).ok());
        // A cluster's credential goes only to the server that was named together with its context.
        self.kube_context.take_if(|_| !given.kube_context && !is_chosen(server.clone()));
        let (variable, url) = match (server, data_dir) {
            (Some(url), _) => (SERVER_VARIABLE, Some(url)),
            (None, Some(data_dir)) => (DATA_DIR_VARIABLE, url_in(data_dir.as_ref())),
            (None, None) => return,
        };
        if !is_chosen(url) {
            self.overruled_variable = Some(variable);
            self.ca_file.take_if(|_| !given.ca_file);
            self.allow_plain_http &= given.allow_plain_http;
        }
    }

    /// The token of the kubeconfig's context if one is named, and otherwise ALLOTTER_TOKEN.
    pub fn token_from_environment(&self) -> Result<Option<Token>> {
        if let Some(context) = self.kube_context.as_deref().filter(|name| !name.is_empty()) {
            let server = self.server.as_deref().filter(|url| !url.is_empty()).ok_or_else(|| {
                let help = format!("name it with --server or {SERVER_VARIABLE}");
                miette!(help = help, "a kubeconfig's token is sent only to a server that you name")
            })?;
            // Checked first, so that no plugin asks for a login in vain.
            base_url(server, self.allow_plain_http)?;
            return kubeconfig::token(Some(context)).map(Some);
        }
        let Some(text) = token_text().filter(|_| self.overruled_variable.is_none()) else {
            return Ok(None);
        };
        let token = text.to_str().and_then(Token::parse);
        token.map(Some).ok_or_else(|| miette!("{TOKEN_VARIABLE} does not hold a token"))
    }

    pub fn named_url(&self, allow_plain_http: bool) -> Result<Option<String>> {
        let named = self.server.as_deref().filter(|url| !url.is_empty());
        named.map(|url| base_url(url, allow_plain_http)).transpose()
    }

    /// The target and token of the login to the named server, or of the latest if nothing is named.
    pub(super) fn logged_in(&self) -> Result<Option<(Self, Token)>> {
        let named = self.named_url(true)?;
        if named.is_none() && self.data_dir.is_some() {
            return Ok(None);
        }
        let Some(Login { way, token }) = Logins::load()?.take(named.as_deref()) else {
            return Ok(None);
        };
        let target = Self {
            server: Some(way.url),
            ca_file: self.ca_file.clone().or(way.ca_file),
            allow_plain_http: way.allow_plain_http,
            ..Self::default()
        };
        Ok(Some((target, token)))
    }

    /// A token from disk is paired only with the URL that was recorded beside it.
    pub(super) fn resolve(&self, token: Option<Token>) -> Result<Endpoint> {
        let Some(named) = self.server.as_deref().filter(|url| !url.is_empty()) else {
            return Endpoint::local(self.only_server()?, token);
        };
        let url = base_url(named, self.allow_plain_http)?;
        if let Some(token) = token {
            return Ok(Endpoint { url, token, local: None });
        }
        let running = self.running().wrap_err_with(|| format!("no token for {url}"))?;
        let local = running.into_iter().find(|local| is_same_server(&url, &local.url));
        match (local, token_text().and(self.overruled_variable)) {
            (Some(local), _) => Endpoint::local(local, None),
            (None, Some(variable)) => bail!(
                help = format!("if the token is for {url}, set {SERVER_VARIABLE} to that"),
                "no token for {url}: {TOKEN_VARIABLE} is for the server that {variable} names"
            ),
            (None, None) => bail!(
                help = format!(
                    "give `allotter login` a token from `allotter token create` or set {TOKEN_VARIABLE} to one, name your --kube-context, or start a server with `allotter serve`"
                ),
                "no token for {url}: this account runs no server there"
            ),
        }
    }

    fn running(&self) -> Result<Vec<LocalServer>> {
        match &self.data_dir {
            Some(data_dir) => Ok(LocalServer::at(data_dir)?.into_iter().collect()),
            None => LocalServer::all(),
        }
    }

    fn only_server(&self) -> Result<LocalServer> {
        let data_dir = self.data_dir.clone().or_else(|| state_dir().ok());
        if let Some(data_dir) = data_dir
            && let Some(server) = LocalServer::at(&data_dir)?
        {
            return Ok(server);
        }
        if let Some(data_dir) = &self.data_dir {
            let help = format!("start one with `allotter serve --data-dir {}`", data_dir.display());
            bail!(help = help, "no server is running in {}", data_dir.display());
        }
        let mut running = self.running()?;
        let urls: Vec<_> = running.iter().map(|server| server.url.as_str()).collect();
        ensure!(
            urls.len() < 2,
            help = "choose one with --server or --data-dir",
            "several servers are running: {}",
            urls.join(", ")
        );
        running.pop().ok_or_else(|| miette!(help = HOW_TO_START, "no server is running"))
    }
}

impl Endpoint {
    fn local(server: LocalServer, token: Option<Token>) -> Result<Self> {
        let path = server.token_file();
        let from_disk = || {
            let token = Token::parse(&read_text(&path)?);
            token.ok_or_else(|| miette!("{} does not hold a token", name_of(&path)))
        };
        let token = token.map_or_else(from_disk, Ok)?;
        Ok(Self { url: server.url.clone(), token, local: Some(server) })
    }
}

fn token_text() -> Option<OsString> {
    std::env::var_os(TOKEN_VARIABLE).filter(|text| !text.is_empty())
}

/// The URL of the server that is known to run in the directory.
fn url_in(data_dir: &Path) -> Option<String> {
    Some(LocalServer::at(data_dir).ok()??.url)
}

/// Makes a URL of what the user gave. With no scheme, a loopback address is plain HTTP and any
/// other is HTTPS.
fn base_url(text: &str, allow_plain_http: bool) -> Result<String> {
    let malformed = || {
        let help = "write it like https://scheduler.example.com:9080 or http://127.0.0.1:9080";
        miette!(help = help, "the server's address {text:?} is not an http:// or https:// URL")
    };
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let uri = format!("http://{rest}").parse::<Uri>().ok().filter(|uri| uri.query().is_none());
    let is_local = uri.as_ref().and_then(Uri::host).map(is_loopback).ok_or_else(malformed)?;
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "" | "http" if is_local => "http",
        "" | "https" => "https",
        "http" if allow_plain_http => "http",
        "http" => bail!(
            help = "use https://, or pass --allow-plain-http if the network is private",
            "refusing to send a token to {text:?}: beyond loopback, others could read it"
        ),
        _ => return Err(malformed()),
    };
    Ok(format!("{scheme}://{}", rest.trim_end_matches('/')))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

pub(super) fn is_same_server(one: &str, other: &str) -> bool {
    let spelt = |url: &str, host| url.to_ascii_lowercase().replacen("//localhost:", host, 1);
    ["//127.0.0.1:", "//[::1]:"].into_iter().any(|host| spelt(one, host) == spelt(other, host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_goes_beyond_loopback_only_when_that_is_asked_for() {
        for host in ["127.0.0.1", "127.8.8.8:1", "[::1]:1", "LOCALHOST:1"] {
            let url = format!("http://{host}");
            assert_eq!([&url, host].map(|text| base_url(text, false).unwrap()), [&*url; 2]);
        }
        for host in ["192.0.2.1", "localhost.test", "127.0.0.1.test:1", "localhost:1@other.test"] {
            let url = format!("http://{host}");
            assert!(base_url(&url, false).unwrap_err().to_string().contains("refusing"), "{host}");
            assert!(base_url(&url.to_uppercase(), false).is_err(), "{host}");
            assert_eq!(base_url(&url, true).unwrap(), url);
            assert_eq!(base_url(host, true).unwrap(), format!("https://{host}"));
        }
        for text in ["ftp://localhost", "http://", "localhost/?a", "a b"] {
            assert!(base_url(text, true).is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_recorded_address_is_the_same_server() {
        let same =
            |named| is_same_server(&base_url(named, false).unwrap(), "http://127.0.0.1:9080");
        for named in ["http://127.0.0.1:9080/", "127.0.0.1:9080", "http://LocalHost:9080"] {
            assert!(same(named), "{named}");
        }
        for named in ["127.0.0.1:908", "127.0.0.2:9080", "127.0.0.1:9080/x", "localhost.test:9080"]
        {
            assert!(!same(named), "{named}");
        }
    }
}
