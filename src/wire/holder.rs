//! The user or agent that a token is issued to.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::Span;

/// Whom a token stands for: a `user` or an `agent`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a token's holder, with a user or an agent")]
pub struct Holder {
    /// Owns the apps that the token submits. Their commands run under the account of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user's groups, for queues' access lists, limits and placement rules.
    pub groups: Vec<String>,
    /// Whether the user also has the groups of their account on the server's machine, as those change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unix_groups: bool,
    /// How long the token holds, such as `30d`. Without it, until it is revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub lifetime: Option<Span>,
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
}
