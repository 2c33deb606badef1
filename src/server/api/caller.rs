//! A token, and the caller that it stands for.

use std::fmt;
use std::sync::Arc;

use allotter_actors::model::Identity;
use tokio::sync::watch;

use crate::spec::hash;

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

    pub fn is_strong(&self) -> bool {
        self.0.len() >= TOKEN_LENGTH_MIN
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Tokens are too random to be guessed, so a slow or salted hash would add nothing. The time
    /// that it takes to look a hash up tells nothing of any token.
    pub(super) fn sha256(&self) -> String {
        hash::sha256(&self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Admin,
    User,
    Agent { node: Arc<str> },
}

/// Who is calling. Handlers take it as `web::ReqData<Caller>`.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Arc<Identity>,
    pub role: Role,
    validity: watch::Receiver<()>,
}

/// A token holds until this is dropped.
pub(super) type Validity = watch::Sender<()>;

impl Caller {
    pub(super) fn new(identity: Identity, role: Role) -> (Self, Validity) {
        let (sender, validity) = watch::channel(());
        (Self { identity: Arc::new(identity), role, validity }, sender)
    }

    pub(super) async fn revoked(mut self) {
        while self.validity.changed().await.is_ok() {}
    }
}
