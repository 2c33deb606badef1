//! `allotter simulate`: runs a scenario or a trace in virtual time.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Report};

use super::Format;
use super::console::{complain, note, notice, print_with};
use crate::simulate::trace::{self, Replay};
use crate::simulate::{self, Log, Plan};
use crate::spec::{Document, FieldError, Settings};

/// Later failures are only counted. JSON has them all.
const SHOWN_FAILURES_MAX: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A TOML file: a configuration with nodes, apps, events and expectations
    #[arg(required_unless_present = "trace", conflicts_with_all = ["trace", "nodes", "config", "fill"])]
    scenario: Option<PathBuf>,
    /// Replay a Standard Workload Format log or the pods of Alibaba's GPU trace, gzipped or not
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The nodes to replay it on: Alibaba's CSV list, or a .toml file of [[node]] tables
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// The configuration to replay the trace under
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Submit one by one in file order, end nothing, and drop what does not fit at once
    #[arg(long)]
    fill: bool,
    /// JSON also has every decision
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    if let Some(path) = &args.trace {
        return simulate(read_trace(path, &args)?, args.output, |error| error.clone().into());
    }
    let document = Document::read(&args.scenario.expect("clap requires a scenario or a trace"))?;
    simulate(simulate::read_scenario(&document)?, args.output, |error| document.blame(error))
}

fn read_trace(path: &Path, args: &Args) -> miette::Result<Plan> {
    let settings = args.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
    let replay = if args.fill { Replay::Fill } else { Replay::Timed };
    trace::read(path, args.nodes.as_deref(), settings, replay)
}

fn simulate(
    plan: Plan,
    format: Format,
    blame: impl Fn(&FieldError) -> Report,
) -> miette::Result<ExitCode> {
    plan.notices.iter().for_each(note);
    let style = ProgressStyle::with_template("Simulating {wide_bar} {percent}%, {eta} left");
    let bar = ProgressBar::new(plan.steps() as u64).with_style(style.into_diagnostic()?);
    let log = if format == Format::Json { Log::Keep } else { Log::Discard };
    let outcome = simulate::run(plan, log, || bar.inc(1));
    bar.finish_and_clear();
    let outcome = outcome.map_err(|error| blame(&error))?;
    print_with(|stdout| match format {
        Format::Table => outcome.write_text(stdout),
        Format::Json => outcome.write_json(stdout),
    })?;
    for failure in outcome.failures.iter().take(SHOWN_FAILURES_MAX) {
        complain(&blame(failure));
    }
    if outcome.failures.len() > SHOWN_FAILURES_MAX {
        notice(format_args!("and {} more", outcome.failures.len() - SHOWN_FAILURES_MAX));
    }
    Ok(if outcome.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
