//! Tokens, and whom they stand for.

use std::fmt;
use std::sync::Arc;

use allotter_actors::model::Identity;
use subtle::ConstantTimeEq;

/// The server refuses to start with a shorter token.
const TOKEN_LENGTH_MIN: usize = 16;

/// A secret. It cannot be printed or compared by accident.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn generate() -> Self {
        Self(format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
    }

    /// Drops the line end and byte-order mark that a file may have.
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
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Who is calling. Handlers take it as `web::ReqData<Caller>`.
pub type Caller = Arc<Identity>;

#[derive(Debug)]
pub struct Authenticator {
    admin_token: Token,
    admin: Caller,
}

impl Authenticator {
    pub fn new(admin_token: Token, admin: Identity) -> Self {
        Self { admin_token, admin: Arc::new(admin) }
    }

    /// Takes the value of an `Authorization` header.
    pub(super) fn identify(&self, header: &str) -> Option<Caller> {
        let (scheme, token) = header.split_once(' ')?;
        let matches = token.trim().as_bytes().ct_eq(self.admin_token.0.as_bytes());
        (scheme.eq_ignore_ascii_case("bearer") && matches.into()).then(|| self.admin.clone())
    }
}
