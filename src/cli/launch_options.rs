//! The options of `allotter run` for where a command's output goes and how it is stopped.

use crate::spec::{AppSpec, FieldError, Recipients, Span, WarnSpec, Within};

#[derive(Debug, clap::Args)]
pub struct LaunchOptions {
    /// Append stdout to this file on the node, and stderr too unless --error is given. %j is the app's id, %x its name and %a the task's number
    #[arg(long, value_name = "FILE")]
    output: Option<String>,
    /// Append stderr to this file on the node
    #[arg(long, value_name = "FILE")]
    error: Option<String>,
    /// The time between SIGTERM and SIGKILL [default: the server's]
    #[arg(long, value_name = "DURATION")]
    stop_grace: Option<String>,
    /// Send a signal ahead of the time limit and when an eviction begins, such as USR1@90s [default: 60s ahead]
    #[arg(long, value_name = "SIGNAL[@DURATION]")]
    warn: Option<String>,
    /// Which of each task's processes get the warning [default: handlers]
    #[arg(long, value_enum, value_name = "PROCESSES", requires = "warn")]
    warn_to: Option<Recipients>,
}

impl LaunchOptions {
    pub fn apply_to(&self, app: &mut AppSpec) -> Result<(), FieldError> {
        app.stop_grace = span(self.stop_grace.as_deref()).within("--stop-grace")?;
        if let Some(warn) = &self.warn {
            let mut parts = warn.splitn(2, '@');
            let signal = parts.next().unwrap_or_default().into();
            let before = span(parts.next()).within("--warn")?;
            app.warn = Some(WarnSpec { signal, before, to: self.warn_to.unwrap_or_default() });
        }
        for task in &mut app.tasks {
            (task.output, task.error) = (self.output.clone(), self.error.clone());
        }
        Ok(())
    }
}

fn span(text: Option<&str>) -> Result<Option<Span>, FieldError> {
    text.map(str::parse).transpose()
}
