//! The options of `sbatch` or `srun` as an app.

mod dependencies;
mod environment;
mod layout;
mod nodes;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use miette::{IntoDiagnostic, Report, Result, WrapErr, miette};

pub use self::environment::{exported, sbatch_options, srun_options};
use self::layout::Request;
use self::nodes::Choice;
use super::command_line::{Misused, refusal};
use super::display::now;
use super::ids::Indices;
use super::instants::next_instant;
use super::job::{ANNOTATION, CLUSTER_NAME, JobKey, Paths, Payload, Share, Summary, Work};
use super::options::{Memory, Options};
use super::units::TimeLimit;
use super::{queues, say};
use crate::agent::is_rendezvous_variable;
use crate::cli::run::{make_up_name, own_umask};
use crate::client::{Client, Error};
use crate::spec::wording::quoted;
use crate::spec::{
    Amounts, AppSpec, NeighbourSpec, Recipients, Several, SignalName, Span, TaskSpec, WarnSpec,
};
use crate::wire::AppRecord;

/// The program of the agent that runs the task, so that it need not be at any one path on the nodes.
const LAUNCHER: [&str; 3] = ["/proc/self/exe", "slurm", "job"];

/// Snakemake adds a few mebibytes for an array's arguments to `--mem`, even where its rule names no memory.
const MEBIBYTES_MIN: u64 = 8;

/// A job to submit.
#[derive(Debug)]
pub struct Job<'a> {
    /// The command that speaks in warnings.
    pub command: &'static str,
    pub options: &'a Options,
    pub default_name: &'a str,
    pub array: Option<Indices>,
    pub work: Work,
    pub paths: Paths,
}

impl Job<'_> {
    pub fn describe(self, client: &Client) -> Result<AppSpec> {
        let Self { command, options, default_name, array, work, paths } = self;
        let warn = |text: &str| say(command, format_args!("warning: {text}"));
        check_values(options, warn)?;
        let title = options.job_name.as_deref().filter(|name| !name.is_empty());
        let title = title.unwrap_or(default_name);
        let (partition, queue) = queue(options, client)?.unzip();
        let mut request = Request::new(options)?;
        if let Some(Memory::Total(amount @ 1..MEBIBYTES_MIN)) = request.memory {
            warn(&format!("--mem={amount}M could start no program, so it counts as not given"));
            request.memory = None;
        }
        let mut choice = Choice::new(client, partition.as_deref(), options, &request)?;
        request.listed_nodes = choice.only.len() as u32;
        let shares = request.lay_out(|| choice.sizes(), warn)?;
        choice.check_fits(&shares, warn)?;
        let is_gang = shares.iter().map(|share| share.nodes).sum::<u32>() > 1;
        if is_gang && array.is_some() {
            return Err(refusal("--array with several nodes", "submit each element as a job"));
        }
        // All of a node's memory leaves room for no other job.
        let exclusive = options.exclusive.is_some() || request.memory == Some(Memory::Total(0));
        let summary = Summary {
            array,
            shares,
            cpus_per_task: options.cpus_per_task,
            partition: options.partition.clone().zip(queue.clone()),
            account: options.account.clone(),
            comment: options.comment.clone(),
            wckey: options.wckey.clone(),
            dependency: options.dependency.clone(),
            constraint: options.constraint.clone(),
            nodelist: options.nodelist.clone(),
            exclude: options.exclude.clone(),
            from_srun: matches!(work, Work::Step { .. }),
        };
        let mut env = environment::exported(options.export.as_deref())?;
        let payload = Payload {
            work,
            name: title.into(),
            exclusive,
            variables: environment::echoes(options, request.memory, &summary)?,
            shadowed: env.extract_if(.., |name, _| is_rendezvous_variable(name)).collect(),
            key: is_gang.then(JobKey::generate).transpose()?,
            summary: summary.clone(),
        };
        env.extend(payload.to_variables()?);
        let name = make_up_name(title);
        let argument = serde_json::to_string(&paths).into_diagnostic()?;
        let mut task = TaskSpec {
            command: Some(LAUNCHER.map(String::from).into_iter().chain([argument]).collect()),
            directory: Some(paths.directory),
            env,
            umask: Some(own_umask()),
            require: choice.require,
            nodes: Several::List(choice.only),
            exclude_nodes: Several::List(choice.excluded),
            ..TaskSpec::default()
        };
        if is_gang {
            keep_apart(&mut task, &name, summary.shares.len());
        }
        let group = |share: &Share| TaskSpec {
            count: summary.array.as_ref().map_or(share.nodes, Indices::count),
            resources: amounts(share, &request),
            ..task.clone()
        };
        let begin = options.begin.as_deref().map(|text| next_instant(text, now()));
        let annotation = serde_json::to_string(&summary).into_diagnostic()?;
        Ok(AppSpec {
            title: Some(title.into()),
            partition,
            queue,
            priority: options.priority.unwrap_or(0).saturating_sub(options.nice.unwrap_or(0)),
            gang: is_gang,
            exclusive,
            suspended: options.hold,
            start_after: begin.transpose().wrap_err("--begin")?.map(|at| at as f64),
            time_limit: match options.time {
                Some(TimeLimit::Of(limit)) => Some(Span(limit)),
                Some(TimeLimit::Unlimited) | None => None,
            },
            after: dependencies::read(options.dependency.as_deref(), title, client)?,
            warn: options.signal.as_deref().map(warning).transpose()?,
            annotations: BTreeMap::from([(ANNOTATION.into(), annotation)]),
            tasks: summary.shares.iter().map(group).collect(),
            name,
            ..AppSpec::default()
        })
    }
}

/// Gives each task of a gang a node of its own. `at_most` is cheaper, but counts within one group only.
fn keep_apart(task: &mut TaskSpec, app: &str, groups: usize) {
    if groups == 1 {
        task.at_most = Several::One(crate::spec::AtMostSpec { count: 1, per: None });
    } else {
        task.tags = Several::One(app.into());
        task.avoid = Several::One(NeighbourSpec { tag: app.into(), per: None });
    }
}

/// Refuses the values that cannot be honoured, and remarks on the options that have no effect.
fn check_values(options: &Options, warn: impl Fn(&str)) -> Result<()> {
    let trivial = &options.trivial;
    trivial.check_binding()?;
    if let Some(qos) = trivial.qos.as_deref().filter(|&qos| qos != "normal") {
        let help = "limits and priorities belong to queues, so choose one with --partition";
        return Err(refusal(format_args!("--qos {}", quoted(qos)), help));
    }
    let names_this = |list: &str| list.split(',').any(|name| [CLUSTER_NAME, "all"].contains(&name));
    if let Some(clusters) = trivial.clusters.as_deref().filter(|list| !names_this(list)) {
        let help = "ALLOTTER_SERVER or `allotter login` chooses the server";
        return Err(refusal(format_args!("--clusters {}", quoted(clusters)), help));
    }
    if let Some(kind) = options.exclusive.as_deref().filter(|kind| !kind.is_empty()) {
        let help = "--exclusive alone gives a job whole nodes";
        return Err(refusal(format_args!("--exclusive={kind}"), help));
    }
    if options.partition.as_deref().is_some_and(|list| list.contains(',')) {
        return Err(refusal("--partition with a list", "a job waits in one queue, so name one"));
    }
    options.is_cyclic()?;
    if trivial.mail_type.as_deref().is_some_and(|kinds| !kinds.eq_ignore_ascii_case("none")) {
        warn("--mail-type has no effect, since Allotter sends no mail");
    }
    if trivial.hint.is_some() {
        warn("--hint has no effect, since no task is bound to cores");
    }
    Ok(())
}

/// The partition and the leaf, unless the placement rules are to choose.
fn queue(options: &Options, client: &Client) -> Result<Option<(String, String)>> {
    let [partition, account] = [&options.partition, &options.account]
        .map(|name| name.as_deref().filter(|n| !n.is_empty()));
    if partition.or(account).is_none() {
        return Ok(None);
    }
    let all = client.queues()?;
    let queue = queues::choose(&all, partition, account)?;
    Ok(Some((queue.partition.clone(), queue.name.clone())))
}

fn amounts(share: &Share, request: &Request) -> Amounts {
    let mut amounts = Amounts::default();
    amounts.insert("cpu", i64::from(share.cpus));
    if share.mebibytes > 0 {
        amounts.insert("memory", format!("{}Mi", share.mebibytes));
    }
    if share.gpus > 0 {
        amounts.insert("gpu", i64::from(share.gpus));
    }
    for (resource, count) in &request.other_resources {
        amounts.insert(resource, *count);
    }
    amounts
}

/// Reads `[B:]SIGNAL[@SECONDS]`.
fn warning(text: &str) -> Result<WarnSpec> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let to = match flags {
        "" => Recipients::Steps,
        "B" | "b" => Recipients::Main,
        _ => return Err(refusal(format_args!("{flags}:"), "only B: may come before the signal")),
    };
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let (Ok(signal), Ok(seconds)) = (signal.parse::<SignalName>(), seconds.parse::<u16>()) else {
        return Err(Misused(format!("--signal: {} is not like B:USR1@60", quoted(text))).into());
    };
    let before = Span(Duration::from_secs(seconds.max(1).into()));
    Ok(WarnSpec { signal: signal.to_string(), before: Some(before), to })
}

/// Where the job runs.
pub fn directory(options: &Options) -> Result<PathBuf> {
    let directory = match &options.chdir {
        Some(directory) => std::path::absolute(directory),
        None => std::env::current_dir(),
    };
    directory.into_diagnostic().wrap_err("cannot find the current directory")
}

pub fn texts(words: &[OsString]) -> Result<Vec<String>> {
    let text = |word: &OsString| {
        let text = word.to_str().map(String::from);
        text.ok_or_else(|| miette!("{} is not UTF-8", quoted(&word.to_string_lossy())))
    };
    words.iter().map(text).collect()
}

pub fn submit(command: &str, client: &Client, app: &AppSpec) -> Result<AppRecord> {
    let accepted = client.submit_anew(std::slice::from_ref(app)).map_err(blame_option);
    let accepted = accepted.wrap_err("Batch job submission failed")?.pop();
    let accepted = accepted.ok_or_else(|| miette!("the server's answer has no job"))?;
    if app.queue.as_ref().is_some_and(|asked| *asked != accepted.queue) {
        let chosen = queues::name(&accepted.partition, &accepted.queue);
        say(command, format_args!("warning: the placement rules chose the partition {chosen}"));
    }
    Ok(accepted)
}

/// Names the option that a refused field came from.
fn blame_option(mut error: Error) -> Report {
    const OPTIONS: [(&str, &str); 10] = [
        ("[0].title", "--job-name"),
        ("[0].time_limit", "--time"),
        ("[0].after", "--dependency"),
        ("[0].warn", "--signal"),
        ("[0].priority", "--priority or --nice"),
        ("[0].queue", "--partition"),
        ("[0].annotations", "--array, --comment or --dependency"),
        ("[0].tasks[0].nodes", "--nodelist"),
        ("[0].tasks[0].exclude_nodes", "--exclude"),
        ("[0].tasks[0].env", "the script and the environment"),
    ];
    if let Error::Refused(problem) = &mut error
        && let Some(field) = &problem.field
        && let Some((_, option)) = OPTIONS.iter().find(|(path, _)| field.starts_with(path))
    {
        problem.detail = format!("{option}: {}", problem.message());
    }
    error.into()
}
