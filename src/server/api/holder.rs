//! Whom a token may be made for.

use allotter_actors::model::Identity;
use nix::unistd::{Uid, User, geteuid};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Role;
use crate::spec::wording::quoted;
use crate::spec::{FieldError, Within, names};

/// Whom a token stands for: a `user` or an `agent`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a token's holder, with a user or an agent")]
pub struct Holder {
    /// Owns the apps that the token submits. Their commands run under the account of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user's groups, for queues' access lists, limits and placement rules.
    pub groups: Vec<String>,
    /// Whether the user may do everything.
    pub admin: bool,
    /// The one node that the token acts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

impl Holder {
    pub fn role_and_name(&self) -> (&'static str, &str) {
        let role = if self.admin { "admin" } else { "user" };
        let user = (role, self.user.as_deref().unwrap_or_default());
        self.agent.as_deref().map_or(user, |node| ("agent", node))
    }

    pub(super) fn resolve(&self) -> Result<(Identity, Role), FieldError> {
        match self {
            Self { user: Some(user), groups, admin, agent: None } => {
                let identity = Identity { user: user.clone(), groups: groups.clone() };
                names::check_identity(&identity)?;
                Ok((identity, if *admin { Role::Admin } else { Role::User }))
            }
            Self { user: None, groups, admin: false, agent: Some(node) } if groups.is_empty() => {
                names::NODE.check(node).within("agent")?;
                // No user's name has a space, so it owns nothing.
                let identity = Identity { user: format!("agent {node}"), groups: Vec::new() };
                Ok((identity, Role::Agent { node: node.as_str().into() }))
            }
            _ => Err(FieldError::new("a token is for one user or one agent")
                .with_help("give `user`, with any `groups` and `admin`, or else `agent` alone")),
        }
    }

    /// A command of root or of the server's account can read the admin token, so a token for
    /// either is an admin's in all but name.
    pub(super) fn check_account(&self) -> Result<(), FieldError> {
        let Some(user) = self.user.as_deref().filter(|_| !self.admin) else { return Ok(()) };
        let named = User::from_name(user).ok().flatten().map(|account| account.uid);
        let mut ids = named.into_iter().chain(user.parse().map(Uid::from_raw));
        if user != "root" && !ids.any(|id| id.is_root() || id == geteuid()) {
            return Ok(());
        }
        Err(FieldError::new(format!("the commands of {} could read the admin token", quoted(user)))
            .with_help("name another user, or make it an admin's token with --admin")
            .within("user"))
    }
}
