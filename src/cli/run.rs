//! `allotter run`: turns a command line into an app of one task.

use std::collections::BTreeMap;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Report, Result, WrapErr, miette};

use super::attach::Attachment;
use super::console::{notice, print};
use crate::client::{Client, Error, TOKEN_VARIABLE, Target};
use crate::spec::wording::quoted;
use crate::spec::{Amounts, AppSpec, TaskSpec};

/// Of the program's name, in a name that is made up for the app.
const NAME_STEM_LENGTH_MAX: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A name that no app has yet [default: made from the program's]
    #[arg(long)]
    name: Option<String>,
    /// A leaf queue [default: root.default]
    #[arg(long)]
    queue: Option<String>,
    /// The partition of the queue [default: default]
    #[arg(long)]
    partition: Option<String>,
    /// Higher goes first, inside its queue
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// CPUs, such as 2 or 500m [default: 1, if nothing else is asked for and there is no `default` profile]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpu: Option<String>,
    /// Memory, such as 256Mi or 4Gi
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    memory: Option<String>,
    /// Whole GPUs, or a fraction of one
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// A named set of resources, which the options above override
    #[arg(long)]
    profile: Option<String>,
    /// Print the app's name and return at once
    #[arg(long, short)]
    detach: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let app = describe(&args, &client)?;
    if args.detach {
        submit(&client, &app)?;
        return print(app.name);
    }
    // First, so that a Ctrl-C during the submission does not leave the app behind.
    let attachment = Attachment::catch_signals().into_diagnostic()?;
    submit(&client, &app)?;
    attachment.follow(client, app.name)
}

fn describe(args: &Args, client: &Client) -> Result<AppSpec> {
    let directory = std::env::current_dir().into_diagnostic();
    let task = TaskSpec {
        profile: args.profile.clone(),
        resources: resources(args, client)?,
        command: Some(args.command.clone()),
        directory: Some(directory.wrap_err("cannot find the current directory")?),
        env: environment(),
        ..TaskSpec::default()
    };
    Ok(AppSpec {
        name: args.name.clone().unwrap_or_else(|| make_up_name(&args.command[0])),
        queue: args.queue.clone(),
        partition: args.partition.clone(),
        priority: args.priority,
        tasks: vec![task],
        ..AppSpec::default()
    })
}

fn resources(args: &Args, client: &Client) -> Result<Amounts> {
    let mut amounts = Amounts::default();
    for (resource, amount) in [("cpu", &args.cpu), ("memory", &args.memory), ("gpu", &args.gpu)] {
        amount.iter().for_each(|amount| amounts.insert(resource, amount.as_str()));
    }
    let asks_nothing = amounts.is_empty() && args.profile.is_none();
    if asks_nothing && client.profiles()?.iter().all(|profile| profile.name != "default") {
        amounts.insert("cpu", 1);
    }
    Ok(amounts)
}

fn environment() -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE) {
        match name.to_str().zip(value.to_str()) {
            Some((name, value)) => drop(environment.insert(name.into(), value.into())),
            None => notice(format_args!(
                "the variable {} is not UTF-8, and is left out",
                name.display()
            )),
        }
    }
    environment
}

fn make_up_name(program: &str) -> String {
    let words =
        program.rsplit('/').next().unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
    let stem = words.into_iter().find(|word| !word.is_empty()).unwrap_or("run");
    format!("{stem:.NAME_STEM_LENGTH_MAX$}-{:010x}", rand::random::<u64>() >> 24)
}

fn submit(client: &Client, app: &AppSpec) -> Result<()> {
    let accepted = client.submit(std::slice::from_ref(app)).map_err(blame_option)?;
    // The server takes an identical app for a retry, but the user means a new run.
    if accepted.iter().any(|app| app.repeated == Some(true)) {
        let name = quoted(&app.name);
        let help = "choose another name, or leave --name out";
        return Err(miette!(help = help, "an app, which may have ended, is already called {name}"));
    }
    Ok(())
}

/// Names the option that a refused field came from.
fn blame_option(mut error: Error) -> Report {
    const OPTIONS: [&str; 7] = ["name", "queue", "partition", "profile", "cpu", "memory", "gpu"];
    if let Error::Refused(problem) = &mut error
        && let Some((_, key)) = problem.field.as_ref().and_then(|field| field.rsplit_once('.'))
        && OPTIONS.contains(&key)
    {
        problem.detail = format!("--{key}: {}", problem.message());
    }
    error.into()
}
