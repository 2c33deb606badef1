//! `allotter why`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use miette::{Result, ensure};

use super::Format;
use super::console::{print, print_json};
use super::peaks;
use super::tables::{eviction, memory_kills, requeues, restart, time_outs};
use crate::client::{Client, Target};
use crate::spec::headed_lines;
use crate::spec::table::qualified;
use crate::spec::wording::{counted, printable, quoted};
use crate::wire::{AppRecord, PodWhy, WhyRecord};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An app's name or id or, on Kubernetes, NAMESPACE/POD
    #[arg(value_name = "APP")]
    app: String,
    /// How to print the answer. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    // No app's name has a slash.
    if let Some((namespace, pod)) = args.app.split_once('/') {
        ensure!(
            !namespace.is_empty() && !pod.is_empty(),
            help = "write it like team-a/train-0",
            "{} is not NAMESPACE/POD",
            quoted(&args.app)
        );
        let answer = client.why_pod(namespace, pod)?;
        return if args.output == Format::Json {
            print_json(&answer)
        } else {
            print(of_pod(answer))
        };
    }
    let answer = client.why(&args.app)?;
    if args.output == Format::Json {
        return print_json(&answer);
    }
    let WhyRecord { app, why } = answer;
    let peaks: Vec<_> = app.peaks.iter().map(peaks::of_tasks).collect();
    let peaks = (!peaks.is_empty()).then(|| peaks.join("\n"));
    let parts = [Some(headline(&app)), why.map(|why| why.to_string()), stops(&app), peaks];
    print(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

fn of_pod(PodWhy { summary, cause, help, app, queue, why, .. }: PodWhy) -> String {
    let own = [("App", app), ("Queue", queue), ("Because", cause), ("What to do", help)];
    let own = own.map(|(heading, line)| (heading, Vec::from_iter(line)));
    let lines = headed_lines(own.into_iter().chain(why.iter().flat_map(|why| why.sections())));
    format!("{}\n\n{lines}", printable(&summary)).trim_end().into()
}

fn headline(app: &AppRecord) -> String {
    let AppRecord { name, running, waiting, .. } = app;
    let (queue, state) = (qualified(&app.partition, &app.queue), app.state.as_str());
    let line = if app.state.has_ended() {
        let reason = app.reason.as_ref().map(|reason| format!(", since {reason}"));
        format!("{name} in {queue} has ended: {state}{}", reason.unwrap_or_default())
    } else {
        let tasks = counted(app.total, "task");
        format!("{name} in {queue} is {state}: {running} running and {waiting} waiting, of {tasks}")
    };
    printable(&line).into()
}

/// The runs that the scheduler, a node or a requeue has ended, in their order.
fn stops(app: &AppRecord) -> Option<String> {
    let evictions = app.evictions.as_deref().unwrap_or_default();
    let restarts = app.restarts.as_deref().unwrap_or_default();
    let earlier = |all: u64, listed: u64, what| (all > listed).then(|| counted(all - listed, what));
    let earlier = [
        earlier(
            app.evicted,
            evictions.iter().map(|one| u64::from(one.tasks)).sum(),
            "earlier eviction",
        ),
        earlier(
            app.restarted,
            restarts.iter().map(|one| u64::from(one.tasks)).sum(),
            "earlier lost run",
        ),
    ];
    let mut listed: BTreeMap<_, _> = evictions.iter().map(|one| (one.seq, eviction(one))).collect();
    listed.extend(restarts.iter().map(|one| (one.seq, restart(one))));
    let lines = earlier.into_iter().flatten().chain(listed.into_values());
    let lines = lines.chain(requeues(app)).chain(time_outs(app)).chain(memory_kills(app));
    let lines: Vec<_> = lines.map(|line| printable(&line).into_owned()).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
