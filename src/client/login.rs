//! The servers that this account has logged in to, each with its token, in a file that only it can read.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use miette::{IntoDiagnostic, Result, WrapErr};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::target::is_same_server;
use crate::data_dir::private::{self, Versioned};
use crate::wire::{Token, WayToServer};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Logins {
    /// The latest last.
    servers: Vec<Login>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Login {
    #[serde(flatten)]
    pub way: WayToServer,
    #[serde(serialize_with = "write_token", deserialize_with = "read_token")]
    pub token: Token,
}

impl Versioned for Logins {
    const VERSION: u32 = 1;
}

impl Logins {
    pub fn path() -> Result<PathBuf> {
        let base = etcetera::choose_base_strategy().into_diagnostic();
        Ok(base.wrap_err("cannot find a home directory")?.config_dir().join("allotter/logins.json"))
    }

    /// An account with no home has none.
    pub fn load() -> Result<Self> {
        Self::path()
            .ok()
            .filter(|path| path.exists())
            .map_or_else(|| Ok(Self::default()), |path| private::load(&path))
    }

    pub fn save(&self) -> Result<()> {
        let path = Self::path()?;
        let folder = path.parent().expect("the file is in a folder");
        let saved = private::create_folder(folder).and_then(|()| private::save(&path, self));
        saved.into_diagnostic().wrap_err_with(|| format!("cannot write {}", path.display()))
    }

    pub fn add(&mut self, login: Login) {
        self.take(Some(&login.way.url));
        self.servers.push(login);
    }

    /// Removes the login to that server, or with none the latest.
    pub fn take(&mut self, url: Option<&str>) -> Option<Login> {
        let is_meant = |login: &Login| url.is_none_or(|url| is_same_server(url, &login.way.url));
        Some(self.servers.remove(self.servers.iter().rposition(is_meant)?))
    }
}

fn write_token<S: Serializer>(token: &Token, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(token.reveal())
}

fn read_token<'de, D: Deserializer<'de>>(from: D) -> Result<Token, D::Error> {
    Token::parse(&String::deserialize(from)?)
        .ok_or_else(|| de::Error::custom("a token is malformed"))
}
