//! `allotter bench`.

use std::path::PathBuf;
use std::process::ExitCode;

use allotter_actors::model::Tuning;
use clap::builder::RangedU64ValueParser;
use miette::{IntoDiagnostic, miette};
use serde::Serialize;

use super::Format;
use super::console::{notice, print, print_json};
use crate::bench::{
    self, Busy, BusyFigures, CancelFigures, Class, CommandFigures, Figures, GrowthFigures,
    HistoryFigures, IsolationFigures, LatencyFigures, Lending, Load, LoadFigures, LocalityFigures,
    OrderFigures, Over, OvercommitFigures, Packing, PackingFigures, PlanFigures, PolicyFigures,
    ReadCost, ReadFigures, ReclaimFigures, ReplayFigures, ReportFigures, ReportTime,
    RestartFigures, ShortAppFigures, Times, Trial, Workload,
};
use crate::spec::THREADS_MAX;
use crate::spec::table::table;
use crate::spec::wording::span;

const SCALE_MAX: i64 = 100;

const WAITING_MAX: u64 = 1_000_000;

const REMOTE_COST_MAX: f64 = 100.0;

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
    /// For a workload that fills an empty cluster: so many times its nodes and tasks. For `reads`,
    /// `short-apps`, `reclaim`, `failed-plans` and `distinct-gpus`: so many times its size
    #[arg(long, value_name = "FACTOR", value_parser = clap::value_parser!(u8).range(1..=SCALE_MAX))]
    scale: Option<u8>,
    /// For `chain`, `fan-in` and the `busy` workloads: the apps that wait, instead of 20,000 (10,000 in a chain)
    #[arg(long, value_name = "COUNT")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(Busy::WAITING_MIN as u64..=WAITING_MAX))]
    waiting: Option<usize>,
    /// For `locality`: a workload of SWIM's, such as FB-2009_samples_24_times_1hr_0.tsv. For
    /// `packing`: a list of pods from Alibaba's GPU trace. For `overcommit`: a folder of machines
    /// from Bitbrains' trace
    #[arg(long, value_name = "PATH")]
    #[arg(required_if_eq_any([("workload", "locality"), ("workload", "packing"), ("workload", "overcommit")]))]
    #[arg(conflicts_with_all = ["over", "threads"])]
    trace: Option<PathBuf>,
    /// For `packing`: the trace's list of nodes
    #[arg(long, value_name = "FILE", required_if_eq("workload", "packing"))]
    #[arg(conflicts_with_all = ["node_cpus", "remote_cost"])]
    nodes: Option<PathBuf>,
    /// For `locality`: the cpus of each of the 100 nodes. A task takes one
    #[arg(long, value_name = "COUNT", default_value_t = 32, requires = "trace")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    node_cpus: u16,
    /// For `locality`: how many times as long a task runs on a node that lacks its input
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, requires = "trace", value_parser = parse_cost)]
    remote_cost: f64,
    /// For `overcommit`: the memory that a batch task of one cpu asks for
    #[arg(long, value_name = "GIB", default_value_t = 2, requires = "trace")]
    #[arg(conflicts_with_all = ["nodes", "node_cpus", "remote_cost"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    task_memory: u16,
    /// For `replay`: also write its log to this file, for `allotter simulate --trace`
    #[arg(long, value_name = "FILE")]
    save_log: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

fn parse_cost(text: &str) -> Result<f64, String> {
    let cost = text.parse().ok().filter(|cost| (1.0..=REMOTE_COST_MAX).contains(cost));
    cost.ok_or_else(|| format!("give a number from 1 to {REMOTE_COST_MAX}"))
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
    let program = || std::env::current_exe().into_diagnostic();
    let trial = args.workload.trial();
    let trial = match args.scale {
        Some(factor) => trial.scaled(factor.into())?,
        None => trial,
    };
    let trial = match args.waiting {
        Some(waiting) => trial.with_waiting(waiting)?,
        None => trial,
    };
    match (trial, args.over) {
        (Trial::Replay(log), Over::Memory) if args.trace.is_none() => {
            let figures = log.measure(args.save_log.as_deref())?;
            Args { threads: 1, ..args }.report(figures, describe_replay)
        }
        (Trial::Replay(_), _) => Err(miette!(
            help = "leave --trace and --over out",
            "this workload simulates a log of its own"
        )),
        _ if args.save_log.is_some() => {
            Err(miette!(help = "leave --save-log out", "only `replay` has a log"))
        }
        (Trial::Packing, _) => {
            let files = args.trace.as_deref().zip(args.nodes.as_deref());
            let (trace, nodes) = files.expect("clap requires both files");
            args.report(Packing::read(trace, nodes)?.measure()?, describe_packing)
        }
        _ if args.nodes.is_some() => {
            Err(miette!(help = "leave --nodes out", "this workload reads no list of nodes"))
        }
        (Trial::Locality, _) => {
            let trace = args.trace.as_deref().expect("clap requires a trace");
            args.report(
                bench::replay_locality(trace, args.node_cpus, args.remote_cost)?,
                describe_locality,
            )
        }
        (Trial::Overcommit, _) => {
            let trace = args.trace.as_deref().expect("clap requires a trace");
            let figures = bench::replay_overcommit(trace, i64::from(args.task_memory) << 30)?;
            args.report(figures, describe_overcommit)
        }
        _ if args.trace.is_some() => {
            Err(miette!(help = "leave --trace out", "this workload reads no trace"))
        }
        (Trial::Placing(plan), over) => {
            args.report(bench::measure(&plan, args.threads, over, &program()?)?, describe)
        }
        (Trial::Busy(busy), over) => {
            args.report(busy.measure(args.threads, over, &program()?)?, describe_busy)
        }
        (Trial::Isolation(isolation), over) => {
            args.report(isolation.measure(args.threads, over, &program()?)?, describe_isolation)
        }
        (Trial::Latency(plan), _) => {
            let figures = bench::measure_latency(&plan, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_latency)
        }
        (Trial::Commands(count), _) => {
            let figures = bench::measure_commands(count, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_commands)
        }
        (Trial::Cancel(tasks), _) => {
            let figures = bench::measure_cancel(tasks, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_cancel)
        }
        (Trial::Slurm(jobs), _) => {
            let figures = bench::measure_slurm(jobs, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_slurm)
        }
        (Trial::Planning(plan), _) => {
            let figures = bench::measure_plan(&plan, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_plan)
        }
        (Trial::Reading(reads), _) => {
            let figures = reads.measure(args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_reads)
        }
        (Trial::Forgetting(short_apps), _) => {
            let figures = short_apps.measure(args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_short_apps)
        }
        (Trial::AddingUp(stored), _) => {
            let figures = stored.measure(args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_history)
        }
        (Trial::Restart(plan), _) => {
            let figures = bench::measure_restart(&plan, args.threads, &program()?)?;
            Args { over: Over::Http, ..args }.report(figures, describe_restart)
        }
        (Trial::Preempting(reclaim), Over::Memory) => {
            args.report(reclaim.measure(args.threads)?, describe_reclaim)
        }
        (Trial::Reporting(reporting), Over::Memory) => {
            args.report(reporting.measure(args.threads)?, describe_reports)
        }
        (Trial::Growing(growth), Over::Memory) => {
            args.report(growth.measure(args.threads)?, describe_growth)
        }
        (Trial::Topology, Over::Memory) => {
            Args { threads: 1, ..args }.report(bench::measure_topology()?, describe_topology)
        }
        (
            Trial::Preempting(_) | Trial::Growing(_) | Trial::Reporting(_) | Trial::Topology,
            Over::Http,
        ) => Err(miette!(help = "leave --over out", "this workload times the scheduler alone")),
    }
}

impl Args {
    fn report<F: Serialize>(&self, figures: F, text: fn(&F) -> String) -> miette::Result<ExitCode> {
        let Self { workload, over, threads, output, .. } = *self;
        match output {
            Format::Json => print_json(&Report { workload, over, threads, figures }),
            Format::Table => print(text(&figures)),
        }
    }
}

fn describe_locality(figures: &LocalityFigures) -> String {
    let percent = |share: f64| format!("{:.1}%", share * 1e2);
    let cells = |class: &Class| {
        let size = match (class.tasks_min, class.tasks_max) {
            (1, None) => "all".into(),
            (min, None) => format!("{min}+"),
            (min, Some(max)) if min == max => min.to_string(),
            (min, Some(max)) => format!("{min}-{max}"),
        };
        let [node, rack] = [class.node_local, class.rack_local].map(percent);
        let time = format!("{:.1} s", class.mean_job_seconds);
        [size, class.jobs.to_string(), class.tasks.to_string(), node, rack, time]
    };
    let sections = figures.replays.iter().map(|replay| {
        let header = ["JOB SIZE", "JOBS", "TASKS", "NODE-LOCAL", "RACK-LOCAL", "MEAN JOB TIME"];
        let rows = table(header, replay.by_size.iter().chain([&replay.all]).map(cells));
        let (delay, busy, seconds) = (&replay.delay, percent(replay.utilisation), replay.seconds);
        format!("{delay}: {busy} of the cpus in use, replayed in {seconds:.1} s\n{rows}")
    });
    sections.collect::<Vec<_>>().join("\n\n")
}

fn describe_topology(figures: &bench::TopologyFigures) -> String {
    let cells = |one: &bench::SpanFigures| {
        [
            one.placement.into(),
            format!("{:.2}", one.extra_racks),
            format!("{:.1}%", one.utilisation * 1e2),
            span(one.mean_wait_seconds),
        ]
    };
    let header = ["PLACEMENT", "EXTRA RACKS", "UTILISATION", "MEAN WAIT"];
    let rows = table(header, figures.placements.iter().map(cells));
    format!("{} gangs on {} nodes\n{rows}", figures.gangs, figures.nodes)
}

fn describe_replay(figures: &ReplayFigures) -> String {
    let cells = |one: &OrderFigures| {
        [
            one.order.into(),
            format!("{:.1}%", one.utilisation * 1e2),
            span(one.mean_wait_seconds),
            format!("{:.1}", one.mean_bounded_slowdown),
            format!("{:.2} s", one.seconds),
        ]
    };
    let header = ["ORDER", "CPU IN USE", "MEAN WAIT", "SLOWDOWN", "REPLAY"];
    let rows = table(header, figures.orders.iter().map(cells));
    let ReplayFigures { jobs, tasks, processors, .. } = figures;
    format!("{jobs} gangs of {tasks} tasks in all, on {processors} processors\n{rows}")
}

fn describe_packing(figures: &PackingFigures) -> String {
    let cells = |one: &PolicyFigures| {
        let percent = |share: f64| format!("{:.2}%", share * 1e2);
        let [mean, least, most] = [one.mean, one.least, one.most].map(percent);
        [one.policy.into(), mean, least, most, format!("{:.2} s", one.seconds)]
    };
    let header = ["POLICY", "MEAN", "LEAST", "MOST", "SLOWEST RUN"];
    let rows = table(header, figures.policies.iter().map(cells));
    let PackingFigures { nodes, runs, .. } = figures;
    format!("GPUs allocated at 100% demand, over {runs} runs on {nodes} nodes\n{rows}")
}

fn describe_overcommit(figures: &OvercommitFigures) -> String {
    let OvercommitFigures { machines, nodes, seconds, without, defaults, last_sample, .. } =
        figures;
    let cells = |(name, one): (&str, &Lending)| {
        let [cpu, memory, lost] = [one.cpu_use, one.memory_use, one.time_lost]
            .map(|share| format!("{:.2}%", share * 1e2));
        let [loans, evicted, guaranteed, overruns] =
            [one.loans, one.opportunistic_evicted, one.guaranteed_evicted, one.memory_overruns]
                .map(|count| count.to_string());
        [name.into(), cpu, memory, loans, evicted, lost, guaranteed, overruns]
    };
    let header = [
        "OVERCOMMIT",
        "CPU USE",
        "MEMORY USE",
        "LOANS",
        "EVICTED",
        "TIME LOST",
        "GUARANTEED EVICTED",
        "MEMORY OVERRUNS",
    ];
    let rows = [("none", without), ("defaults", defaults), ("last sample", last_sample)];
    let (rows, length) = (table(header, rows.into_iter().map(cells)), span(figures.trace_seconds));
    format!("{length} of {machines} machines on {nodes} nodes, replayed in {seconds:.1} s\n{rows}")
}

fn describe_reports(figures: &ReportFigures) -> String {
    let ReportFigures { nodes, running, opportunistic, reports, placed, seconds, cores } = figures;
    [
        format!("running      {running} tasks on {nodes} nodes, {opportunistic} opportunistic"),
        format!("reports      {reports} in {seconds:.1} s, which placed {placed} tasks"),
        format!("scheduler    {:.1}% of a core", cores * 1e2),
    ]
    .join("\n")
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

fn describe_growth(figures: &GrowthFigures) -> String {
    let GrowthFigures { nodes, placed, seconds, cpu_seconds, .. } = figures;
    let GrowthFigures { nodes_priced, nominations_checked, states_scored, .. } = figures;
    let mut lines = vec![
        format!("placed       {placed} on {nodes} nodes in {:.3} ms", seconds * 1e3),
        format!("cpu          {:.3} ms", cpu_seconds * 1e3),
        format!("priced       {nodes_priced} nodes"),
        format!("checked      {nominations_checked} nominations"),
        format!("scored       {states_scored} states"),
    ];
    lines.extend(figures.peak_rss_bytes.map(|bytes| format!("peak memory  {} MiB", bytes >> 20)));
    lines.join("\n")
}

fn describe_busy(figures: &BusyFigures) -> String {
    let BusyFigures { usual, waiting, ends, ends_per_second, .. } = figures;
    let cpu = |seconds: f64| format!("{:.0} µs of cpu", seconds * 1e6);
    let mut lines = vec![
        format!("waiting      {waiting} apps on {} nodes", usual.nodes),
        format!("ended        {ends} tasks in {:.2} s, and placed {}", usual.seconds, usual.placed),
        format!("rate         {ends_per_second:.0} ends/s"),
        format!("an end       {}", cpu(figures.cpu_seconds_per_end)),
    ];
    let submission = figures.cpu_seconds_per_submission;
    lines.extend(submission.map(|seconds| format!("a submission {}", cpu(seconds))));
    lines.extend(usual.peak_rss_bytes.map(|bytes| format!("peak memory  {} MiB", bytes >> 20)));
    lines.join("\n")
}

fn milliseconds(times: &Times) -> [String; 3] {
    [times.median, times.p99, times.max].map(|time| format!("{:.3} ms", time * 1e3))
}

fn describe_isolation(figures: &IsolationFigures) -> String {
    let cells = |one: &LoadFigures| {
        let load = match one.load {
            Load::None => "none",
            Load::LargeApp => "one large app",
            Load::Tasks => "batches of tasks",
            Load::Apps => "batches of apps",
        };
        let [median, p99, max] = milliseconds(&one.submission);
        let rate = format!("{:.0}/s", one.per_second);
        [load.into(), rate, one.submissions.to_string(), median, p99, max]
    };
    let header = ["LOAD", "PLACED", "SUBMISSIONS ELSEWHERE", "MEDIAN", "P99", "MOST"];
    table(header, figures.loads.iter().map(cells)).to_string()
}

fn describe_latency(figures: &LatencyFigures) -> String {
    let cells = |(what, times): (&str, &Times)| {
        let [median, p99, max] = milliseconds(times);
        [what.into(), median, p99, max]
    };
    let rows =
        [("submission to placement", &figures.placement), ("the disk's sync", &figures.sync)];
    table(["TIME", "MEDIAN", "P99", "MOST"], rows.into_iter().map(cells)).to_string()
}

fn describe_slurm(figures: &bench::SlurmFigures) -> String {
    let rows = figures.commands.iter().map(|command| {
        let [median, p99, max] = milliseconds(&command.times);
        [command.what.into(), command.lines.to_string(), median, p99, max]
    });
    table(["COMMAND", "LINES", "MEDIAN", "P99", "MOST"], rows).to_string()
}

fn describe_commands(figures: &CommandFigures) -> String {
    let CommandFigures { commands, seconds, per_second, limit_per_second, ratio, .. } = figures;
    let confinement = figures.confinement.as_deref().unwrap_or("unknown");
    format!(
        "ran          {commands} commands in {seconds:.2} s\n\
        rate         {per_second:.0} a second\n\
        xargs        {limit_per_second:.0} a second\n\
        ratio        {ratio:.2}\n\
        confinement  {confinement}"
    )
}

fn describe_cancel(CancelFigures { few, many, growth }: &CancelFigures) -> String {
    let [few, many] = [few, many].map(|one| {
        format!("cancelled    {} tasks with {:.3} s of CPU", one.tasks, one.cpu_seconds)
    });
    format!("{few}\n{many}\ngrowth       {growth:.1} times the CPU")
}

fn describe_plan(figures: &PlanFigures) -> String {
    let PlanFigures { nodes, running, evicted, seconds, longest_wait_seconds } = figures;
    [
        format!("running      {running} tasks on {nodes} nodes"),
        format!("foresaw      {evicted} evictions in {seconds:.2} s"),
        format!("others       waited {:.1} ms at most", longest_wait_seconds * 1e3),
    ]
    .join("\n")
}

fn describe_reads(figures: &ReadFigures) -> String {
    let milliseconds = |time: f64| format!("{:.1} ms", time * 1e3);
    let cells = |[read, size, cpu]: [String; 3], times: &Times| {
        let [median, p99, max] = [times.median, times.p99, times.max].map(milliseconds);
        [read, size, cpu, median, p99, max]
    };
    let alone = cells(["nothing".into(), String::new(), String::new()], &figures.alone);
    let beside = |ReadCost { path, bytes, cpu_seconds, submissions }: &ReadCost| {
        let size = format!("{} KiB", bytes.div_ceil(1 << 10));
        cells([path.clone(), size, milliseconds(*cpu_seconds)], submissions)
    };
    let header = ["READ", "SIZE", "CPU", "A SUBMISSION: MEDIAN", "P99", "MOST"];
    let rows = table(header, std::iter::once(alone).chain(figures.reads.iter().map(beside)));
    let ReadFigures { nodes, waiting, .. } = figures;
    format!("{waiting} apps wait for {nodes} nodes\n{rows}")
}

fn describe_short_apps(figures: &ShortAppFigures) -> String {
    let ShortAppFigures { apps, decisions_kept, rss_bytes, peak_rss_bytes } = figures;
    let readings: Vec<_> = rss_bytes.iter().map(|bytes| (bytes >> 20).to_string()).collect();
    let mut lines = vec![
        format!("ended        {apps} apps, and kept {decisions_kept} decisions"),
        format!("memory       {} MiB after each tenth", readings.join(", ")),
    ];
    lines.extend(peak_rss_bytes.map(|bytes| format!("peak memory  {} MiB", bytes >> 20)));
    lines.join("\n")
}

fn describe_history(figures: &HistoryFigures) -> String {
    let HistoryFigures { runs, apps, writing_seconds, stored_bytes, reports } = figures;
    let cells = |ReportTime { by, range, rows, seconds }: &ReportTime| {
        [by.as_str().into(), range.clone(), rows.to_string(), format!("{seconds:.3} s")]
    };
    let rows = table(["BY", "RANGE", "ROWS", "TIME"], reports.iter().map(cells));
    let size = stored_bytes >> 20;
    format!("wrote {runs} runs of {apps} apps in {writing_seconds:.0} s, as {size} MiB\n{rows}")
}

fn describe_restart(figures: &RestartFigures) -> String {
    let RestartFigures { nodes, running, seconds, stored_bytes, peak_rss_bytes } = figures;
    let mut lines = vec![
        format!("restarted    {running} tasks on {nodes} nodes in {seconds:.2} s"),
        format!("state file   {} MiB", stored_bytes >> 20),
    ];
    lines.extend(peak_rss_bytes.map(|bytes| format!("peak memory  {} MiB", bytes >> 20)));
    lines.join("\n")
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
