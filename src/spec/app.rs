//! An app, as users describe it.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{AppRequest, Identity};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Catalog, DelaySpec, DependencySpec, FieldError, Several, Span, TaskSpec, WarnSpec, Within,
    life_cycle, names,
};

/// A gang is planned as a whole, while the rest of its partition waits.
const GANG_GROUPS_MAX: usize = 256;
pub const GANG_TASKS_MAX: u64 = 1_000_000;
const TAGS_PER_APP_MAX: usize = 64;
const ANNOTATIONS_MAX: usize = 64;
/// Of all names and texts together.
const ANNOTATION_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an app, with a name and tasks")]
pub struct AppSpec {
    /// It is free again once the app has ended.
    pub name: String,
    /// One line of free text, which other apps may have too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// A leaf queue. If omitted, placement rules choose, or else it is `root.default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// `default` if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// Higher goes first, inside its queue only.
    #[serde(default)]
    pub priority: i32,
    /// An open app takes more tasks, and does not end until it is closed or cancelled.
    #[serde(default)]
    pub open: bool,
    /// The `min` of every group starts at once or not at all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gang: bool,
    /// Each task has its node to itself, and is charged for all of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// How long each task may run, from each start, like `1h 30m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub time_limit: Option<Span>,
    /// No task starts until all of these hold. If one never can, the app is cancelled.
    #[serde(default, skip_serializing_if = "Several::is_empty")]
    pub after: Several<DependencySpec>,
    /// It is accepted suspended, and starts no task until it is resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// No task starts before this time, in seconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_after: Option<f64>,
    /// How many of its tasks may run at once. For a gang, at least its minimum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub max_running: Option<u32>,
    /// Further runs of a task that fails or passes its time limit. 0 if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The pause before each of them. `10s` if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub retry_delay: Option<Span>,
    /// If false, a task that is evicted or loses its node has failed. True if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<bool>,
    /// A task fails for good when it has lost this many nodes. 5 if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub crash_limit: Option<u32>,
    /// For its tasks with `prefer`. As its partition says if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<DelaySpec>,
    /// The time between SIGTERM and SIGKILL, up to its queue's `max_stop_grace`. The server's if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub stop_grace: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::keyed::optional")]
    pub warn: Option<WarnSpec>,
    /// For placement rules.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Free text by name, which is only kept and shown: 64 KiB in all. Whoever sees the app can read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The submitter's variables, for the commands of this app and of the call's later apps that give
    /// none. A task's `env` overrides them. An app that differs only in these is a repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited_env: Option<BTreeMap<String, String>>,
    /// For the groups that do not say. True if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<bool>,
    #[serde(default, deserialize_with = "super::keyed::each")]
    pub tasks: Vec<TaskSpec>,
}

impl AppSpec {
    pub fn resolve(
        &self,
        catalog: &Catalog,
        owner: Arc<Identity>,
    ) -> Result<AppRequest, FieldError> {
        names::APP.check(&self.name).within("name")?;
        self.check_gang()?;
        self.check_tags().within("tags")?;
        if self.open && self.preemptible == Some(false) {
            let error = FieldError::new("this would not reach the tasks that are added later");
            return Err(error.with_help("set it on each group of tasks").within("preemptible"));
        }
        let group = |(position, tasks): (usize, &TaskSpec)| {
            let group = tasks.group(catalog, self.gang, self.preemptible.unwrap_or(true));
            group.within(format_args!("tasks[{position}]"))
        };
        Ok(AppRequest {
            never_preempts: false,
            name: self.name.as_str().into(),
            title: self.title.as_deref().map(names::title).transpose().within("title")?,
            submission_key: None,
            partition: catalog.partition(self.partition.as_deref())?,
            queue: self.queue.as_deref().map(names::queue_path).transpose().within("queue")?,
            owner,
            priority: self.priority,
            open: self.open,
            gang: self.gang,
            exclusive: self.exclusive,
            time_limit: self.time_limit.map(Span::above_zero).transpose().within("time_limit")?,
            has_default_time_limit: false,
            delay: self.delay.clone().map(|DelaySpec(delay)| delay),
            stop_grace: self.stop_grace.map(|Span(grace)| grace),
            warn: self
                .warn
                .as_ref()
                .map(WarnSpec::resolve)
                .transpose()
                .within("warn")?
                .map(Arc::new),
            tags: self.tags.clone(),
            annotations: self.annotations().within("annotations")?,
            groups: self.tasks.iter().enumerate().map(group).collect::<Result<_, _>>()?,
            after: life_cycle::after(self)?,
            suspended: self.suspended,
            start_after: self
                .start_after
                .map(life_cycle::start_time)
                .transpose()
                .within("start_after")?,
            max_running: life_cycle::max_running(self)?,
            retry: life_cycle::retry_policy(self)?,
        })
    }

    fn check_gang(&self) -> Result<(), FieldError> {
        let tasks: u64 = self.tasks.iter().map(|group| u64::from(group.count)).sum();
        let (key, message, help) = if !self.gang {
            return Ok(());
        } else if self.open {
            (
                "open",
                "a gang cannot be open".into(),
                "list all its tasks, with a `min` below `count` for those that may come later",
            )
        } else if self.tasks.len() > GANG_GROUPS_MAX {
            (
                "tasks",
                format!("a gang has at most {GANG_GROUPS_MAX} groups"),
                "give identical tasks one group with a `count`",
            )
        } else if tasks > GANG_TASKS_MAX {
            (
                "tasks",
                format!("a gang has at most {GANG_TASKS_MAX} tasks"),
                "split it into several apps",
            )
        } else if tasks > 0 && self.tasks.iter().all(|group| group.min == Some(0)) {
            (
                "tasks[0].min",
                "the gang needs none of its tasks".into(),
                "raise a `min`, or leave `gang` out",
            )
        } else {
            return Ok(());
        };
        Err(FieldError::new(message).with_help(help).within(key))
    }

    fn annotations(&self) -> Result<Option<Arc<BTreeMap<String, String>>>, FieldError> {
        let bytes: usize =
            self.annotations.iter().map(|(name, text)| name.len() + text.len()).sum();
        if self.annotations.len() > ANNOTATIONS_MAX || bytes > ANNOTATION_BYTES_MAX {
            let message = format!(
                "an app has at most {ANNOTATIONS_MAX} annotations, of {} KiB in all",
                ANNOTATION_BYTES_MAX >> 10
            );
            return Err(FieldError::new(message).with_help("keep longer texts in a file"));
        }
        self.annotations.keys().try_for_each(|name| names::ANNOTATION.check(name))?;
        Ok((!self.annotations.is_empty()).then(|| Arc::new(self.annotations.clone())))
    }

    fn check_tags(&self) -> Result<(), FieldError> {
        if self.tags.len() > TAGS_PER_APP_MAX {
            return Err(FieldError::new(format!("an app has at most {TAGS_PER_APP_MAX} tags")));
        }
        self.tags.iter().try_for_each(|(name, value)| {
            names::TAG.check(name)?;
            names::TAG_VALUE.check(value).within(name)
        })
    }
}
