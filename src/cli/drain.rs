//! `allotter drain` and `allotter remove-node`.

use std::process::ExitCode;
use std::time::Duration;

use allotter_actors::model::Time;
use miette::{Report, Result, ensure};

use super::console::notice;
use crate::client::{Client, Error, Target};
use crate::spec::wording::{counted, quoted};
use crate::spec::{CallOffSpec, DrainSpec, Moment, UndrainSpec, dates};
use crate::wire::{NodeRecord, WindowRecord};

#[derive(Debug, clap::Args)]
pub struct DrainArgs {
    /// The nodes' names
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// Why, for `allotter nodes` to show to every user
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// When their maintenance begins, such as "in 2h" or "2027-01-09 08:00". Times are in UTC unless they give an offset [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// When it ends, and they open by themselves. Before it begins, they take only tasks whose time limits end first
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Let them take tasks again, also if their maintenance has begun
    #[arg(long, conflicts_with_all = ["reason", "from", "until"])]
    undo: bool,
    /// Call off their maintenance windows, or with --from the one that begins then
    #[arg(long, conflicts_with_all = ["reason", "until", "undo"])]
    call_off: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn drain(args: DrainArgs) -> Result<ExitCode> {
    let DrainArgs { nodes, reason, from, until, undo, call_off, target } = args;
    let (client, from, until) =
        (Client::connect(&target)?, from.map(Moment::Text), until.map(Moment::Text));
    let changed = if undo {
        client.undrain(&UndrainSpec { nodes })
    } else if call_off {
        client.call_off(&CallOffSpec { nodes, from })
    } else {
        client.drain(&DrainSpec { nodes, reason, from, until })
    };
    for node in changed.map_err(blame_option)? {
        notice(standing(&node));
    }
    Ok(ExitCode::SUCCESS)
}

fn blame_option(mut error: Error) -> Report {
    if let Error::Refused(problem) = &mut error
        && let Some(option @ ("reason" | "from" | "until")) = problem.field.as_deref()
    {
        problem.detail = format!("--{option}: {}", problem.message());
    }
    error.into()
}

fn standing(node: &NodeRecord) -> String {
    let (name, reasons) = (&node.name, reasons(node));
    let state = if node.drained || node.maintenance.iter().any(|window| window.has_begun) {
        format!("{name} takes no more tasks, and is running {}", node.running)
    } else if node.maintenance.is_empty() {
        format!("{name} takes tasks again")
    } else {
        format!("{name} takes only tasks that end in time, and is running {}", node.running)
    };
    if reasons.is_empty() { state } else { format!("{state} ({reasons})") }
}

/// Why the node is drained, and its maintenance windows.
pub(super) fn reasons(node: &NodeRecord) -> String {
    let drain = node.drain_reason.iter().filter(|reason| !reason.is_empty()).cloned();
    let check = node.failed_check.iter().map(|output| format!("health check: {output}"));
    drain.chain(check).chain(node.maintenance.iter().map(window)).collect::<Vec<_>>().join("; ")
}

fn window(WindowRecord { from, until, reason, .. }: &WindowRecord) -> String {
    let show = |&seconds| {
        dates::show(Time::ZERO + Duration::try_from_secs_f64(seconds).unwrap_or_default())
    };
    let times = format!("maintenance from {} until {}", show(from), show(until));
    if reason.is_empty() { times } else { format!("{times}: {reason}") }
}

#[derive(Debug, clap::Args)]
pub struct RemoveArgs {
    /// The nodes' names. An agent's node can go only once its agent has stopped
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// Remove them although they have tasks, which then lose their node
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

/// Looks at every node first, so that a slip in one name removes none.
pub fn remove(mut args: RemoveArgs) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    args.nodes.sort_unstable();
    args.nodes.dedup();
    for name in &args.nodes {
        let running = client.node(name)?.running;
        ensure!(
            running == 0 || args.force,
            help = "drain it and let them end, or add --force",
            "{} is running {}",
            quoted(name),
            counted(running, "task")
        );
    }
    for name in &args.nodes {
        notice(format_args!("{} is removed", client.remove_node(name)?.name));
    }
    Ok(ExitCode::SUCCESS)
}
