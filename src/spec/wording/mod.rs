//! Puts the scheduler's typed answers into words, and makes users' text safe to show.

mod blockers;
mod budgets;
mod dependencies;
mod phrase;
mod places;
mod pods;
mod refusals;
mod remedies;

use std::borrow::Cow;

use allotter_actors::model::{Bound, Cause, Eviction, Incident, LimitName, ResourceId, Scope};

pub use self::blockers::{blocker, blocker_phrase};
pub use self::budgets::{hours, renewal_helps, share};
pub use self::dependencies::broken_dependency;
pub use self::phrase::Phrase;
pub use self::places::{locality, obstacle};
pub use self::refusals::refusal;
pub use self::remedies::remedy;
use super::Catalog;
use super::kind::decimal;
use super::redaction::HIDDEN;

/// A message quotes no more of a user's text.
const QUOTED_LENGTH_MAX: usize = 80;
/// A hint lists no more names.
const LISTED_NAMES_MAX: usize = 16;
/// How alike, from 0 to 1, a name must be to be suggested.
const SIMILARITY_MIN: f64 = 0.5;

/// Whether the character could move a terminal's cursor, or reorder what it shows.
pub(super) fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with whatever could steer a terminal written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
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
    let similarity = |other: &str| {
        let other = other.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &other);
        let abbreviated = name.len() > 2 && other.starts_with(&name) || name.starts_with(&other);
        if abbreviated { edits.max(SIMILARITY_MIN) } else { edits }
    };
    let scored = known.iter().rev().map(|other| (similarity(other), other));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(if score >= SIMILARITY_MIN {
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
        Cause::Evicted => "evicted",
        Cause::TimeLimit => "time-limit",
        Cause::Requeued => "requeued",
    }
}

/// Why a run ended through no act of its own or the scheduler's. With no incident, its node was lost.
pub fn incident(incident: Option<Incident>) -> &'static str {
    match incident {
        None => "the node was lost",
        Some(Incident::Shutdown) => {
            "the machine shut down, or the task's supervisor was told to exit"
        }
        Some(Incident::NodeFault) => "the node could not start tasks",
        Some(Incident::NoAccount) => "the node could not run it under its user's account",
        Some(Incident::NoProgram) => "the node could not enter its directory or run its program",
        Some(Incident::OutOfMemory) => "out of memory, so the kernel killed a process",
    }
}

/// Says for whom and why a task was evicted, starting with `evicted`.
pub fn eviction(eviction: &Eviction) -> String {
    eviction_phrase(eviction).to_string()
}

pub fn eviction_phrase(eviction: &Eviction) -> Phrase {
    let evicted_for = |app: &str| Phrase::from("evicted for ") + Phrase::app(app);
    match eviction {
        Eviction::Guarantee { app, .. } if **app == *HIDDEN => {
            evicted_for(app) + ", which reclaims the guarantee of its queue"
        }
        Eviction::Guarantee { app, queue } => {
            evicted_for(app) + format!(", which reclaims the guarantee of {queue}")
        }
        Eviction::Minimum { app } if **app == *HIDDEN => {
            "evicted as an elastic member, so that a gang of another namespace can start".into()
        }
        Eviction::Minimum { app } => {
            Phrase::from("evicted as an elastic task, so that the minimum of the gang ")
                + Phrase::app(app)
                + " can start"
        }
        Eviction::Priority { app, priority } => {
            evicted_for(app) + format!(", which has the higher priority {priority}")
        }
        Eviction::GangBroken { task, cause } => {
            let stopped = match cause {
                Cause::Finished => "finished",
                Cause::Failed => "failed",
                Cause::Evicted => "was evicted",
                Cause::Cancelled => "was cancelled",
                Cause::TimeLimit => "reached its time limit",
                Cause::NodeLost => "lost its node",
                Cause::Requeued => "was requeued",
            };
            format!("evicted because its gang fell below its minimum when task {task} {stopped}")
                .into()
        }
        Eviction::Pressure { resource, .. } => {
            let short = measured(*resource);
            format!("evicted because it was opportunistic and its node ran short of {short}").into()
        }
        Eviction::Recalled { app } => {
            Phrase::from("evicted because it was opportunistic and stood in the way of ")
                + Phrase::app(app)
        }
    }
}

/// `2 tasks` or, where tasks stand for pods, `2 pods`.
pub fn tasks(count: u32, are_pods: bool) -> String {
    counted(count, if are_pods { "pod" } else { "task" })
}

/// The name of one of the two resources that are measured, which no configuration changes.
pub(super) fn measured(resource: ResourceId) -> &'static str {
    if resource == ResourceId::CPU { "cpu" } else { "memory" }
}

/// `64Gi` or `25%`.
pub fn bound(resource: ResourceId, bound: Bound, catalog: &Catalog) -> String {
    match bound {
        Bound::Amount(amount) => catalog.kind(resource).show_exactly(amount),
        Bound::Millionths(part) => decimal(part.into(), 4) + "%",
    }
}

/// ``queue root.a``, or ``user ann in root.a``.
pub fn limit(LimitName { queue, scope }: &LimitName) -> String {
    match scope {
        Scope::Queue => format!("queue {queue}"),
        Scope::User(user) => format!("user {user} in {queue}"),
        Scope::Group(group) => format!("group {group} in {queue}"),
        Scope::Namespace(namespace) => format!("namespace {namespace}"),
    }
}

/// `1 task`, `2 tasks`.
pub fn counted(count: impl Into<u64>, thing: &str) -> String {
    match count.into() {
        1 => format!("1 {thing}"),
        count => format!("{count} {thing}s"),
    }
}

/// Shows a duration to the millisecond under a minute, and in its two largest units above that.
pub fn span(seconds: f64) -> String {
    const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];
    let whole = seconds as u64;
    let Some(&[(large, size), (small, part)]) = UNITS.windows(2).find(|pair| whole >= pair[0].1)
    else {
        return format!("{}s", (seconds * 1000.0).round() / 1000.0);
    };
    match whole % size / part {
        0 => format!("{}{large}", whole / size),
        rest => format!("{}{large} {rest}{small}", whole / size),
    }
}
