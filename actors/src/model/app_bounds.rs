//! What a queue lets each of its apps ask for.

use std::time::Duration;

use super::{AppRequest, DEFAULT_MAX_STOP_GRACE, Fault, QueuePath};

/// A queue takes each key that it does not set from its nearest ancestor that does. They are applied
/// when an app is submitted, updated or run again, so a reload changes no app that is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AppBounds {
    pub default_time_limit: Option<Duration>,
    pub max_time_limit: Option<Duration>,
    pub max_priority: Option<i32>,
    /// [`DEFAULT_MAX_STOP_GRACE`] where no queue sets it.
    pub max_stop_grace: Option<Duration>,
}

impl AppBounds {
    /// A queue's bounds on apps, with its parent's for the keys that it does not set.
    pub fn inherit(self, parent: Self) -> Self {
        Self {
            default_time_limit: self.default_time_limit.or(parent.default_time_limit),
            max_time_limit: self.max_time_limit.or(parent.max_time_limit),
            max_priority: self.max_priority.or(parent.max_priority),
            max_stop_grace: self.max_stop_grace.or(parent.max_stop_grace),
        }
    }

    /// The time limit of an app that asks for none. The maximum stands in for a default that is missing
    /// or above it, since no limit at all would pass the maximum.
    pub fn time_limit_if_omitted(&self) -> Option<Duration> {
        self.default_time_limit.into_iter().chain(self.max_time_limit).min()
    }

    /// Gives the request the default time limit, unless it has a limit of its own.
    pub(crate) fn fill_in(&self, request: &mut AppRequest) {
        if request.own_time_limit().is_none() {
            request.time_limit = self.time_limit_if_omitted();
            request.has_default_time_limit = request.time_limit.is_some();
        }
    }

    /// Refuses a request that is above a maximum. `queue` is the leaf that has these bounds.
    pub(crate) fn check(&self, request: &AppRequest, queue: &QueuePath) -> Result<(), Fault> {
        self.check_time_limit(request.own_time_limit(), queue)?;
        self.check_stop_grace(request.stop_grace, queue)?;
        self.check_priority(request.priority, queue)
    }

    pub(crate) fn check_stop_grace(
        &self,
        asked: Option<Duration>,
        queue: &QueuePath,
    ) -> Result<(), Fault> {
        let max = self.max_stop_grace.unwrap_or(DEFAULT_MAX_STOP_GRACE);
        match asked {
            Some(asked) if asked > max => {
                Err(Fault::StopGraceAboveMax { queue: queue.clone(), asked, max })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_time_limit(
        &self,
        asked: Option<Duration>,
        queue: &QueuePath,
    ) -> Result<(), Fault> {
        match asked.zip(self.max_time_limit) {
            Some((asked, max)) if asked > max => {
                Err(Fault::TimeLimitAboveMax { queue: queue.clone(), asked, max })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_priority(&self, asked: i32, queue: &QueuePath) -> Result<(), Fault> {
        match self.max_priority {
            Some(max) if asked > max => {
                Err(Fault::PriorityAboveMax { queue: queue.clone(), asked, max })
            }
            _ => Ok(()),
        }
    }
}
