//! The JSON of signals.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TaskNumber;
use crate::spec::Recipients;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object, like {\"signal\": \"USR1\"}")]
pub struct SignalRequest {
    /// Like `USR1`.
    pub signal: String,
    /// Every running task if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskNumber>,
    #[serde(default, skip_serializing_if = "Recipients::is_default")]
    pub to: Recipients,
    /// Any text. It makes the call safe to repeat: a run gets a signal once for each key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Signalled {
    /// The running tasks with a command that it was for.
    pub tasks: usize,
    /// Those whose node has confirmed it.
    pub sent: usize,
    /// Those whose node has not answered in 5 s. They get it once that does, unless the server
    /// restarts first. The rest have ended, have 64 signals pending already, or were started by an
    /// agent too old to know `to`.
    pub pending: usize,
}
