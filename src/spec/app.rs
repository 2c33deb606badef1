//! An app and its tasks, as users describe them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use allotter_actors::model::{AppRequest, Identity, Launch, TaskGroup};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::quoted;
use super::{
    Amounts, AtMostSpec, Catalog, DelaySpec, FieldError, LabelValue, NeighbourSpec, PreferSpec,
    Several, Span, TierSpec, Within, names,
};

/// A task's command, directory and environment together: what Linux passes to a process by default.
pub const LAUNCH_BYTES_MAX: usize = 2 << 20;
/// A gang is planned as a whole, while the rest of its partition waits.
const GANG_GROUPS_MAX: usize = 256;
pub const GANG_TASKS_MAX: u64 = 1_000_000;
const TAGS_PER_APP_MAX: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an app, with a name and tasks")]
pub struct AppSpec {
    pub name: String,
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
    /// How long each task may run, from each start, like `1h 30m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub time_limit: Option<Span>,
    /// For its tasks with `prefer`. As its partition says if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<DelaySpec>,
    /// For placement rules.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// For the groups that do not say. True if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<bool>,
    #[serde(default, deserialize_with = "super::keyed::each")]
    pub tasks: Vec<TaskSpec>,
}

/// A group of like tasks.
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
    /// Whether they may start in room that is allocated but idle, at the risk of eviction.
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
    /// The command's umask in octal, like `022`. That of its node's agent if omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub umask: Option<String>,
    /// What other tasks' `avoid` and `near` know these tasks by.
    #[serde(skip_serializing_if = "Several::is_empty")]
    pub tags: Several<String>,
    /// The node has each of these labels, with one of its values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<String, Several<LabelValue>>,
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
            umask: None,
            tags: Several::default(),
            require: BTreeMap::new(),
            prefer: None,
            delay_or: None,
            avoid: Several::default(),
            near: Several::default(),
            at_most: Several::default(),
            within: None,
        }
    }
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
            partition: catalog.partition(self.partition.as_deref())?,
            queue: self.queue.as_deref().map(names::queue_path).transpose().within("queue")?,
            owner,
            priority: self.priority,
            open: self.open,
            gang: self.gang,
            time_limit: self.time_limit.map(Span::above_zero).transpose().within("time_limit")?,
            delay: self.delay.clone().map(|DelaySpec(delay)| delay),
            tags: self.tags.clone(),
            groups: self.tasks.iter().enumerate().map(group).collect::<Result<_, _>>()?,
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
                "give like tasks one group with a `count`",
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

impl TaskSpec {
    /// As an addition to an open app.
    pub fn resolve(&self, catalog: &Catalog) -> Result<TaskGroup, FieldError> {
        self.group(catalog, false, true)
    }

    fn group(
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

    fn launch(&self) -> Result<Option<Launch>, FieldError> {
        let Some(command) = &self.command else {
            let stray = match (&self.directory, self.env.is_empty()) {
                (Some(_), _) => "directory",
                (None, false) => "env",
                (None, true) if self.umask.is_some() => "umask",
                (None, true) => return Ok(None),
            };
            let error = FieldError::new("this applies only to a task with a command");
            return Err(error.with_help("add `command`, or leave this out").within(stray));
        };
        if command.first().is_none_or(String::is_empty) {
            let error = FieldError::new("the command names no program");
            return Err(error.with_help("write it like [\"make\", \"test\"]").within("command"));
        }
        if self.directory.as_ref().is_some_and(|directory| directory.is_relative()) {
            let error = FieldError::new("the path is relative");
            return Err(error.with_help("give the whole path, from `/`").within("directory"));
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            let error = FieldError::new(format!("{} cannot name a variable", quoted(name)));
            return Err(error.with_help("a name is not empty and has no `=`").within("env"));
        }
        self.check_passable(command)?;
        Ok(Some(Launch {
            command: command.clone(),
            directory: self.directory.clone(),
            environment: self.env.clone(),
            umask: self.umask.as_deref().map(umask).transpose().within("umask")?,
        }))
    }

    /// Refuses what the operating system could not hand to a process.
    fn check_passable(&self, command: &[String]) -> Result<(), FieldError> {
        let words = command.iter().map(|word| ("command", word.as_bytes()));
        let directory = self.directory.iter().map(|path| path.as_os_str().as_encoded_bytes());
        let env = self.env.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        let mut total = 0;
        for (key, text) in words
            .chain(directory.map(|text| ("directory", text)))
            .chain(env.map(|text| ("env", text)))
        {
            total += text.len() + 1;
            if total > LAUNCH_BYTES_MAX {
                let message =
                    format!("the command and its environment pass {LAUNCH_BYTES_MAX} bytes");
                return Err(FieldError::new(message)
                    .with_help("pass long text in a file")
                    .within(key));
            }
            if text.contains(&0) {
                return Err(
                    FieldError::new("a process cannot be given a NUL character").within(key)
                );
            }
        }
        Ok(())
    }
}

fn umask(text: &str) -> Result<u32, FieldError> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|&mask| mask <= 0o777);
    mask.ok_or_else(|| {
        FieldError::new(format!("{} is not a umask", quoted(text)))
            .with_help("write it in octal, from \"000\" to \"777\"")
    })
}
