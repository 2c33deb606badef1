//! Dependencies and retries, as they are stored.

use std::time::Duration;

use allotter_actors::model::{self, AppId};
use serde::{Deserialize, Serialize};

use super::{AppOutcome, Name, twin};

twin!(model::Condition { Success, Failure, End, Start });

#[derive(Serialize, Deserialize)]
pub(super) struct Dependency(Name, Condition);

impl From<model::Dependency> for Dependency {
    fn from(model::Dependency { app, on }: model::Dependency) -> Self {
        Self(app, on.into())
    }
}

impl From<Dependency> for model::Dependency {
    fn from(Dependency(app, on): Dependency) -> Self {
        Self { app, on: on.into() }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum DependencyState {
    Awaited(u64),
    Met,
    Broken(AppOutcome),
}

impl From<model::DependencyState> for DependencyState {
    fn from(state: model::DependencyState) -> Self {
        match state {
            model::DependencyState::Awaited(app) => Self::Awaited(app.0),
            model::DependencyState::Met => Self::Met,
            model::DependencyState::Broken(outcome) => Self::Broken(outcome.into()),
        }
    }
}

impl From<DependencyState> for model::DependencyState {
    fn from(state: DependencyState) -> Self {
        match state {
            DependencyState::Awaited(app) => Self::Awaited(AppId(app)),
            DependencyState::Met => Self::Met,
            DependencyState::Broken(outcome) => Self::Broken(outcome.into()),
        }
    }
}

/// One key of a retry policy. Those that an app lacks are as they were before there were retries.
#[derive(Serialize, Deserialize)]
pub(super) enum RetryKey {
    Retries(u32),
    Delay(Duration),
    NoRerun,
    CrashLimit(u32),
}

pub(super) fn write_retry(policy: model::RetryPolicy) -> Vec<RetryKey> {
    let model::RetryPolicy { retries, delay, rerun, crash_limit } = policy;
    super::present([
        (retries > 0).then_some(RetryKey::Retries(retries)),
        (delay != model::RetryPolicy::DEFAULT_DELAY).then_some(RetryKey::Delay(delay)),
        (!rerun).then_some(RetryKey::NoRerun),
        crash_limit.map(RetryKey::CrashLimit),
    ])
}

pub(super) fn read_retry(keys: Vec<RetryKey>) -> model::RetryPolicy {
    let mut policy = model::RetryPolicy::default();
    for key in keys {
        match key {
            RetryKey::Retries(retries) => policy.retries = retries,
            RetryKey::Delay(delay) => policy.delay = delay,
            RetryKey::NoRerun => policy.rerun = false,
            RetryKey::CrashLimit(limit) => policy.crash_limit = Some(limit),
        }
    }
    policy
}
