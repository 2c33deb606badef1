//! `allotter why`.

use std::process::ExitCode;

use miette::Result;

use super::Format;
use super::console::{print, print_json};
use super::peaks;
use super::tables::{eviction, time_outs};
use crate::api::wire::{AppRecord, WhyRecord};
use crate::client::{Client, Target};
use crate::spec::table::qualified;
use crate::spec::wording::{counted, printable};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name
    app: String,
    /// How to print the answer. JSON has amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let answer = Client::connect(&args.target)?.why(&args.app)?;
    if args.output == Format::Json {
        return print_json(&answer);
    }
    let WhyRecord { app, why } = answer;
    let peaks: Vec<_> = app.peaks.iter().map(peaks::of_tasks).collect();
    let peaks = (!peaks.is_empty()).then(|| peaks.join("\n"));
    let parts = [Some(headline(&app)), why.map(|why| why.to_string()), stops(&app), peaks];
    print(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

fn headline(app: &AppRecord) -> String {
    let AppRecord { name, running, waiting, .. } = app;
    let (queue, state) = (qualified(&app.partition, &app.queue), app.state.as_str());
    let line = if app.state.has_ended() {
        format!("{name} in {queue} has ended: {state}")
    } else {
        let tasks = counted(app.total, "task");
        format!("{name} in {queue} is {state}: {running} running and {waiting} waiting, of {tasks}")
    };
    printable(&line).into()
}

/// The tasks that the scheduler has stopped.
fn stops(app: &AppRecord) -> Option<String> {
    let evictions = app.evictions.as_deref().unwrap_or_default();
    let listed = evictions.iter().map(|evicted| u64::from(evicted.tasks)).sum();
    let earlier = app.evicted.saturating_sub(listed);
    let earlier = (earlier > 0).then(|| counted(earlier, "earlier eviction"));
    let lines = earlier.into_iter().chain(evictions.iter().map(eviction)).chain(time_outs(app));
    let lines: Vec<_> = lines.map(|line| printable(&line).into_owned()).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
