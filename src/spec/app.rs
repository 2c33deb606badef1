//! An app and its tasks, as users describe them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use allotter_actors::model::{AppRequest, Identity, Launch, TaskGroup};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::quoted;
use super::{Amounts, Catalog, FieldError, Within, names};

/// A task's command, directory and environment together: what Linux passes to a process by default.
pub const LAUNCH_BYTES_MAX: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an app, with a name and tasks")]
pub struct AppSpec {
    pub name: String,
    /// A leaf queue. `root.default` if omitted.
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
    #[serde(default, deserialize_with = "super::keyed::each")]
    pub tasks: Vec<TaskSpec>,
}

/// A group of like tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a group of tasks, with a count and resources")]
pub struct TaskSpec {
    #[schema(minimum = 1)]
    pub count: u32,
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
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            count: 1,
            profile: None,
            resources: Amounts::default(),
            without: Vec::new(),
            command: None,
            directory: None,
            env: BTreeMap::new(),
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
        let group = |(position, tasks): (usize, &TaskSpec)| {
            tasks.resolve(catalog).within(format_args!("tasks[{position}]"))
        };
        Ok(AppRequest {
            name: self.name.as_str().into(),
            partition: catalog.partition(self.partition.as_deref())?,
            queue: self.queue.as_deref().map(names::queue_path).transpose().within("queue")?,
            owner,
            priority: self.priority,
            open: self.open,
            groups: self.tasks.iter().enumerate().map(group).collect::<Result<_, _>>()?,
        })
    }
}

impl TaskSpec {
    pub fn resolve(&self, catalog: &Catalog) -> Result<TaskGroup, FieldError> {
        // The scheduler bounds the sum of an app's counts.
        if self.count == 0 {
            let error = FieldError::new("a group has at least one task");
            return Err(error.with_help("raise `count`, or leave the group out").within("count"));
        }
        let resources = catalog.grant(self.profile.as_deref(), &self.resources, &self.without)?;
        Ok(TaskGroup { count: self.count, resources, launch: self.launch()?.map(Arc::new) })
    }

    fn launch(&self) -> Result<Option<Launch>, FieldError> {
        let Some(command) = &self.command else {
            let stray = match (&self.directory, self.env.is_empty()) {
                (Some(_), _) => "directory",
                (None, false) => "env",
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
