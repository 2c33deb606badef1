//! The bearer token that every call carries.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::spec::hash;

/// The environment variable from which clients take their token. A task gets one of its own there.
pub const TOKEN_VARIABLE: &str = "ALLOTTER_TOKEN";
pub const SERVER_VARIABLE: &str = "ALLOTTER_SERVER";
pub const DATA_DIR_VARIABLE: &str = "ALLOTTER_DATA_DIR";
pub const CA_FILE_VARIABLE: &str = "ALLOTTER_CA_FILE";
pub const PLAIN_HTTP_VARIABLE: &str = "ALLOTTER_ALLOW_PLAIN_HTTP";
pub const KUBE_CONTEXT_VARIABLE: &str = "ALLOTTER_KUBE_CONTEXT";

/// How a machine reaches the server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WayToServer {
    pub url: String,
    pub ca_file: Option<PathBuf>,
    pub allow_plain_http: bool,
}

impl WayToServer {
    /// Replaces the submitter's variables, which may name an address or a file of another machine.
    pub fn set_variables(self, environment: &mut BTreeMap<String, String>, token: String) {
        let values = [
            (TOKEN_VARIABLE, Some(token)),
            (SERVER_VARIABLE, Some(self.url)),
            (CA_FILE_VARIABLE, self.ca_file.map(|path| path.to_string_lossy().into())),
            (PLAIN_HTTP_VARIABLE, self.allow_plain_http.then(|| "true".into())),
            (DATA_DIR_VARIABLE, None),
            (KUBE_CONTEXT_VARIABLE, None),
        ];
        for (name, value) in values {
            environment.remove(name);
            environment.extend(value.map(|value| (name.into(), value)));
        }
    }
}

/// The server refuses to start with a shorter token.
const TOKEN_LENGTH_MIN: usize = 16;

/// A secret. It cannot be printed or compared by accident.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn generate() -> Self {
        Self(format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
    }

    /// Drops the line end and byte-order mark that a variable set from a file may have.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        fits_a_header.then(|| Self(text.to_owned()))
    }

    /// Takes the value of an `Authorization` header.
    pub fn from_header(header: &str) -> Option<Self> {
        let (scheme, token) = header.split_once(' ')?;
        Self::parse(token).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }

    pub fn is_strong(&self) -> bool {
        self.0.len() >= TOKEN_LENGTH_MIN
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Tokens are too random to be guessed, so a slow or salted hash would add nothing. The time
    /// that it takes to look a hash up tells nothing of any token.
    pub(crate) fn sha256(&self) -> String {
        hash::sha256(&self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
