//! A group of identical tasks, as users describe it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use allotter_actors::model::TaskGroup;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Amounts, AtMostSpec, Catalog, FieldError, LabelValue, NeighbourSpec, PreferSpec, Several,
    TierSpec, WindowSize, Within,
};

/// A group of identical tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a group of tasks, with a count and resources")]
pub struct TaskSpec {
    #[schema(minimum = 1)]
    pub count: u32,
    /// In a gang, how many of them it needs to start and to go on. All if omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<u32>,
    /// If false, they are evicted only when nothing else would do. As the app says if omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<bool>,
    /// Whether they may start in capacity that is allocated but idle, at the risk of eviction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub opportunistic: bool,
    /// The profile `default` if omitted, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// What each task asks for. Amounts above 0 override the profile's.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub resources: Amounts,
    /// Resources to take out of the profile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
    /// A program and its arguments. Without one, an outside resource manager runs the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// Where the command runs: an absolute path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub directory: Option<PathBuf>,
    /// Environment variables for the command.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// A file that the command's stdout is appended to in place of its log, from its directory. `%j` is
    /// the app's id, `%x` its name, `%a` the task's number and `%%` a percent sign.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The same for its stderr, which goes to `output` if this is omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The command's umask in octal, like `022`. That of its node's agent if omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub umask: Option<String>,
    /// Whether the command waits for a reader that acknowledges its output, so that none is cut.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub attached: bool,
    /// Whether the app's task 0, if it is one of these, reads what its owner writes to `input`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stdin: bool,
    /// As `stdin`, but through a terminal of this size. All that it shows is logged as stdout.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "super::keyed::optional")]
    pub terminal: Option<WindowSize>,
    /// What other tasks' `avoid` and `near` know these tasks by.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub tags: Several<String>,
    /// The node has each of these labels, with one of its values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<String, Several<LabelValue>>,
    /// Only these nodes will do, by name. They need not have joined.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub nodes: Several<String>,
    /// None of these nodes will do, by name.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub exclude_nodes: Several<String>,
    /// These nodes, then their racks, then anywhere, as the app's `delay` opens them.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "super::keyed::optional")]
    pub prefer: Option<PreferSpec>,
    /// Tiers that open in turn. They override `prefer` and the app's `delay`, and the task runs
    /// nowhere else.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::keyed::optional_each")]
    pub delay_or: Option<Vec<TierSpec>>,
    /// No such task runs there.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub avoid: Several<NeighbourSpec>,
    /// Such a task runs there.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub near: Several<NeighbourSpec>,
    /// How many of this group may run in one place.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub at_most: Several<AtMostSpec>,
    /// A label of which the whole group shares one value, or `node`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// In a gang: labels from the narrowest level to the widest, of which the group spans as few values as it
    /// can. `node` is a level too. It is a preference, so nothing waits for it.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub compact: Several<String>,
    /// The tasks of a queue that give the same name here are replicas of each other, which the queue's
    /// `spread_replicas` keeps apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_set: Option<String>,
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            count: 1,
            min: None,
            preemptible: None,
            opportunistic: false,
            profile: None,
            resources: Amounts::default(),
            without: Vec::new(),
            command: None,
            directory: None,
            env: BTreeMap::new(),
            output: None,
            error: None,
            umask: None,
            attached: false,
            stdin: false,
            terminal: None,
            tags: Several::default(),
            require: BTreeMap::new(),
            nodes: Several::default(),
            exclude_nodes: Several::default(),
            prefer: None,
            delay_or: None,
            avoid: Several::default(),
            near: Several::default(),
            at_most: Several::default(),
            within: None,
            compact: Several::default(),
            replica_set: None,
        }
    }
}

impl TaskSpec {
    /// Resolves the group as an addition to an open app.
    pub fn resolve(&self, catalog: &Catalog) -> Result<TaskGroup, FieldError> {
        self.group(catalog, false, true)
    }

    pub(super) fn group(
        &self,
        catalog: &Catalog,
        gang: bool,
        preemptible: bool,
    ) -> Result<TaskGroup, FieldError> {
        // The scheduler bounds the sum of an app's counts.
        if self.count == 0 {
            let error = FieldError::new("a group has at least one task");
            return Err(error.with_help("raise `count`, or leave the group out").within("count"));
        }
        if gang && self.replica_set.is_some() {
            let error = FieldError::new("a gang's tasks are not spread as replicas");
            return Err(error
                .with_help("leave this out, and keep them apart with `at_most`")
                .within("replica_set"));
        }
        if !gang && !self.compact.is_empty() {
            let error = FieldError::new("only a gang's tasks are kept compact");
            return Err(error
                .with_help("add `gang = true` to the app, or leave this out")
                .within("compact"));
        }
        let resources = catalog.grant(self.profile.as_deref(), &self.resources, &self.without)?;
        Ok(TaskGroup {
            count: self.count,
            resources,
            launch: self.launch()?.map(Arc::new),
            min: self.minimum(gang).within("min")?,
            preemptible: self.preemptible.unwrap_or(preemptible),
            opportunistic: self.opportunistic,
            constraints: self.constraints()?,
        })
    }

    fn minimum(&self, gang: bool) -> Result<u32, FieldError> {
        match self.min {
            Some(_) if !gang => Err(FieldError::new("only a gang has a minimum")
                .with_help("add `gang = true` to the app, or leave this out")),
            Some(min) if min > self.count => {
                Err(FieldError::new(format!("{min} is above the count, {}", self.count))
                    .with_help("lower `min` or raise `count`"))
            }
            min => Ok(min.unwrap_or(self.count)),
        }
    }
}
