//! `allotter requeue`.

use std::process::ExitCode;

use miette::Result;

use super::console::notice;
use super::selection::find;
use crate::client::{Client, Target};
use crate::spec::wording::counted;
use crate::wire::{RequeueRequest, TaskNumber};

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
    let tasks =
        (!args.tasks.is_empty()).then(|| args.tasks.iter().copied().map(TaskNumber).collect());
    let app =
        client.requeue(&before.reference(), &RequeueRequest { tasks, suspend: args.suspend })?;
    let done = match (args.tasks.len() as u32, before.running) {
        (_, 1..) if app.gang => "requeues its whole gang".into(),
        (named @ 1.., _) if !app.gang => format!("requeues {}", counted(named, "task")),
        (_, 0) => "has no running task to requeue".into(),
        (_, running) => format!("requeues {}", counted(running, "running task")),
    };
    let suspended = if app.suspended { ", and is suspended" } else { "" };
    notice(format_args!("{} {done}{suspended}", app.name));
    Ok(ExitCode::SUCCESS)
}
