//! `allotter simulate`: runs a scenario or a trace in virtual time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Report, ensure};

use super::Format;
use super::console::{complain, note, notice, print_with};
use crate::simulate::trace::{self, Gangs, Replay};
use crate::simulate::{self, Comparison, Log, Outcome, PAGE_RUNS_MAX, PageFile, Plan};
use crate::spec::file::name_of;
use crate::spec::{Document, FieldError, Settings};

/// Later failures are only counted. JSON has them all.
const SHOWN_FAILURES_MAX: usize = 10;

/// The length of the progress bar.
const TICKS: u64 = 10_000;

/// `--progress` writes a line at each multiple of this many percent.
const PERCENT_PER_LINE: u64 = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A TOML file: a configuration with nodes, apps, events and expectations
    #[arg(required_unless_present = "trace", conflicts_with_all = ["trace", "nodes", "config", "fill"])]
    scenario: Option<PathBuf>,
    /// Replay Slurm's `sacct --parsable2`, a Standard Workload Format log or the pods of Alibaba's GPU trace, gzipped or not
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The nodes to replay it on: Alibaba's CSV list, or a .toml file of [[node]] tables
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// The configuration to replay the trace under. Repeat it to compare several
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Submit one by one in file order, end nothing, and drop what does not fit at once
    #[arg(long)]
    fill: bool,
    #[command(flatten)]
    outputs: Outputs,
}

/// What to show of a simulation or a replay.
#[derive(Debug, clap::Args)]
pub(super) struct Outputs {
    /// Also write a self-contained HTML page with charts of the run
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// JSON also has every decision
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    /// Leave the decisions out of JSON, which makes a large replay far quicker
    #[arg(long)]
    no_decisions: bool,
    /// Write progress to stderr as lines, in place of the bar that only a terminal gets
    #[arg(long)]
    progress: bool,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let inputs = [&args.scenario, &args.trace, &args.nodes].into_iter().flatten();
    let page = args.outputs.reserve_page(args.config.len(), 0, inputs.chain(&args.config))?;
    if let Some(path) = &args.trace {
        return simulate(path, read_trace(path, &args)?, page, &args, |error| error.clone().into());
    }
    let path = args.scenario.as_deref().expect("clap requires a scenario or a trace");
    let document = Document::read(path)?;
    let plan = simulate::read_scenario(&document)?;
    simulate(path, vec![plan], page, &args, |error| document.blame(error))
}

fn read_trace(path: &Path, args: &Args) -> miette::Result<Vec<Plan>> {
    let settings = match &args.config[..] {
        [] => vec![Settings::default()],
        paths => paths.iter().map(|path| Settings::load(path)).collect::<Result<_, _>>()?,
    };
    let replay = if args.fill { Replay::Fill } else { Replay::Timed };
    let gangs = if args.outputs.log() == Log::Keep { Gangs::AsTasks } else { Gangs::Merged };
    trace::read_for_each(path, args.nodes.as_deref(), settings, replay, gangs)
}

/// There is a plan for each `--config`, or one if there is none.
fn simulate(
    input: &Path,
    plans: Vec<Plan>,
    page: Option<PageFile>,
    args: &Args,
    blame: impl Fn(&FieldError) -> Report,
) -> miette::Result<ExitCode> {
    let blame = |position: usize, error: &FieldError| match &args.config[..] {
        [] | [_] => blame(error),
        paths => blame(error).wrap_err(format!("under {}", name_of(&paths[position]))),
    };
    let outcomes = args.outputs.play(plans, false, blame)?;
    args.outputs.show(&Comparison::new(input, &args.config, outcomes), page, blame)
}

impl Outputs {
    fn log(&self) -> Log {
        if self.output == Format::Json && !self.no_decisions { Log::Keep } else { Log::Discard }
    }

    /// The page will have a run for each configuration, and `other_runs`.
    pub fn reserve_page<'a>(
        &self,
        configs: usize,
        other_runs: usize,
        inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> miette::Result<Option<PageFile>> {
        let Some(path) = &self.report else { return Ok(None) };
        let most = PAGE_RUNS_MAX - other_runs;
        ensure!(configs <= most, "a report compares at most {most} configurations, not {configs}");
        PageFile::reserve(path, inputs).map(Some)
    }

    pub fn show(
        &self,
        comparison: &Comparison,
        page: Option<PageFile>,
        blame: impl Fn(usize, &FieldError) -> Report,
    ) -> miette::Result<ExitCode> {
        // Neither output is lost to a failure of the other.
        let saved = page.map(|page| page.write(comparison)).transpose();
        print_with(|stdout| match self.output {
            Format::Table => comparison.write_text(stdout),
            Format::Json => comparison.write_json(stdout),
        })?;
        let failures: Vec<_> = comparison.failures().collect();
        for &(position, failure) in failures.iter().take(SHOWN_FAILURES_MAX) {
            complain(&blame(position, failure));
        }
        if failures.len() > SHOWN_FAILURES_MAX {
            notice(format_args!("and {} more", failures.len() - SHOWN_FAILURES_MAX));
        }
        saved?;
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    pub fn play(
        &self,
        plans: Vec<Plan>,
        needs_history: bool,
        blame: impl Fn(usize, &FieldError) -> Report,
    ) -> miette::Result<Vec<Outcome>> {
        let mut said = HashSet::new();
        plans
            .iter()
            .flat_map(|plan| &plan.notices)
            .filter(|&text| said.insert(text))
            .for_each(note);
        let style = ProgressStyle::with_template("Simulating {wide_bar} {percent}%, {eta} left");
        let bar = if self.progress { ProgressBar::hidden() } else { ProgressBar::new(TICKS) };
        bar.set_style(style.into_diagnostic()?);
        let runs = plans.len() as f64;
        let play = |(position, plan)| {
            let run = if needs_history || self.report.is_some() {
                simulate::run_with_history
            } else {
                simulate::run
            };
            let show = |share| show_progress(&bar, (position as f64 + share) / runs, self.progress);
            run(plan, self.log(), show).map_err(|error| blame(position, &error))
        };
        let outcomes = plans.into_iter().enumerate().map(play).collect();
        bar.finish_and_clear();
        outcomes
    }
}

fn show_progress(bar: &ProgressBar, share: f64, as_lines: bool) {
    let percent = |ticks: u64| ticks * 100 / TICKS / PERCENT_PER_LINE * PERCENT_PER_LINE;
    let (before, now) = (bar.position(), (share * TICKS as f64) as u64);
    bar.set_position(now);
    if as_lines && percent(now) > percent(before) {
        notice(format_args!("simulated {}% in {}", percent(now), HumanDuration(bar.elapsed())));
    }
}
