//! `allotter bench`.

use std::process::ExitCode;

use allotter_actors::model::Tuning;
use clap::builder::RangedU64ValueParser;
use miette::{IntoDiagnostic, miette};
use serde::Serialize;

use super::Format;
use super::console::{notice, print, print_json};
use crate::bench::{self, Figures, Over, ReclaimFigures, Trial, Workload};
use crate::spec::THREADS_MAX;

#[derive(Debug, clap::Args)]
pub struct Args {
    workload: Workload,
    /// How the client reaches the scheduler
    #[arg(long, value_enum, default_value_t)]
    over: Over,
    /// Arbiters that the actors run on
    #[arg(long, default_value_t = Tuning::default().threads)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=THREADS_MAX as u64))]
    threads: usize,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
struct Report<F> {
    workload: Workload,
    over: Over,
    threads: usize,
    #[serde(flatten)]
    figures: F,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    if cfg!(debug_assertions) {
        notice("this is a debug build: build with --release for figures that mean something");
    }
    match (args.workload.trial(), args.over) {
        (Trial::Placing(plan), over) => {
            let program = std::env::current_exe().into_diagnostic()?;
            args.report(bench::measure(&plan, args.threads, over, &program)?, describe)
        }
        (Trial::Preempting(reclaim), Over::Memory) => {
            args.report(reclaim.measure(args.threads)?, describe_reclaim)
        }
        (Trial::Preempting(_), Over::Http) => {
            Err(miette!(help = "leave --over out", "this workload times the scheduler alone"))
        }
    }
}

impl Args {
    fn report<F: Serialize>(&self, figures: F, text: fn(&F) -> String) -> miette::Result<ExitCode> {
        let Self { workload, over, threads, output } = *self;
        match output {
            Format::Json => print_json(&Report { workload, over, threads, figures }),
            Format::Table => print(text(&figures)),
        }
    }
}

fn describe_reclaim(figures: &ReclaimFigures) -> String {
    let ReclaimFigures { nodes, running, gang_tasks, victims, seconds, start_seconds } = figures;
    [
        format!("running      {running} tasks on {nodes} nodes"),
        format!("planned      {victims} evictions in {:.3} ms", seconds * 1e3),
        format!(
            "started      {gang_tasks} tasks {:.3} ms after the victims ended",
            start_seconds * 1e3
        ),
    ]
    .join("\n")
}

fn describe(figures: &Figures) -> String {
    let Figures { placed, nodes, seconds, per_second, limit_per_second, cpu_seconds, .. } = figures;
    let mut lines = vec![
        format!("placed       {placed} on {nodes} nodes in {:.3} ms", seconds * 1e3),
        format!("rate         {per_second:.0}/s"),
        format!("plain loop   {limit_per_second:.0}/s"),
        format!("cpu          {cpu_seconds:.2} s"),
    ];
    lines.extend(figures.peak_rss_bytes.map(|bytes| format!("peak memory  {} MiB", bytes >> 20)));
    lines.extend(
        figures.idle_cores.map(|cores| format!("idle         {:.2}% of a core", cores * 1e2)),
    );
    lines.join("\n")
}
