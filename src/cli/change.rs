//! `allotter cancel`, `suspend`, `resume` and `update`, each for one app or many.

use std::process::ExitCode;

use clap::builder::Resettable;
use miette::{Result, bail, ensure};

use super::console::notice;
use super::selection::Selection;
use crate::client::{Client, Error, Target};
use crate::spec::wording::{counted, span};
use crate::spec::{Span, UpdateSpec, Within};
use crate::wire::{AppAction, AppRecord, AppState, CHANGED_APPS_MAX, ChangedApp, Changes};

/// More apps than this are counted, and do not get a line each.
const LISTED_APPS_MAX: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pub(super) target: Target,
}

#[derive(Debug, clap::Args)]
pub struct CancelArgs {
    /// Only this task of one app, counted from 0. It may be repeated, or have commas between numbers
    #[arg(long = "task", value_name = "TASK", value_delimiter = ',')]
    tasks: Vec<u32>,
    #[command(flatten)]
    pub(super) apps: Args,
}

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("apps", |apps| apps.conflicts_with(Resettable::Reset)),
    mut_arg("filter_queue", |queue| queue.help("After names or ids, the same as --to-queue. Otherwise a filter: the apps in this queue or below it")),
)]
pub struct UpdateArgs {
    #[command(flatten)]
    terms: Terms,
    /// Move to this queue. That is possible until the app's first task starts
    #[arg(long, value_name = "QUEUE")]
    to_queue: Option<String>,
    #[command(flatten)]
    pub(super) apps: Args,
}

#[derive(Debug, clap::Args)]
pub(super) struct Terms {
    /// The new priority. Higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The new time limit of each task, from that task's start
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<String>,
}

impl Terms {
    pub fn with_queue(&self, queue: Option<String>) -> Result<UpdateSpec> {
        let time_limit = self.time_limit.as_deref().map(str::parse::<Span>).transpose();
        Ok(UpdateSpec {
            priority: self.priority,
            queue,
            time_limit: time_limit.within("--time-limit")?,
        })
    }
}

pub fn cancel(CancelArgs { tasks, apps }: CancelArgs) -> Result<ExitCode> {
    if !tasks.is_empty() {
        return cancel_tasks(&apps, &tasks);
    }
    change(&apps, AppAction::Cancel, "cancelled", |app| match app.state {
        AppState::Finished | AppState::Failed => format!("had already {}", app.state.as_str()),
        state => format!("is {}", state.as_str()),
    })
}

fn cancel_tasks(args: &Args, tasks: &[u32]) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let apps = args.selection.resolve(&client)?;
    let [app] = &apps[..] else { bail!("--task is for one app, and these are {}", apps.len()) };
    if let Some(task) = tasks.iter().find(|&&task| task >= app.total) {
        bail!("{} has no task {task}: it has {}, counted from 0", app.name, app.total);
    }
    // From the highest, so that a waiting task does not start in the place of one that is cancelled.
    let mut tasks = tasks.to_vec();
    tasks.sort_unstable();
    for &task in tasks.iter().rev() {
        let state = client.cancel_task(&app.reference(), task)?.state;
        notice(format_args!("task {task} of {} is {}", app.name, state.as_str()));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn suspend(args: Args) -> Result<ExitCode> {
    change(&args, AppAction::Suspend, "suspended", |app| match app.running {
        _ if app.state.has_ended() => "has already ended".into(),
        0 => "is suspended".into(),
        running => format!("is suspended, and goes on with {}", counted(running, "running task")),
    })
}

pub fn resume(args: Args) -> Result<ExitCode> {
    change(&args, AppAction::Resume, "resumed", |app| {
        if app.state.has_ended() { "has already ended" } else { "is resumed" }.into()
    })
}

pub fn update(UpdateArgs { terms, to_queue, mut apps }: UpdateArgs) -> Result<ExitCode> {
    let queue = apps.selection.take_queue_after_names()?;
    ensure!(queue.is_none() || to_queue.is_none(), "--queue and --to-queue both name a new queue");
    let update = terms.with_queue(queue.or(to_queue))?;
    ensure!(
        update != UpdateSpec::default(),
        "nothing to change: give --priority, --time-limit or --to-queue"
    );
    change(&apps, AppAction::Update(update), "updated", |app| {
        let limit = app
            .time_limit
            .map_or("no time limit".into(), |limit| format!("a time limit of {}", span(limit)));
        format!("is in {}, with priority {} and {limit}", app.queue, app.priority)
    })
}

/// Fails if any app is refused. `describe` says how an app stands afterwards.
fn change(
    args: &Args,
    action: AppAction,
    done: &str,
    describe: impl Fn(&AppRecord) -> String,
) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let apps = args.selection.resolve(&client)?;
    let mut parts: Vec<_> = apps.chunks(CHANGED_APPS_MAX).collect();
    if matches!(action, AppAction::Cancel) {
        // The newest first, or they would start in the place of the older ones that run.
        parts.reverse();
    }
    let (mut changed, mut refused) = (0, 0);
    for part in parts {
        let answer = send(&client, part, &action)?;
        for (before, ChangedApp { app, refusal }) in part.iter().zip(answer) {
            match refusal {
                Some(problem) if apps.len() == 1 => Err(Error::Refused(problem.into()))?,
                Some(problem) => {
                    refused += 1;
                    notice(format_args!("{} is not {done}: {}", app.name, problem.message()));
                }
                None if apps.len() <= LISTED_APPS_MAX => {
                    notice(format_args!("{} {}", app.name, describe(&app)));
                }
                None => changed += u64::from(!before.state.has_ended()),
            }
        }
    }
    if apps.len() > LISTED_APPS_MAX {
        notice(format_args!("{done} {}", counted(changed, "app")));
    }
    Ok(if refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn send(client: &Client, apps: &[AppRecord], action: &AppAction) -> Result<Vec<ChangedApp>, Error> {
    // A server of version 0.1.0 has only this call.
    if let ([app], AppAction::Cancel) = (apps, action) {
        return Ok(vec![ChangedApp { app: client.cancel(&app.reference())?, refusal: None }]);
    }
    let apps = apps.iter().map(AppRecord::reference).collect();
    client.change_apps(&Changes { apps, action: action.clone() })
}
