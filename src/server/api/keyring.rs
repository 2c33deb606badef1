//! The tokens that the server accepts. Their hashes are kept in one file, which is replaced whole.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use actix_web::http::StatusCode;
use allotter_actors::model::{Identity, Time};
use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::caller::Validity;
use super::unix_groups::{self, UnixGroups};
use super::{Caller, Problem, Role};
use crate::data_dir::private;
use crate::spec::SPAN_MAX;
use crate::spec::wording::quoted;
use crate::wire::{CreatedToken, Holder, Token, TokenRecord};

const FILE: &str = "tokens.json";
const FORMAT_VERSION: u32 = 1;

/// The most tokens that a server keeps. Creating another gets 422.
const TOKENS_MAX: usize = 100_000;

/// A token's id is the start of its hash.
const ID_LENGTH: usize = 16;

#[derive(Debug)]
pub struct Keyring {
    data_dir: PathBuf,
    /// The tokens, oldest first. This lock is held while the file is written, so authentication
    /// does not use it.
    stored: Mutex<Vec<Stored>>,
    by_hash: RwLock<HashMap<String, Accepted>>,
    unix_groups: UnixGroups,
}

#[derive(Debug)]
struct Accepted {
    caller: Caller,
    validity: Validity,
    has_unix_groups: bool,
}

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    version: u32,
    tokens: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stored {
    sha256: String,
    holder: Holder,
    created_at: f64,
}

impl Stored {
    fn id(&self) -> &str {
        self.sha256.get(..ID_LENGTH).unwrap_or_default()
    }

    fn record(&self) -> TokenRecord {
        TokenRecord {
            id: self.id().into(),
            holder: self.holder.clone(),
            created_at: self.created_at,
            expires_at: self.expires_at().map(Time::as_secs_f64),
        }
    }

    fn expires_at(&self) -> Option<Time> {
        let created = Duration::try_from_secs_f64(self.created_at).unwrap_or_default();
        self.holder.lifetime.map(|lifetime| Time::ZERO + created.min(SPAN_MAX) + lifetime.0)
    }

    fn accept(&self, identity: Identity, role: Role) -> Accepted {
        let (mut caller, validity) = Caller::new(identity, role);
        caller.expires_at = self.expires_at();
        Accepted { caller, validity, has_unix_groups: self.holder.unix_groups }
    }
}

impl Keyring {
    /// `admin_token` stands for `account`, which runs the server.
    pub fn open(data_dir: &Path, admin_token: &Token, account: Identity) -> miette::Result<Self> {
        let path = data_dir.join(FILE);
        let stored = read(&path).wrap_err_with(|| format!("cannot use {}", path.display()))?;
        let mut by_hash = HashMap::new();
        for token in &stored {
            let resolved = token.holder.resolve();
            let (identity, role) =
                resolved.wrap_err_with(|| format!("{} is damaged", path.display()))?;
            if role == Role::User && identity.user == account.user {
                let (id, user) = (token.id(), &account.user);
                tracing::warn!("token {id} is not accepted while {user} runs the server");
                continue;
            }
            by_hash.insert(token.sha256.clone(), token.accept(identity, role));
        }
        let (caller, validity) = Caller::new(account, Role::Admin);
        by_hash.insert(admin_token.sha256(), Accepted { caller, validity, has_unix_groups: false });
        Ok(Self {
            data_dir: data_dir.into(),
            stored: stored.into(),
            by_hash: by_hash.into(),
            unix_groups: UnixGroups::default(),
        })
    }

    pub(super) async fn identify(&self, token: &Token) -> Result<Option<Caller>, Problem> {
        let hash = token.sha256();
        let found =
            self.by_hash.read().get(&hash).map(|it| (it.caller.clone(), it.has_unix_groups));
        let Some((mut caller, has_unix_groups)) = found else { return Ok(None) };
        if caller.has_expired() {
            let problem = Problem::new(StatusCode::UNAUTHORIZED, "the token has expired");
            return Err(problem.help("ask an admin for a new one, and give it to `allotter login`"));
        }
        if has_unix_groups {
            caller.identity = self.unix_groups.add_to(&caller.identity).await?.into();
        }
        Ok(Some(caller))
    }

    /// Blocks while the file is written.
    pub(super) fn list(&self) -> Vec<TokenRecord> {
        self.stored.lock().iter().map(Stored::record).collect()
    }

    /// Blocks until the token's hash is on disk.
    pub(super) fn create(&self, holder: Holder) -> Result<CreatedToken, Problem> {
        let (identity, role) = holder.resolve()?;
        holder.check_account()?;
        if holder.unix_groups {
            unix_groups::read(&identity.user, StatusCode::UNPROCESSABLE_ENTITY)?;
        }
        let mut stored = self.stored.lock();
        if stored.len() >= TOKENS_MAX {
            let detail = format!("there are {TOKENS_MAX} tokens already");
            return Err(Problem::invalid(detail).help("revoke those that are not in use"));
        }
        let token = Token::generate();
        let created_at = Time::wall_clock().as_secs_f64();
        let new = Stored { sha256: token.sha256(), holder, created_at };
        self.write(stored.iter().chain([&new]))?;
        self.by_hash.write().insert(new.sha256.clone(), new.accept(identity, role));
        let record = new.record();
        stored.push(new);
        Ok(CreatedToken { token: token.reveal().into(), record })
    }

    /// Blocks until the token has gone from the disk. Its calls in flight are cut when the result
    /// is dropped.
    pub(super) fn revoke(&self, id: &str) -> Result<(TokenRecord, Option<Validity>), Problem> {
        let mut stored = self.stored.lock();
        let position = stored.iter().position(|token| token.id() == id).ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, format!("no token has the id {}", quoted(id)))
                .help("`allotter token list` shows the ids")
        })?;
        self.write(stored[..position].iter().chain(&stored[position + 1..]))?;
        let gone = stored.remove(position);
        let validity = self.by_hash.write().remove(&gone.sha256).map(|accepted| accepted.validity);
        Ok((gone.record(), validity))
    }

    fn write<'a>(&self, tokens: impl Iterator<Item = &'a Stored>) -> Result<(), Problem> {
        let contents = Contents { version: FORMAT_VERSION, tokens: tokens.collect::<Vec<_>>() };
        let replace =
            || private::replace(&self.data_dir.join(FILE), &serde_json::to_vec_pretty(&contents)?);
        replace().map_err(|error| {
            Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot write {FILE}: {error}"))
        })
    }
}

fn read(path: &Path) -> miette::Result<Vec<Stored>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.into_diagnostic()?,
    };
    let damaged = |error| {
        let help = "restore it from a backup, or delete it and create the tokens again";
        miette!(help = help, "it is damaged: {error}")
    };
    let Contents::<serde_json::Value> { version, tokens } =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    ensure!(
        version == FORMAT_VERSION,
        help = "run the version of Allotter that wrote it",
        "it has format version {version}, and this server reads version {FORMAT_VERSION}"
    );
    serde_json::from_value(tokens).map_err(damaged)
}
