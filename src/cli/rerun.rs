//! `allotter rerun`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use miette::Result;

use super::change::Terms;
use super::console::notice;
use super::selection::find;
use super::submit::inherited;
use crate::client::{Client, Error, Target};
use crate::spec::wording::counted;
use crate::wire::{Rerun, RerunRecord};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name or id
    app: String,
    /// Only the tasks that did not finish: those that failed, were cancelled or never ran
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    terms: Terms,
    /// Run in this queue
    #[arg(long, value_name = "QUEUE")]
    queue: Option<String>,
    /// If the app's environment is no longer stored, give its commands none, and not this shell's
    #[arg(long)]
    no_env: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let update = args.terms.with_queue(args.queue)?;
    let client = Client::connect(&args.target)?;
    let ended = find(&client, &args.app)?;
    let env = Some(if args.no_env { BTreeMap::new() } else { inherited(ended.gang) });
    let rerun = Rerun { failed: args.failed, env, update, ended_at: ended.ended_at };
    let RerunRecord { app, took_env } =
        client.rerun(&ended.reference(), &rerun).map_err(offer_no_env)?;
    if took_env {
        let other = if args.no_env { "none" } else { "this shell's" };
        notice(format_args!(
            "the environment of {} is no longer stored, with any `env` of its file, so it runs with {other}",
            app.name
        ));
    }
    let kept = if args.failed && !app.gang { ended.finished } else { 0 };
    let whole = if args.failed && app.gang { ", since a gang runs whole" } else { "" };
    notice(format_args!("{} runs {} again{whole}", app.name, counted(app.total - kept, "task")));
    Ok(ExitCode::SUCCESS)
}

/// The server takes a caller's variables only for the caller's own app.
fn offer_no_env(mut error: Error) -> Error {
    if let Error::Refused(problem) = &mut error
        && problem.status == 409
        && problem.field.as_deref() == Some("env")
    {
        problem.help = Some("have its owner rerun it, or add --no-env to run it with none".into());
    }
    error
}
