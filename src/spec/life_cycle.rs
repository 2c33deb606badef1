//! When an app's tasks may start, and whether they run again: `after`, `max_running` and retries.

use std::fmt;
use std::str::FromStr;

use allotter_actors::model::{Condition, Dependency, RetryPolicy, Time};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{AppSpec, FieldError, Moment, Within, names};

const DEPENDENCIES_MAX: usize = 100_000;
const DEFAULT_CRASH_LIMIT: u32 = 5;

/// Another app's name or id, which must succeed, or a table that says what it must do.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum DependencySpec {
    App(AppReference),
    Table(DependencyTable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DependencyTable {
    pub app: AppReference,
    #[serde(default)]
    pub on: ConditionName,
}

/// An app's name or id. An id may also be written as a number.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct AppReference(pub String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConditionName {
    /// It ends as `finished`.
    #[default]
    Success,
    /// It ends as `failed`.
    Failure,
    /// It ends in any way.
    End,
    /// Its first task starts.
    Start,
}

impl From<ConditionName> for Condition {
    fn from(name: ConditionName) -> Self {
        match name {
            ConditionName::Success => Self::Success,
            ConditionName::Failure => Self::Failure,
            ConditionName::End => Self::End,
            ConditionName::Start => Self::Start,
        }
    }
}

impl From<Condition> for ConditionName {
    fn from(condition: Condition) -> Self {
        match condition {
            Condition::Success => Self::Success,
            Condition::Failure => Self::Failure,
            Condition::End => Self::End,
            Condition::Start => Self::Start,
        }
    }
}

impl From<&Dependency> for DependencyTable {
    fn from(Dependency { app, on }: &Dependency) -> Self {
        Self { app: AppReference(app.to_string()), on: (*on).into() }
    }
}

impl From<&DependencyTable> for Dependency {
    fn from(DependencyTable { app, on }: &DependencyTable) -> Self {
        Self { app: app.0.as_str().into(), on: (*on).into() }
    }
}

impl DependencySpec {
    fn resolve(&self) -> Result<Dependency, FieldError> {
        let dependency = match self {
            Self::App(app) => Dependency { app: app.0.as_str().into(), on: Condition::Success },
            Self::Table(table) => table.into(),
        };
        names::APP.check(dependency.app.strip_prefix('@').unwrap_or(&dependency.app))?;
        Ok(dependency)
    }
}

/// As a command line has it: `APP`, or `APP:ON`.
impl FromStr for DependencySpec {
    type Err = de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((app, on)) = text.rsplit_once(':') else {
            return Ok(Self::App(AppReference(text.into())));
        };
        let on = ConditionName::deserialize(StrDeserializer::new(on))?;
        Ok(Self::Table(DependencyTable { app: AppReference(app.into()), on }))
    }
}

impl fmt::Display for DependencyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.app.0)?;
        if self.on == ConditionName::Success && !self.app.0.contains(':') {
            return Ok(());
        }
        f.write_str(":")?;
        self.on.serialize(f)
    }
}

// With `untagged`, serde would lose the line and the cause of every error.
impl<'de> Deserialize<'de> for DependencySpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DependencyVisitor)
    }
}

impl<'de> Deserialize<'de> for AppReference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match DependencySpec::deserialize(deserializer)? {
            DependencySpec::App(app) => Ok(app),
            DependencySpec::Table(_) => Err(de::Error::custom("expected an app's name or id")),
        }
    }
}

struct DependencyVisitor;

impl<'de> Visitor<'de> for DependencyVisitor {
    type Value = DependencySpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an app's name or id, or a table with `app` and `on`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<DependencySpec, E> {
        Ok(DependencySpec::App(AppReference(name.into())))
    }

    fn visit_u64<E: de::Error>(self, id: u64) -> Result<DependencySpec, E> {
        self.visit_str(&format!("@{id}"))
    }

    fn visit_i64<E: de::Error>(self, id: i64) -> Result<DependencySpec, E> {
        let negative = |_| E::invalid_value(de::Unexpected::Signed(id), &self);
        let id = u64::try_from(id).map_err(negative)?;
        self.visit_u64(id)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<DependencySpec, M::Error> {
        DependencyTable::deserialize(MapAccessDeserializer::new(map)).map(DependencySpec::Table)
    }
}

pub(super) fn after(app: &AppSpec) -> Result<Vec<Dependency>, FieldError> {
    if app.after.items().len() > DEPENDENCIES_MAX {
        let message = format!("an app has at most {DEPENDENCIES_MAX} dependencies");
        return Err(FieldError::new(message).within("after"));
    }
    app.after.read_each(DependencySpec::resolve).within("after")
}

pub(super) fn start_time(seconds: f64) -> Result<Time, FieldError> {
    Ok(Moment::Seconds(seconds.ceil()).resolve(Time::wall_clock())?.start)
}

pub(super) fn max_running(app: &AppSpec) -> Result<Option<u32>, FieldError> {
    let mins = app.tasks.iter().map(|group| u64::from(group.min.unwrap_or(group.count)));
    let minimum: u64 = mins.filter(|_| app.gang).sum();
    if let Some(max) = app.max_running.filter(|&max| u64::from(max) < minimum) {
        let message = format!("the gang needs {minimum} tasks at once, which is more than {max}");
        let error = FieldError::new(message).with_help("raise it, or lower a `min`");
        return Err(error.within("max_running"));
    }
    app.max_running.map(above_zero).transpose().within("max_running")
}

pub(super) fn retry_policy(app: &AppSpec) -> Result<RetryPolicy, FieldError> {
    let crash_limit = above_zero(app.crash_limit.unwrap_or(DEFAULT_CRASH_LIMIT));
    Ok(RetryPolicy {
        retries: app.retries.unwrap_or(0),
        delay: app.retry_delay.map_or(RetryPolicy::DEFAULT_DELAY, |span| span.0),
        rerun: app.rerun.unwrap_or(true),
        crash_limit: Some(crash_limit.within("crash_limit")?),
    })
}

fn above_zero(count: u32) -> Result<u32, FieldError> {
    if count == 0 {
        return Err(FieldError::new("this cannot be 0").with_help("raise it, or leave it out"));
    }
    Ok(count)
}
