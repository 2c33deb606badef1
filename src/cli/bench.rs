//! `allotter bench`.

use std::io::Write;
use std::process::ExitCode;

use allotter_actors::model::Tuning;
use clap::builder::RangedU64ValueParser;
use miette::IntoDiagnostic;
use serde::Serialize;

use super::Format;
use crate::bench::{self, Figures, Over, Workload};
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
struct Report {
    workload: Workload,
    over: Over,
    threads: usize,
    #[serde(flatten)]
    figures: Figures,
}

pub fn run(Args { workload, over, threads, output }: Args) -> miette::Result<ExitCode> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. Build with --release for figures that mean something.");
    }
    let program = std::env::current_exe().into_diagnostic()?;
    let figures = bench::measure(&workload.plan(), threads, over, &program)?;
    let report = Report { workload, over, threads, figures };
    let text = match output {
        Format::Json => serde_json::to_string_pretty(&report).into_diagnostic()?,
        Format::Table => describe(&report.figures),
    };
    writeln!(std::io::stdout(), "{text}").into_diagnostic()?;
    Ok(ExitCode::SUCCESS)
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
