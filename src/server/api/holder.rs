//! Whom a token may be made for.

use allotter_actors::model::Identity;
use nix::unistd::{Uid, User, geteuid};

use super::Role;
use crate::spec::wording::quoted;
use crate::spec::{FieldError, Span, Within, names};
use crate::wire::Holder;

impl Holder {
    pub(super) fn resolve(&self) -> Result<(Identity, Role), FieldError> {
        self.lifetime.map(Span::above_zero).transpose().within("lifetime")?;
        match self {
            Self { user: Some(user), groups, admin, agent: None, .. } => {
                let identity = Identity { user: user.clone(), groups: groups.clone() };
                names::check_identity(&identity)?;
                Ok((identity, if *admin { Role::Admin } else { Role::User }))
            }
            Self {
                user: None,
                groups,
                unix_groups: false,
                admin: false,
                agent: Some(node),
                ..
            } if groups.is_empty() => {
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
