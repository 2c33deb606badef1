//! The keys of a group of tasks that say what they run.

use std::sync::Arc;

use allotter_actors::model::{Environment, Inheritance, Launch, Variables};

use super::wording::quoted;
use super::{FieldError, TaskSpec, Within, environment, output_pattern};

/// A task's command, directory and environment together: what Linux passes to a process by default.
const LAUNCH_BYTES_MAX: usize = 2 << 20;

impl TaskSpec {
    pub(super) fn launch(&self) -> Result<Option<Launch>, FieldError> {
        self.check_output_files()?;
        let Some(command) = &self.command else {
            let unexpected = match (&self.directory, self.env.is_empty()) {
                (Some(_), _) => "directory",
                (None, false) => "env",
                (None, true) if self.output.is_some() => "output",
                (None, true) if self.error.is_some() => "error",
                (None, true) if self.umask.is_some() => "umask",
                (None, true) if self.attached => "attached",
                (None, true) if self.stdin => "stdin",
                (None, true) if self.terminal.is_some() => "terminal",
                (None, true) => return Ok(None),
            };
            let error = FieldError::new("this applies only to a task with a command");
            return Err(error.with_help("add `command`, or leave this out").within(unexpected));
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
            environment: environment(self.env.clone()),
            output: self.output.clone(),
            error: self.error.clone(),
            umask: self.umask.as_deref().map(umask).transpose().within("umask")?,
            attached: self.attached,
            stdin: self.stdin(),
        }))
    }

    pub(crate) fn check_output_files(&self) -> Result<(), FieldError> {
        self.output.as_deref().map_or(Ok(()), output_pattern::check).within("output")?;
        self.error.as_deref().map_or(Ok(()), output_pattern::check).within("error")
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

/// The submitter's variables, which each command of a call gets where its own `env` does not set them.
#[derive(Debug)]
pub struct InheritedEnvironment(Environment);

impl InheritedEnvironment {
    pub fn new(variables: Variables) -> Result<Self, FieldError> {
        check_environment(&variables)
            .map_err(|error| FieldError { path: String::new(), ..error })?;
        Ok(Self(environment(variables)))
    }

    /// About what it adds to each command.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn give_to(&self, launch: &mut Arc<Launch>) {
        let launch = Arc::make_mut(launch);
        let declared = std::mem::replace(&mut launch.environment, self.0.clone());
        if declared.fingerprint().is_some() {
            let both = [self.0.variables(), declared.variables()].into_iter().flatten();
            launch.environment = environment(both.flat_map(Arc::unwrap_or_clone).collect());
        }
        launch.environment.inheritance = Some(Inheritance { declared: declared.fingerprint() });
    }
}

fn umask(text: &str) -> Result<u32, FieldError> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|&mask| mask <= 0o777);
    mask.ok_or_else(|| {
        FieldError::new(format!("{} is not a umask", quoted(text)))
            .with_help("write it in octal, from \"000\" to \"777\"")
    })
}

/// Refuses variables that no command could be given.
pub fn check_environment(env: &Variables) -> Result<(), FieldError> {
    let task =
        TaskSpec { command: Some(vec!["-".into()]), env: env.clone(), ..TaskSpec::default() };
    task.launch().map(drop)
}
