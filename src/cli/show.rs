//! `allotter show`: one app, with its keys and the tasks that matter most.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use allotter_actors::model::Time;
use miette::Result;
use serde::Serialize;

use super::Format;
use super::console::{print, print_json};
use super::selection::find;
use super::tables::{Kinds, age, reasons};
use super::tasks::{task_table, whole_span};
use crate::client::{self, Client, Target};
use crate::spec::table::qualified;
use crate::spec::wording::{counted, printable, span};
use crate::spec::{dates, headed_lines};
use crate::wire::{AppRecord, GroupRecord, PAGE_ITEMS_MAX, TaskRecord, TaskState};

/// The text lists no more tasks, groups of tasks or nodes than this.
const LISTED_MAX: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name or id
    app: String,
    /// How to print the app. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    app: AppRecord,
    /// Where the listed tasks hold resources.
    nodes: BTreeSet<String>,
    /// Seconds until the first of them reaches its time limit.
    time_left: Option<f64>,
    task_list: Vec<TaskRecord>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let app = find(&client, &args.app)?;
    let task_list = tasks_of(&client, &app)?;
    let running = task_list.iter().filter(|task| holds_resources(task));
    let nodes = running.filter_map(|task| task.node.clone()).collect();
    let time_left = task_list.iter().filter_map(|task| task.time_left).min_by(f64::total_cmp);
    let shown = Shown { app, nodes, time_left, task_list };
    match args.output {
        Format::Json => print_json(&shown),
        Format::Table => print(text(shown, &Kinds::fetch(&client)?)),
    }
}

fn holds_resources(task: &TaskRecord) -> bool {
    matches!(task.state, TaskState::Running | TaskState::Stopping)
}

/// All of its tasks if they fit in a page, and otherwise the first that run and the first that have failed.
fn tasks_of(client: &Client, app: &AppRecord) -> client::Result<Vec<TaskRecord>> {
    let first = |states: &[TaskState]| client.first_tasks(&app.reference(), states, PAGE_ITEMS_MAX);
    if app.total as usize <= PAGE_ITEMS_MAX {
        return first(&[]);
    }
    let mut tasks = first(&[TaskState::Failed])?;
    tasks.extend(first(&[TaskState::Running, TaskState::Stopping])?);
    tasks.sort_by_key(|task| task.task.0);
    Ok(tasks)
}

fn text(Shown { app, nodes, time_left, task_list: mut tasks }: Shown, kinds: &Kinds) -> String {
    let mut names = shortened(nodes.into_iter().collect(), "more node").join(", ");
    names.extend(time_left.map(|left| format!(", with {} left", whole_span(left))));
    let facts = [
        ("App", app.name.clone()),
        ("Id", app.id.to_string()),
        ("Title", app.title.clone().unwrap_or_default()),
        (
            "State",
            format!("{}{}", app.state.as_str(), if app.suspended { ", suspended" } else { "" }),
        ),
        ("Reason", reasons(&app).join("; ")),
        ("User", app.user.clone()),
        ("Queue", qualified(&app.partition, &app.queue)),
        ("Submitted", instant(app.submitted_at)),
        ("Ended", app.ended_at.map(instant).unwrap_or_default()),
        ("Tasks", counts(&app)),
        ("Runs on", names),
        ("Holds", kinds.show(&app.requested)),
    ];
    let facts = facts.into_iter().filter(|(_, line)| !line.is_empty());
    let groups = app.tasks.iter().flatten().map(|group| request(group, kinds)).collect();
    let lists = [("Asks for", shortened(groups, "more group")), ("Keys", keys(&app))];
    let mut parts = vec![headed_lines(facts.map(|(name, line)| (name, vec![line])).chain(lists))];

    tasks.sort_by_key(|task| (task.state != TaskState::Failed, !holds_resources(task)));
    tasks.truncate(LISTED_MAX);
    tasks.sort_by_key(|task| task.task.0);
    parts.extend((!tasks.is_empty()).then(|| task_table(&tasks, kinds)));
    let more = app.total.saturating_sub(tasks.len() as u32);
    parts.extend((more > 0).then(|| {
        format!("{}: `allotter tasks {}` lists all", counted(more, "more task"), app.reference())
    }));
    parts.join("\n\n")
}

/// The keys that are set, as a file has them.
fn keys(app: &AppRecord) -> Vec<String> {
    let keys = [
        ("priority", Some(app.priority.to_string())),
        ("time_limit", app.time_limit.map(span)),
        ("after", Some(after(app)).filter(|list| !list.is_empty())),
        ("start_after", app.start_after.map(instant)),
        ("max_running", app.max_running.map(|max| max.to_string())),
        ("retries", (app.retries > 0).then(|| app.retries.to_string())),
        ("retry_delay", (app.retries > 0).then(|| span(app.retry_delay))),
        ("rerun", (app.rerun == Some(false)).then(|| "false".into())),
        ("crash_limit", app.crash_limit.map(|limit| limit.to_string())),
        ("stop_grace", app.stop_grace.map(span)),
        ("warn", app.warn.as_ref().map(ToString::to_string)),
        ("gang", app.gang.then(|| "true".into())),
        ("open", app.open.then(|| "true".into())),
    ];
    let keys = keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?)));
    let tags = app.tags.iter().map(|(name, value)| format!("tags.{name} = {value}"));
    let annotation =
        |(name, text): (_, &String)| format!("annotations.{name} = {}", printable(text));
    keys.chain(tags).chain(app.annotations.iter().map(annotation)).collect()
}

/// `prep, train:failure`, as `run --after` takes them.
fn after(app: &AppRecord) -> String {
    shortened(app.after.iter().map(ToString::to_string).collect(), "more app").join(", ")
}

/// `10: 2 running, 7 finished, 1 failed`.
fn counts(app: &AppRecord) -> String {
    let AppRecord { total, running, waiting, finished, failed, .. } = *app;
    let cancelled = total.saturating_sub(running + waiting + finished + failed);
    let counts = [
        (running, "running"),
        (waiting, "waiting"),
        (finished, "finished"),
        (failed, "failed"),
        (cancelled, "cancelled"),
    ];
    let counts = counts.into_iter().filter(|&(count, _)| count > 0);
    let counts: Vec<_> = counts.map(|(count, state)| format!("{count} {state}")).collect();
    if counts.is_empty() { "none".into() } else { format!("{total}: {}", counts.join(", ")) }
}

/// `4 tasks (at least 2) with gpu 1: python train.py`.
fn request(group: &GroupRecord, kinds: &Kinds) -> String {
    let mut line = counted(group.count, "task");
    line.extend(group.min.filter(|&min| min < group.count).map(|min| format!(" (at least {min})")));
    let amounts = Some(kinds.show(&group.resources)).filter(|text| !text.is_empty());
    line.extend(amounts.map(|amounts| format!(" with {amounts}")));
    line.extend(group.opportunistic.then_some(", opportunistic"));
    for (key, pattern) in [("output", &group.output), ("error", &group.error)] {
        line.extend(pattern.as_ref().map(|pattern| format!(", {key} = {pattern:?}")));
    }
    if let Some(command) = &group.command {
        let word = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
            true => format!("{word:?}"),
            false => word.clone(),
        };
        line = format!("{line}: {}", command.iter().map(word).collect::<Vec<_>>().join(" "));
    }
    line
}

fn shortened(mut items: Vec<String>, rest: &str) -> Vec<String> {
    if items.len() > LISTED_MAX {
        let more = items.split_off(LISTED_MAX).len();
        items.push(format!("and {}", counted(more as u64, rest)));
    }
    items
}

fn instant(since_epoch: f64) -> String {
    let at = Time::ZERO + Duration::from_secs(since_epoch as u64);
    format!("{}, {} ago", dates::show(at), age(since_epoch))
}
