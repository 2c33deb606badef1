//! New terms for an app, as users give them.

use allotter_actors::model::AppChange;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FieldError, Span, Within, names};

/// A key that is omitted stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a priority, a queue or a time_limit")]
pub struct UpdateSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// A leaf of the app's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// Like `1h 30m`. For a running task it counts from that task's start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub time_limit: Option<Span>,
}

impl UpdateSpec {
    pub fn resolve(&self) -> Result<AppChange, FieldError> {
        Ok(AppChange {
            owner: None,
            priority: self.priority,
            queue: self.queue.as_deref().map(names::queue_path).transpose().within("queue")?,
            time_limit: self.time_limit.map(Span::above_zero).transpose().within("time_limit")?,
        })
    }

    /// As [`UpdateSpec::resolve`], where the update is all that is asked for.
    pub fn resolve_some(&self) -> Result<AppChange, FieldError> {
        if *self == Self::default() {
            let error = FieldError::new("the update changes nothing");
            return Err(error.with_help("give a priority, a queue or a time limit"));
        }
        self.resolve()
    }
}
