//! What an app waits for before any of its tasks is eligible.

use std::sync::Arc;

use super::{AppId, AppOutcome};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// A name or a numeric id, as it was written. It is bound to one app at submission.
    pub app: Arc<str>,
    pub on: Condition,
}

/// What the other app must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Success,
    /// The awaited app ends as failed. A cancellation is no failure.
    Failure,
    End,
    /// The awaited app's first task is placed.
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DependencyState {
    /// It is bound to this app, which has yet to decide it.
    Awaited(AppId),
    Met,
    /// It can never hold, since the other app has ended like this.
    Broken(AppOutcome),
}

impl Condition {
    /// Where a dependency on `app` stands. `outcome` is set once that app has ended.
    pub fn state(
        self,
        app: AppId,
        has_started: bool,
        outcome: Option<AppOutcome>,
    ) -> DependencyState {
        match (self, outcome) {
            (Self::Start, _) if has_started => DependencyState::Met,
            (_, None) => DependencyState::Awaited(app),
            (Self::End, Some(_))
            | (Self::Success, Some(AppOutcome::Finished))
            | (Self::Failure, Some(AppOutcome::Failed)) => DependencyState::Met,
            (_, Some(outcome)) => DependencyState::Broken(outcome),
        }
    }
}
