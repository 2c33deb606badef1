//! `allotter signal`.

use std::process::ExitCode;

use miette::{Result, ensure};

use super::console::{complain, notice};
use super::selection::Selection;
use crate::client::{Client, Target};
use crate::spec::wording::counted;
use crate::spec::{Recipients, SignalName};
use crate::wire::{SignalRequest, Signalled, TaskNumber};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Such as USR1, TERM or 10
    signal: SignalName,
    #[command(flatten)]
    selection: Selection,
    /// Only this task, counted from 0 [default: every running task]
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Which of each task's processes get it
    #[arg(long, value_enum, default_value_t, value_name = "PROCESSES")]
    to: Recipients,
    #[command(flatten)]
    pub(super) target: Target,
}

/// Goes on after a refusal, and then exits with 1. So it does if no task was running.
pub fn run(args: Args) -> Result<ExitCode> {
    let (client, signal) = (Client::connect(&args.target)?, args.signal);
    let request = SignalRequest {
        signal: signal.to_string(),
        task: args.task.map(TaskNumber),
        to: args.to,
        key: None,
    };
    let (mut reached, mut code) = (0, ExitCode::SUCCESS);
    for app in args.selection.resolve(&client)? {
        match client.signal(&app.reference(), &request) {
            Ok(signalled) => {
                reached += signalled.sent + signalled.pending;
                notice(format_args!("{}: {}", app.name, outcome(signal, signalled)));
            }
            Err(error) => {
                complain(&error.into());
                code = ExitCode::FAILURE;
            }
        }
    }
    ensure!(reached > 0 || code == ExitCode::FAILURE, "no task got {signal}");
    Ok(code)
}

fn outcome(signal: SignalName, Signalled { tasks, sent, pending }: Signalled) -> String {
    if tasks == 0 {
        return "no command to signal is running".into();
    }
    let mut text = format!("{signal} was sent to {}", counted(sent as u64, "task"));
    if pending > 0 {
        text += &format!("; {pending} will get it when their nodes answer");
    }
    if let missed @ 1.. = tasks.saturating_sub(sent + pending) {
        text += &format!(
            "; {missed} ended first, have too many signals pending, or have an agent too old for --to"
        );
    }
    text
}
