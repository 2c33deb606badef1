//! `allotter tasks`.

use std::process::ExitCode;

use allotter_actors::model::Time;
use miette::Result;

use super::Format;
use super::console::{print, print_json};
use super::selection::{find, one_of};
use super::tables::Kinds;
use crate::client::{Client, Target};
use crate::spec::table::table;
use crate::spec::wording::span;
use crate::wire::{TaskRecord, TaskState};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name or id
    app: String,
    /// Only the tasks in this state. It may be repeated, or have commas between states
    #[arg(long, value_delimiter = ',', value_parser = one_of(TaskState::ALL, TaskState::as_str))]
    state: Vec<TaskState>,
    /// How to print the list. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let tasks = client.tasks_in(&find(&client, &args.app)?.reference(), &args.state)?;
    match args.output {
        Format::Json => print_json(&tasks),
        Format::Table => print(task_table(&tasks, &Kinds::fetch(&client)?)),
    }
}

pub(super) fn task_table(tasks: &[TaskRecord], kinds: &Kinds) -> String {
    let header =
        ["TASK", "STATE", "NODE", "EXIT", "ATTEMPTS", "RAN", "TIME-LEFT", "RESOURCES", "NOTES"];
    let now = Time::wall_clock().as_secs_f64();
    let row = |task: &TaskRecord| {
        let ran = task.started_at.map(|since| task.ended_at.unwrap_or(now) - since);
        let cause = task.cause.as_deref().filter(|&cause| cause != task.state.as_str());
        let notes: Vec<_> =
            cause.into_iter().chain(task.opportunistic.then_some("opportunistic")).collect();
        [
            task.task.0.to_string(),
            task.state.as_str().into(),
            task.node.clone().unwrap_or_default(),
            task.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            task.starts.to_string(),
            ran.map(whole_span).unwrap_or_default(),
            task.time_left.map(whole_span).unwrap_or_default(),
            kinds.show(&task.resources),
            notes.join(", "),
        ]
    };
    table(header, tasks.iter().map(row))
}

/// The server's clock may be ahead of this machine's.
pub(super) fn whole_span(seconds: f64) -> String {
    span(seconds.max(0.0).round())
}
