//! `allotter queues`, `nodes`, `profiles` and `token list`, and the cells that other tables share.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use allotter_actors::model::Incident;
use miette::Result;
use serde::Serialize;

use super::console::{print, print_json};
use super::{Format, standings};
use crate::client::{self, Client, Target};
use crate::spec::table::{qualified, table};
use crate::spec::wording::{self, counted, span};
use crate::wire::{
    AppRecord, EvictedTasks, FaultRecord, LimitRecord, NodeRecord, Origin, Presence, ProfileRecord,
    QueueRecord, ResourceRecord, RestartedTasks, TokenRecord, Units,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How to print the list. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

/// Why it waits, and why the scheduler has stopped tasks of it.
pub(super) fn reasons(app: &AppRecord) -> Vec<String> {
    let evicted = app.last_eviction.as_ref().map(eviction);
    app.reason
        .clone()
        .into_iter()
        .chain(evicted)
        .chain(requeues(app))
        .chain(time_outs(app))
        .chain(memory_kills(app))
        .collect()
}

/// `2m ago, 3 tasks were evicted for ...`.
pub(super) fn eviction(evicted: &EvictedTasks) -> String {
    let EvictedTasks { at, task, node, reason, .. } = evicted;
    match evicted.tasks {
        1 => format!("{} ago, task {} on {node} was {reason}", age(*at), task.0),
        tasks => format!("{} ago, {tasks} tasks were {reason}", age(*at)),
    }
}

/// `2m ago, task 0 on n1 had to start again: the node was lost`.
pub(super) fn restart(restarted: &RestartedTasks) -> String {
    let RestartedTasks { at, task, node, reason, .. } = restarted;
    let tasks = match restarted.tasks {
        1 => format!("task {}", task.0),
        tasks => format!("{tasks} tasks"),
    };
    format!("{} ago, {tasks} on {node} had to start again: {reason}", age(*at))
}

pub(super) fn memory_kills(app: &AppRecord) -> Option<String> {
    let cause = wording::incident(Some(Incident::OutOfMemory));
    (app.out_of_memory > 0)
        .then(|| format!("{} failed: {cause}", counted(app.out_of_memory, "task")))
}

pub(super) fn requeues(app: &AppRecord) -> Option<String> {
    (app.requeued > 0).then(|| format!("{} ended in a requeue", counted(app.requeued, "run")))
}

pub(super) fn time_outs(app: &AppRecord) -> Option<String> {
    let limit = app.time_limit.filter(|_| app.timed_out > 0)?;
    Some(format!("{} reached the time limit of {}", counted(app.timed_out, "task"), span(limit)))
}

pub fn queues(args: Args) -> Result<ExitCode> {
    let header = [
        "QUEUE",
        "APPS",
        "RUNNING",
        "WAITING",
        "REQUESTED",
        "USED",
        "OPPORTUNISTIC",
        "GUARANTEED",
        "MAX",
        "WEIGHT",
        "PAST-SHARE",
        "NOTES",
    ];
    let row = |queue: QueueRecord, kinds: &Kinds| {
        let origin = match queue.origin {
            Origin::Declared => None,
            Origin::Created => Some("created by a rule".into()),
            Origin::Draining => Some("draining".into()),
        };
        let limits = bounds(&queue).chain(queue.limits.iter().map(|each| limit(each, kinds)));
        [
            qualified(&queue.partition, &queue.name),
            queue.apps.to_string(),
            queue.running.to_string(),
            queue.waiting.to_string(),
            kinds.show(&queue.requested),
            kinds.show(&queue.used.unwrap_or_default()),
            lent(&queue.opportunistic, queue.overcommit != Some(false), kinds),
            guarantee(&queue.guaranteed, &queue.brought_by_devices, kinds),
            maximum(&queue.max, queue.max_apps, kinds),
            queue.weight.to_string(),
            queue.past_share.map(wording::share).unwrap_or_default(),
            origin.into_iter().chain(limits).collect::<Vec<_>>().join("; "),
        ]
    };
    show(&args, Client::queues, |queues, kinds| {
        let below = [standings::budgets(&queues), standings::people(&queues)];
        let first = table(header, queues.into_iter().map(|queue| row(queue, kinds)));
        [first].into_iter().chain(below.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
    })
}

/// `time limit 1h, at most 4h` and `priority at most 5`, for a leaf.
fn bounds(queue: &QueueRecord) -> impl Iterator<Item = String> + use<> {
    let time = queue.default_time_limit.map(|default| match queue.max_time_limit {
        Some(max) if max == default => format!("time limit at most {}", span(max)),
        Some(max) => format!("time limit {}, at most {}", span(default), span(max)),
        None => format!("time limit {} by default", span(default)),
    });
    let priority = queue.max_priority.map(|max| format!("priority at most {max}"));
    let grace = queue.max_stop_grace.map(|max| format!("stop grace at most {}", span(max)));
    queue.leaf.then_some([time, priority, grace]).into_iter().flatten().flatten()
}

/// `gpu 4, with cpu 32, memory 256Gi`.
fn guarantee(listed: &Units, brought: &Units, kinds: &Kinds) -> String {
    let mut brought = brought.clone();
    brought.0.retain(|_, amount| *amount > 0);
    match kinds.show(&brought) {
        brought if brought.is_empty() => kinds.show(listed),
        brought => format!("{}, with {brought}", kinds.show(listed)),
    }
}

fn lent(amounts: &Units, overcommit: bool, kinds: &Kinds) -> String {
    if overcommit || !amounts.0.is_empty() { kinds.show(amounts) } else { "opted out".into() }
}

/// `user ann, group interns: gpu 2, 4 apps`.
fn limit(limit: &LimitRecord, kinds: &Kinds) -> String {
    let users = limit.users.iter().map(|user| format!("user {user}"));
    let groups = limit.groups.iter().map(|group| format!("group {group}"));
    let people = users.chain(groups).collect::<Vec<_>>().join(", ");
    let maximum = Some(maximum(&limit.max, limit.max_apps, kinds)).filter(|text| !text.is_empty());
    let terms = maximum.into_iter().chain(limit.budget.as_ref().map(standings::terms));
    format!("{people}: {}", terms.collect::<Vec<_>>().join(", "))
}

fn maximum(amounts: &Units, apps: Option<u32>, kinds: &Kinds) -> String {
    let amounts = Some(kinds.show(amounts)).filter(|text| !text.is_empty());
    amounts.into_iter().chain(apps.map(|apps| counted(apps, "app"))).collect::<Vec<_>>().join(", ")
}

pub fn nodes(args: Args) -> Result<ExitCode> {
    let header = [
        "NODE",
        "PARTITION",
        "STATE",
        "COMMANDS",
        "RUNNING",
        "REQUESTED",
        "USED",
        "OPPORTUNISTIC",
        "CAPACITY",
        "LABELS",
        "CONFINEMENT",
        "FAULTS",
        "REASON",
    ];
    list(&args, Client::nodes, header, |node: NodeRecord, kinds| {
        let labels: Vec<_> =
            node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let reasons = super::drain::reasons(&node);
        let stops_everyone =
            |fault: &FaultRecord| fault.user.is_none() && fault.set_aside_until.is_some();
        [
            node.name,
            node.partition,
            match node.agent {
                Some(Presence::Lost) => "lost",
                Some(Presence::Silent) => "silent",
                _ if node.drained => "drained",
                _ if node.maintenance.iter().any(|window| window.has_begun) => "maintenance",
                _ if node.faults.iter().any(stops_everyone) => "set-aside",
                _ => "open",
            }
            .into(),
            if node.runs_commands { "yes" } else { "no" }.into(),
            node.running.to_string(),
            kinds.show(&node.requested),
            kinds.show(&node.used.unwrap_or_default()),
            lent(&node.opportunistic, node.overcommit, kinds),
            kinds.show(&node.resources),
            labels.join(", "),
            node.confinement.unwrap_or_default(),
            node.faults.iter().map(fault).collect::<Vec<_>>().join("; "),
            reasons,
        ]
    })
}

/// `set aside for ann: the user "ann" has no account on this node`.
fn fault(FaultRecord { user, reason, set_aside_until }: &FaultRecord) -> String {
    let state = if set_aside_until.is_some() { "set aside" } else { "was set aside" };
    format!("{state} for {}: {reason}", user.as_deref().unwrap_or("everyone"))
}

pub fn profiles(args: Args) -> Result<ExitCode> {
    list(&args, Client::profiles, ["PROFILE", "RESOURCES"], |profile: ProfileRecord, kinds| {
        [profile.name, kinds.show(&profile.resources)]
    })
}

pub fn tokens(args: Args) -> Result<ExitCode> {
    list(
        &args,
        Client::tokens,
        ["ID", "ROLE", "NAME", "GROUPS", "AGE", "EXPIRES"],
        |token: TokenRecord, _| {
            let (role, name) = token.holder.role_and_name();
            let of_account = token.holder.unix_groups.then_some("(the account's)");
            let groups: Vec<_> =
                of_account.into_iter().chain(token.holder.groups.iter().map(|it| &**it)).collect();
            let expires = match token
                .expires_at
                .map(|at| at - allotter_actors::model::Time::wall_clock().as_secs_f64())
            {
                None => "never".into(),
                Some(..=0.0) => "expired".into(),
                Some(left) => format!("in {}", crate::spec::wording::span(left.ceil() - 1.0)),
            };
            [token.id, role.into(), name.into(), groups.join(", "), age(token.created_at), expires]
        },
    )
}

fn list<T: Serialize, const COLUMNS: usize>(
    args: &Args,
    fetch: impl Fn(&Client) -> client::Result<Vec<T>>,
    header: [&str; COLUMNS],
    row: impl Fn(T, &Kinds) -> [String; COLUMNS],
) -> Result<ExitCode> {
    show(args, fetch, |items, kinds| table(header, items.into_iter().map(|item| row(item, kinds))))
}

fn show<T: Serialize>(
    args: &Args,
    fetch: impl Fn(&Client) -> client::Result<Vec<T>>,
    text: impl FnOnce(Vec<T>, &Kinds) -> String,
) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let items = fetch(&client)?;
    if args.output == Format::Json {
        return print_json(&items);
    }
    print(text(items, &Kinds::fetch(&client)?))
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

/// The time since an instant, in its largest unit alone.
pub(super) fn age(since_epoch: f64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let whole = humantime::format_duration(Duration::from_secs((now - since_epoch) as u64));
    whole.to_string().split(' ').next().unwrap_or_default().into()
}
