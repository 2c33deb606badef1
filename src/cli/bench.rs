//! `allotter bench`.

use std::io::Write;
use std::process::ExitCode;

use allotter_actors::model::Tuning;
use miette::IntoDiagnostic;

use super::Format;
use crate::bench::{self, Report, Workload};

#[derive(Debug, clap::Args)]
pub struct Args {
    workload: Workload,
    /// Arbiters that the actors run on
    #[arg(long, default_value_t = Tuning::default().threads as u8, value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: u8,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. Build with --release for figures that mean something.");
    }
    let report = bench::run(args.workload, args.threads.into())?;
    let text = match args.output {
        Format::Json => serde_json::to_string_pretty(&report).into_diagnostic()?,
        Format::Table => describe(&report),
    };
    writeln!(std::io::stdout(), "{text}").into_diagnostic()?;
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Report) -> String {
    let Report { placed, nodes, seconds, per_second, limit_per_second, .. } = report;
    let mut lines = vec![
        format!("placed       {placed} on {nodes} nodes in {:.3} ms", seconds * 1e3),
        format!("rate         {per_second:.0}/s"),
        format!("plain loop   {limit_per_second:.0}/s"),
        format!("peak memory  {} MiB", report.peak_rss_bytes >> 20),
    ];
    lines.extend(
        report.idle_cores.map(|cores| format!("idle         {:.2}% of a core", cores * 1e2)),
    );
    lines.join("\n")
}
