//! The body of an error response (RFC 9457).

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a call was refused. It changed nothing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub status: u16,
    /// The name of the status.
    pub title: String,
    /// What is wrong, after the field if there is one.
    pub detail: String,
    /// A path into the body, such as `[0].tasks[1].count`, or a parameter's or header's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// How to mend it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// For a fault in the configuration file: all that `config check` prints, with the lines there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Box<str>>,
}

impl Problem {
    /// The detail without the field in front.
    pub fn message(&self) -> &str {
        let rest = self.field.as_ref().and_then(|field| self.detail.strip_prefix(field.as_str()));
        rest.and_then(|rest| rest.strip_prefix(": ")).unwrap_or(&self.detail)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}
