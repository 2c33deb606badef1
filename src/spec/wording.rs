//! Puts the scheduler's typed answers into words, and makes users' text safe to show.

use std::borrow::Cow;

use allotter_actors::model::{
    Blocker, Bound, Cause, Fault, NodeCensus, QueuePath, Refusal, ResourceId, UNLIMITED,
};

use super::kind::decimal;
use super::{Catalog, FieldError};

/// A message quotes no more of a user's text.
const QUOTED_LENGTH_MAX: usize = 80;
/// A hint lists no more names.
const LISTED_NAMES_MAX: usize = 16;
/// How alike, from 0 to 1, a name must be to be suggested.
const LIKENESS_MIN: f64 = 0.5;

/// The text with whatever could steer a terminal written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let escape = |c: char| if steers(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect::<String>().into()
}

/// The start of the text, printable and in backticks.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_LENGTH_MAX) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

/// The nearest of the `known` names or, if none is near, the first few.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let name: String = name.chars().take(QUOTED_LENGTH_MAX).collect::<String>().to_lowercase();
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| {
        let other = other.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &other);
        let abbreviated = name.len() > 2 && other.starts_with(&name) || name.starts_with(&other);
        if abbreviated { edits.max(LIKENESS_MIN) } else { edits }
    };
    let scored = known.iter().rev().map(|other| (likeness(other), other));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(if score >= LIKENESS_MIN {
        format!("did you mean {}?", quoted(nearest))
    } else {
        format!("use one of {}", list(known))
    })
}

/// The first few names, quoted.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let listed = names.by_ref().take(LISTED_NAMES_MAX).map(quoted).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Finished => "finished",
        Cause::Failed => "failed",
        Cause::Cancelled => "cancelled",
        Cause::NodeLost => "node-lost",
    }
}

/// `64Gi` or `25%`.
pub fn bound(resource: ResourceId, bound: Bound, catalog: &Catalog) -> String {
    match bound {
        Bound::Amount(amount) => catalog.kind(resource).show_exactly(amount),
        Bound::Millionths(part) => decimal(part.into(), 4) + "%",
    }
}

/// The path is inside the offending entry, whose position is `refusal.entry`.
pub fn refusal(refusal: &Refusal, catalog: &Catalog) -> FieldError {
    let error = |path: &str, message: String, help: &str| {
        FieldError::new(message).with_help(help).within(path)
    };
    match &refusal.fault {
        Fault::UnknownPartition(name) => catalog.unknown_partition(name),
        Fault::UnknownNode(name) => FieldError::new(format!("no node is called {}", quoted(name))),
        Fault::UnknownApp(name) => FieldError::new(format!("no app is called {}", quoted(name))),
        Fault::UnknownTask { app, task } => {
            FieldError::new(format!("{} has no task {task}", quoted(app))).within("task")
        }
        Fault::UnknownQueue { queue, leaves } => unknown_queue(queue, leaves).within("queue"),
        Fault::NotALeaf { queue, leaves } => error(
            "queue",
            format!("`{queue}` has queues below it, and apps run only in leaves"),
            &format!("use one of {}", list(leaves.iter().map(QueuePath::as_str))),
        ),
        Fault::NodeExists(name) => error(
            "name",
            format!("a different node is already called {}", quoted(name)),
            "choose another name, or resize or remove that node",
        ),
        Fault::AppExists(name) => error(
            "name",
            format!("a different app, which may have ended, is already called {}", quoted(name)),
            "choose another name",
        ),
        Fault::AppNotOpen(name) => FieldError::new(format!("{} is not open", quoted(name)))
            .with_help("only an app submitted as `open` takes more tasks, until it is closed"),
        Fault::NoTasks(name) => error(
            "tasks",
            format!("{} has no tasks", quoted(name)),
            "add a group of tasks, or make the app `open` to add them later",
        ),
        Fault::TooManyTasks { app, max } => error(
            "tasks",
            format!("{} would have more than {max} tasks", quoted(app)),
            "split it into several apps",
        ),
        Fault::TaskNumberMismatch { app, first, next } => error(
            "first",
            format!("the next task of {} is number {next}, not {first}", quoted(app)),
            "a repeated request must be the same as the first",
        ),
        Fault::TooManyNodes { max } => FieldError::new(format!("there can be only {max} nodes")),
        Fault::TooManyDevices { node, max } => error(
            "resources",
            format!("{} would have had more than {max} devices", quoted(node)),
            "each kind counts at the most that the node ever had: remove it and add it again",
        ),
        Fault::AboveQueueMax { group, queue, resource, asked, max } => {
            let [asked, max] = [asked, max].map(|&n| catalog.kind(*resource).show_exactly(n));
            error(
                &format!("tasks[{group}].resources.{}", catalog.name(*resource)),
                format!("{asked} is above the max of `{queue}`, {max}, so it could never run"),
                "ask for less, or use another queue",
            )
        }
        Fault::Stopped => FieldError::new("the scheduler has shut down"),
    }
}

fn unknown_queue(queue: &QueuePath, leaves: &[QueuePath]) -> FieldError {
    let paths = leaves.iter().map(QueuePath::as_str);
    if *queue == QueuePath::default_leaf() {
        return FieldError::new("there is no `root.default` for apps that name no queue")
            .with_help(format!("name one of {}", list(paths)));
    }
    // Every path starts alike, which would make any two look near.
    let below_root = |path| str::strip_prefix(path, "root.").unwrap_or(path);
    let help = suggest(below_root(queue.as_str()), paths.map(below_root));
    let help = help.map(|help| help.replace(" `", " `root."));
    FieldError { help, ..FieldError::new(format!("unknown queue {}", quoted(queue.as_str()))) }
}

pub fn blocker(blocker: &Blocker, catalog: &Catalog) -> String {
    match blocker {
        Blocker::QueueMax { queue, resource, max: UNLIMITED, .. } => {
            format!("queue {queue} would use more {} than can be counted", catalog.name(*resource))
        }
        Blocker::QueueMax { queue, resource, asked, used, max } => {
            let [asked, used, max] = [asked, used, max].map(|&n| catalog.show(*resource, n));
            let name = catalog.name(*resource);
            format!(
                "queue {queue} uses {used} of its max of {max} {name}, and the task needs {asked}"
            )
        }
        Blocker::NoRoom(None) => "no node has room".into(),
        Blocker::NoRoom(Some(census)) if census.nodes == 0 => "the partition has no nodes".into(),
        Blocker::NoRoom(Some(census)) => no_room(census, catalog),
    }
}

fn no_room(census: &NodeCensus, catalog: &Catalog) -> String {
    let mut tests = vec![
        (census.managed, "not running commands".into()),
        (census.run_commands, "only for tasks with a command".into()),
        (census.drained, "drained".into()),
    ];
    for id in catalog.ids() {
        tests.push((census.too_small[id.index()], format!("too small in {}", catalog.name(id))));
        tests.push((census.short[id.index()], format!("short of {}", catalog.name(id))));
    }
    tests.retain(|&(nodes, _)| nodes > 0);
    tests.sort_by_key(|&(nodes, _)| std::cmp::Reverse(nodes));
    let failures: Vec<_> = tests.iter().map(|(nodes, test)| format!("{nodes} {test}")).collect();
    format!("0 of {} nodes fit: {}", census.nodes, failures.join(", "))
}
