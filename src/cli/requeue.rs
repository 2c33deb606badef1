//! `allotter requeue`.

use std::process::ExitCode;

use allotter_actors::model::Cause;
use miette::Result;

use super::console::notice;
use super::selection::find;
use crate::client::{Client, Target};
use crate::spec::wording::{self, counted};
use crate::wire::{RequeueRequest, TaskNumber, TaskRecord, TaskState};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name or id
    app: String,
    /// Only this task, counted from 0, which may also have failed. It may be repeated, or have commas between numbers
    #[arg(long = "task", value_name = "TASK", value_delimiter = ',')]
    tasks: Vec<u32>,
    /// Suspend the app too, so that nothing starts again until `allotter resume`
    #[arg(long)]
    suspend: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.tasks.sort_unstable();
    args.tasks.dedup();
    let client = Client::connect(&args.target)?;
    let before = find(&client, &args.app)?;
    let mut named = 0;
    for &task in args.tasks.iter().filter(|_| !before.gang) {
        named += u32::from(client.task(&before.reference(), task)?.is_some_and(is_changed));
    }
    let tasks =
        (!args.tasks.is_empty()).then(|| args.tasks.iter().copied().map(TaskNumber).collect());
    let app =
        client.requeue(&before.reference(), &RequeueRequest { tasks, suspend: args.suspend })?;
    let done = match (named, before.running) {
        (_, 1..) if app.gang => "requeues its whole gang".into(),
        (1.., _) => format!("requeues {}", counted(named, "task")),
        _ if !app.gang && !args.tasks.is_empty() => {
            "has nothing to requeue: each named task waits, or is stopping to wait again".into()
        }
        (_, 0) => "has no running task to requeue".into(),
        (_, running) => format!("requeues {}", counted(running, "running task")),
    };
    let suspended = if app.suspended { ", and is suspended" } else { "" };
    notice(format_args!("{} {done}{suspended}", app.name));
    Ok(ExitCode::SUCCESS)
}

/// Whether a requeue that names the task changes anything for it.
fn is_changed(task: TaskRecord) -> bool {
    match task.state {
        TaskState::Running | TaskState::Failed => true,
        TaskState::Stopping => task.cause.as_deref() == Some(wording::cause(Cause::TimeLimit)),
        TaskState::Waiting | TaskState::Finished | TaskState::Cancelled => false,
    }
}
