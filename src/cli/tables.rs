//! `allotter apps`, `queues`, `nodes` and `profiles`.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use miette::Result;
use serde::Serialize;

use super::Format;
use super::console::{print, print_json};
use crate::api::wire::{AppRecord, NodeRecord, ProfileRecord, QueueRecord, ResourceRecord, Units};
use crate::client::{self, Client, Target};
use crate::spec::table::{qualified, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How to print the list. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn apps(args: Args) -> Result<ExitCode> {
    let header = ["APP", "QUEUE", "USER", "STATE", "RUNNING", "WAITING", "AGE", "USED", "REASON"];
    list(&args, Client::apps, header, |app: AppRecord, kinds| {
        [
            app.name,
            qualified(&app.partition, &app.queue),
            app.user,
            app.state.as_str().into(),
            app.running.to_string(),
            app.waiting.to_string(),
            age(app.submitted_at),
            kinds.show(&app.used),
            app.reason.unwrap_or_default(),
        ]
    })
}

pub fn queues(args: Args) -> Result<ExitCode> {
    let header = ["QUEUE", "APPS", "RUNNING", "WAITING", "USED", "GUARANTEED", "MAX", "WEIGHT"];
    list(&args, Client::queues, header, |queue: QueueRecord, kinds| {
        [
            qualified(&queue.partition, &queue.name),
            queue.apps.to_string(),
            queue.running.to_string(),
            queue.waiting.to_string(),
            kinds.show(&queue.used),
            kinds.show(&queue.guaranteed),
            kinds.show(&queue.max),
            queue.weight.to_string(),
        ]
    })
}

pub fn nodes(args: Args) -> Result<ExitCode> {
    let header =
        ["NODE", "PARTITION", "STATE", "COMMANDS", "RUNNING", "USED", "CAPACITY", "LABELS"];
    list(&args, Client::nodes, header, |node: NodeRecord, kinds| {
        let labels: Vec<_> =
            node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [
            node.name,
            node.partition,
            if node.drained { "drained" } else { "open" }.into(),
            if node.runs_commands { "yes" } else { "no" }.into(),
            node.running.to_string(),
            kinds.show(&node.used),
            kinds.show(&node.resources),
            labels.join(", "),
        ]
    })
}

pub fn profiles(args: Args) -> Result<ExitCode> {
    list(&args, Client::profiles, ["PROFILE", "RESOURCES"], |profile: ProfileRecord, kinds| {
        [profile.name, kinds.show(&profile.resources)]
    })
}

fn list<T: Serialize, const COLUMNS: usize>(
    args: &Args,
    fetch: impl Fn(&Client) -> client::Result<Vec<T>>,
    header: [&str; COLUMNS],
    row: impl Fn(T, &Kinds) -> [String; COLUMNS],
) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let items = fetch(&client)?;
    if args.output == Format::Json {
        return print_json(&items);
    }
    let kinds = Kinds::fetch(&client)?;
    print(table(header, items.into_iter().map(|item| row(item, &kinds))))
}

/// The server's resources, which say what its numbers mean.
pub(super) struct Kinds(Vec<ResourceRecord>);

impl Kinds {
    pub fn fetch(client: &Client) -> Result<Self> {
        Ok(Self(client.resources()?))
    }

    /// `cpu 2, memory 4Gi`.
    pub fn show(&self, Units(amounts): &Units) -> String {
        let show = |ResourceRecord { name, kind }: &ResourceRecord| {
            Some(format!("{name} {}", kind.show(*amounts.get(name.as_str())?)))
        };
        self.0.iter().filter_map(show).collect::<Vec<_>>().join(", ")
    }
}

/// In its largest unit alone.
fn age(since_epoch: f64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let whole = humantime::format_duration(Duration::from_secs((now - since_epoch) as u64));
    whole.to_string().split(' ').next().unwrap_or_default().into()
}
