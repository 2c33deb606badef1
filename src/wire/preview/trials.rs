//! The bodies of requests for a preview.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::{AppSpec, NodeSpec, Span};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigTrial {
    /// A whole configuration.
    pub toml: String,
    /// What errors call the file.
    pub name: Option<String>,
    /// How far to look, up to a day. By default, a minute beyond `preemption_delay`.
    #[schema(value_type = Option<String>, example = "5m")]
    pub ahead: Option<Span>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubmissionTrial {
    #[serde(deserialize_with = "crate::spec::keyed::each")]
    pub app: Vec<AppSpec>,
    /// Only an admin may give any.
    #[serde(deserialize_with = "crate::spec::keyed::each")]
    pub node: Vec<NodeSpec>,
    /// How far to look, up to a day. By default, a minute beyond `preemption_delay`.
    #[schema(value_type = Option<String>, example = "5m")]
    pub ahead: Option<Span>,
}
