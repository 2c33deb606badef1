//! `allotter submit`: sends a file's apps and nodes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Report, Result, WrapErr};

use super::Format;
use super::console::{notice, print, print_json};
use super::preview::{self, Ahead};
use super::run::{environment, own_umask};
use super::tables::Kinds;
use crate::agent::is_rendezvous_variable;
use crate::client::{Client, Error, Target};
use crate::spec::table::table;
use crate::spec::wording::printable;
use crate::spec::{AppSpec, FieldError, Submission};
use crate::wire::{AppRecord, SubmissionTrial};

#[derive(Debug, clap::Args)]
#[command(mut_arg("ahead", |ahead| ahead.requires("dry_run")))]
pub struct Args {
    /// TOML with [[app]] and [[node]] tables. Commands that name no directory run in this one
    file: PathBuf,
    /// Say what would start and what would be evicted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    ahead: Ahead,
    /// Give the commands none of this shell's environment variables, but only their `env`
    #[arg(long)]
    no_env: bool,
    /// How to print the apps
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut file = Submission::load(&args.file)?;
    let here =
        std::env::current_dir().into_diagnostic().wrap_err("cannot find the current directory")?;
    for task in
        file.apps.iter_mut().flat_map(|app| &mut app.tasks).filter(|task| task.command.is_some())
    {
        task.directory.get_or_insert_with(|| here.clone());
        task.umask.get_or_insert_with(own_umask);
    }
    let client = Client::connect(&args.target)?;
    if args.dry_run {
        let (app, node) = (std::mem::take(&mut file.apps), std::mem::take(&mut file.nodes));
        let answer = client.dry_run(&SubmissionTrial { app, node, ahead: args.ahead.ahead });
        return preview::show(&answer.map_err(|error| blame(&file, "", error))?, args.output);
    }

    let has_gang = file.apps.iter().any(|app| app.gang);
    let has_command = |app: &&mut AppSpec| app.tasks.iter().any(|task| task.command.is_some());
    if let Some(first) = file.apps.iter_mut().find(has_command).filter(|_| !args.no_env) {
        first.inherited_env.get_or_insert_with(|| inherited(has_gang));
    }
    // In this order, a fault anywhere in the file changes nothing.
    if !file.nodes.is_empty() {
        client.check_nodes(&file.nodes).map_err(|error| blame(&file, "node", error))?;
    }
    let apps = client.submit_anew(&file.apps).map_err(|error| blame(&file, "app", error))?;
    if !file.nodes.is_empty() {
        let added = client.add_nodes(&file.nodes).map_err(|error| blame(&file, "node", error));
        let nodes = added.wrap_err("the apps were taken, but not the nodes")?;
        notice(format_args!("nodes: {} added, {} there already", nodes.added, nodes.repeated));
    }
    tell_of_repeats(&apps);
    match args.output {
        Format::Json => print_json(&apps),
        Format::Table if apps.is_empty() => Ok(ExitCode::SUCCESS),
        Format::Table => print(granted(&apps, &Kinds::fetch(&client)?)),
    }
}

/// Without this shell's `MASTER_ADDR` and the like, if those would win over a gang's own.
pub(super) fn inherited(has_gang: bool) -> BTreeMap<String, String> {
    let mut variables = environment();
    variables.retain(|name, _| !(has_gang && is_rendezvous_variable(name)));
    variables
}

/// Says which apps were not submitted, since a user who submits a file expects it to run.
fn tell_of_repeats(apps: &[AppRecord]) {
    let repeats: Vec<_> = apps.iter().filter(|app| app.repeated == Some(true)).collect();
    let Some(AppRecord { name, id, state, .. }) = repeats.first() else { return };
    let first = format!("{name} (id {id}) is there already and is {}", state.as_str());
    match repeats.len() - 1 {
        0 => notice(format_args!("{first}, so it was not submitted again")),
        more => notice(format_args!(
            "{first}, so it was not submitted again, and neither were {more} more"
        )),
    }
}

fn granted(apps: &[AppRecord], kinds: &Kinds) -> String {
    let rows = apps.iter().flat_map(|app| {
        let groups = app.tasks.iter().flatten();
        let mut grants: Vec<_> =
            groups.map(|group| (group.count, kinds.show(&group.resources))).collect();
        if grants.is_empty() {
            grants.push((0, String::new()));
        }
        let result = if app.repeated == Some(true) { "there already" } else { "submitted" };
        grants.into_iter().map(move |(count, each)| {
            [
                app.name.clone(),
                app.id.to_string(),
                app.queue.clone(),
                count.to_string(),
                each,
                result.into(),
            ]
        })
    });
    table(["APP", "ID", "QUEUE", "TASKS", "GRANTED EACH", "RESULT"], rows)
}

/// Shows a refusal of the `[[list]]` tables at its line. With no `list`, the refusal names it.
fn blame(file: &Submission, list: &str, error: Error) -> Report {
    match &error {
        Error::Refused(problem)
            if let Some(field) = problem.field.as_ref().filter(|field| field.contains('[')) =>
        {
            let safe = |text: &str| printable(text).into_owned();
            let (message, help) = (safe(problem.message()), problem.help.as_deref().map(safe));
            file.blame(&FieldError { path: format!("{list}{}", safe(field)), message, help })
        }
        _ => error.into(),
    }
}
