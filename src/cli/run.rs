//! `allotter run`: turns a command line into an app of one group of tasks.

use std::collections::BTreeMap;
use std::process::ExitCode;

use allotter_actors::model::Time;
use miette::{IntoDiagnostic, Report, Result, WrapErr, miette};
use nix::sys::stat::{Mode, umask};

use super::attach::Attachment;
use super::console::{notice, print};
use super::launch_options::LaunchOptions;
use super::stdin::Input;
use super::terminal;
use crate::agent::is_rendezvous_variable;
use crate::client::{Client, Error, Target};
use crate::spec::wording::quoted;
use crate::spec::{
    Amounts, AppSpec, AtMostSpec, DependencySpec, LabelValue, Moment, PreferSpec, Require, Several,
    Span, TaskSpec, names,
};
use crate::wire::TOKEN_VARIABLE;

/// How much of the program's name goes into a name that is made up for the app.
const NAME_STEM_LENGTH_MAX: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A name. An app that had it must have ended [default: made from the program's]
    #[arg(long)]
    name: Option<String>,
    /// A line of free text, which other apps may have too
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// A leaf queue [default: as the placement rules say, or root.default]
    #[arg(long)]
    queue: Option<String>,
    /// The partition of the queue [default: default]
    #[arg(long)]
    partition: Option<String>,
    /// Higher goes first, inside its queue
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Stop it after this long, such as 90s or "1h 30m", and exit with 124. Work with a limit may start sooner
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    time_limit: Option<String>,
    /// Start only once this app has succeeded or, with ON, on its failure, end or start. It may be repeated
    #[arg(long, value_name = "APP[:ON]", value_delimiter = ',')]
    after: Vec<DependencySpec>,
    /// Submit it suspended, so that it starts only after `allotter resume`
    #[arg(long)]
    suspended: bool,
    /// Start no sooner than this, such as "in 2h", 22:00 (the next one) or 2027-01-02T15:04+01:00. Times are in UTC unless they give an offset
    #[arg(long, value_name = "TIME")]
    start_after: Option<String>,
    /// Run at most this many of its tasks at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// Run a task that fails up to this many more times [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The pause before each retry [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "retries")]
    retry_delay: Option<String>,
    /// A tag for the placement rules. It may be repeated
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = parse_pair)]
    tags: Vec<(String, String)>,
    /// Free text to keep with the app, which every user can read. It may be repeated
    #[arg(long = "annotation", value_name = "NAME=TEXT", value_parser = parse_pair)]
    annotations: Vec<(String, String)>,
    /// Run this many copies, each with its number in ALLOTTER_TASK. Resources are for each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Run one copy on each of this many nodes, as a gang, with the variables that torchrun reads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "count")]
    nodes: Option<u32>,
    /// With --nodes: span as few values of these node labels as it can. Give the narrowest first, as in rack,block
    #[arg(
        long,
        value_name = "LABEL",
        value_delimiter = ',',
        requires = "nodes",
        conflicts_with = "count"
    )]
    compact: Vec<String>,
    /// CPUs, such as 2 or 500m [default: 1, if nothing else is asked for and there is no `default` profile]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpu: Option<String>,
    /// Memory, such as 256Mi or 4Gi
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    memory: Option<String>,
    /// Whole GPUs, or a fraction of one
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// A named set of resources, which the options above override
    #[arg(long)]
    profile: Option<String>,
    /// Run only on a node with this label. It may be repeated, and any of one label's values will do
    #[arg(long, value_name = "LABEL=VALUE", value_parser = parse_pair)]
    require: Vec<(String, String)>,
    /// Run only on this node. It may be repeated, and any of them will do
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    node: Vec<String>,
    /// Never run on this node. It may be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    exclude_node: Vec<String>,
    /// Hold out a while for this node, and then for its rack. It may be repeated
    #[arg(long, value_name = "NODE")]
    prefer: Vec<String>,
    /// If there is no guaranteed capacity, start in capacity that is allocated but idle, at the risk of eviction
    #[arg(long)]
    opportunistic: bool,
    /// Give each task a node to itself, with all its GPUs. It is charged for the whole node
    #[arg(long, conflicts_with_all = ["opportunistic", "prefer"])]
    exclusive: bool,
    #[command(flatten)]
    launch: LaunchOptions,
    /// Give the command none of this shell's environment variables
    #[arg(long)]
    no_env: bool,
    /// Print the app's name and return at once
    #[arg(long, short)]
    detach: bool,
    /// Leave stdin alone, and give the command no input and no terminal
    #[arg(long, short)]
    no_stdin: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    pub(super) target: Target,
}

impl Args {
    fn tasks(&self) -> u32 {
        self.nodes.or(self.count).unwrap_or(1)
    }

    fn input(&self) -> Input {
        if self.detach || self.no_stdin { Input::None } else { Input::detect(self.tasks() == 1) }
    }
}

pub(super) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as a name, `=` and a value")?;
    Ok((name.into(), value.into()))
}

pub fn run(args: Args) -> Result<ExitCode> {
    point_to_sbatch(&args)?;
    let mut client = Client::connect(&args.target)?;
    let input = args.input();
    let mut app = describe(&args, &client, input)?;
    args.launch.apply_to(&mut app)?;
    if args.detach {
        submit(&mut client, &app)?;
        return print(app.name);
    }
    // First, so that a Ctrl-C during the submission does not leave the app behind.
    let attachment = Attachment::catch_signals().into_diagnostic()?;
    submit(&mut client, &app)?;
    attachment.follow(client, app.name, args.tasks(), input)
}

/// A Slurm script that is run with no request of its own would get one CPU, whatever it asks for.
fn point_to_sbatch(args: &Args) -> Result<()> {
    let is_shell = |word: &str| matches!(word.rsplit('/').next(), Some("bash" | "sh" | "zsh"));
    let script = match &args.command[..] {
        [shell, script, ..] if is_shell(shell) => script,
        words => &words[0],
    };
    if !super::slurm::has_directives(script.as_ref()) {
        return Ok(());
    }
    let message = format!("{} has #SBATCH lines, which `run` does not read", quoted(script));
    let help = "submit it with `sbatch`, which `allotter slurm install DIR` makes";
    if [&args.cpu, &args.memory, &args.gpu, &args.profile].iter().any(|amount| amount.is_some()) {
        notice(format_args!("{message}; to have them count, {help}"));
        return Ok(());
    }
    Err(miette!(
        help = format!("{help}, or give `run` the resources, as with --cpu 1"),
        "{message}"
    ))
}

fn describe(args: &Args, client: &Client, input: Input) -> Result<AppSpec> {
    let directory = std::env::current_dir().into_diagnostic();
    let mut task = TaskSpec {
        count: args.tasks(),
        stdin: input == Input::Pipe,
        terminal: (input == Input::Terminal).then(terminal::window_size),
        opportunistic: args.opportunistic,
        profile: args.profile.clone(),
        resources: resources(args, client)?,
        command: Some(args.command.clone()),
        directory: Some(directory.wrap_err("cannot find the current directory")?),
        env: if args.no_env { BTreeMap::new() } else { environment() },
        umask: Some(own_umask()),
        attached: !args.detach,
        require: required(&args.require),
        nodes: Several::List(args.node.clone()),
        exclude_nodes: Several::List(args.exclude_node.clone()),
        compact: Several::List(args.compact.clone()),
        prefer: (!args.prefer.is_empty())
            .then(|| PreferSpec { nodes: Several::List(args.prefer.clone()) }),
        ..TaskSpec::default()
    };
    if args.nodes.is_some() {
        task.at_most = Several::One(AtMostSpec { count: 1, per: None });
        // The task's own variables would win over those of its gang.
        task.env.retain(|name, _| !is_rendezvous_variable(name));
    }
    let time_limit = args.time_limit.as_deref().map(str::parse::<Span>).transpose();
    let retry_delay = args.retry_delay.as_deref().map(str::parse::<Span>).transpose();
    let start = |text| Moment::Text(text).next_start(Time::wall_clock());
    let start = args.start_after.clone().map(start).transpose();
    Ok(AppSpec {
        after: Several::List(args.after.clone()),
        suspended: args.suspended,
        start_after: start.map_err(|error| error.within("--start-after"))?.map(Time::as_secs_f64),
        max_running: args.max_running,
        retries: args.retries,
        retry_delay: retry_delay.map_err(|error| error.within("--retry-delay"))?,
        name: args.name.clone().unwrap_or_else(|| make_up_name(&args.command[0])),
        title: args.title.clone(),
        queue: args.queue.clone(),
        partition: args.partition.clone(),
        priority: args.priority,
        exclusive: args.exclusive,
        time_limit: time_limit.map_err(|error| error.within("--time-limit"))?,
        tags: args.tags.iter().cloned().collect(),
        annotations: args.annotations.iter().cloned().collect(),
        gang: args.nodes.is_some(),
        tasks: vec![task],
        ..AppSpec::default()
    })
}

fn required(pairs: &[(String, String)]) -> Require {
    let mut labels = BTreeMap::<_, Vec<_>>::new();
    for (label, value) in pairs {
        labels.entry(label.clone()).or_default().push(LabelValue(value.clone()));
    }
    labels.into_iter().map(|(label, values)| (label, Several::List(values))).collect()
}

fn resources(args: &Args, client: &Client) -> Result<Amounts> {
    let mut amounts = Amounts::default();
    for (resource, amount) in [("cpu", &args.cpu), ("memory", &args.memory), ("gpu", &args.gpu)] {
        amount.iter().for_each(|amount| amounts.insert(resource, amount.as_str()));
    }
    let asks_nothing = amounts.is_empty() && args.profile.is_none();
    if asks_nothing && client.profiles()?.iter().all(|profile| profile.name != "default") {
        amounts.insert("cpu", 1);
    }
    Ok(amounts)
}

pub(super) fn environment() -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE) {
        match name.to_str().zip(value.to_str()) {
            Some((name, value)) => drop(environment.insert(name.into(), value.into())),
            None => notice(format_args!(
                "the variable {} is not UTF-8, and is left out",
                name.display()
            )),
        }
    }
    environment
}

/// This process's umask, in octal. It can be read only by setting it, so call this before any
/// thread starts.
pub(super) fn own_umask() -> String {
    let mask = umask(Mode::all());
    umask(mask);
    format!("{:03o}", mask.bits())
}

pub(super) fn make_up_name(program: &str) -> String {
    let words =
        program.rsplit('/').next().unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
    let stem = words.into_iter().find(|word| !word.is_empty()).unwrap_or("run");
    format!("{stem:.NAME_STEM_LENGTH_MAX$}-{:010x}", rand::random::<u64>() >> 24)
}

/// Pins the app, since its name is free for another as soon as it has ended.
fn submit(client: &mut Client, app: &AppSpec) -> Result<()> {
    let accepted = client.submit_anew(std::slice::from_ref(app)).map_err(blame_option)?;
    // The server answers with an identical app that has not ended, but the user means a new run.
    if accepted.iter().any(|app| app.repeated == Some(true)) {
        let name = quoted(&app.name);
        let help = "wait for it to end, choose another name, or leave --name out";
        return Err(miette!(help = help, "an app is already called {name}, and has not ended"));
    }
    if let Some(accepted) = accepted.first() {
        client.pin(&app.name, accepted);
    }
    let asked = app.queue.as_deref().and_then(|queue| names::queue_path(queue).ok());
    if let Some((asked, given)) = asked.zip(accepted.first())
        && asked.as_str() != given.queue
    {
        notice(format_args!("the placement rules chose {}, not {asked}", given.queue));
    }
    Ok(())
}

/// Names the option that a refused field came from.
fn blame_option(mut error: Error) -> Report {
    if let Error::Refused(problem) = &mut error
        && let Some(option) = problem.field.as_deref().and_then(option_of)
    {
        problem.detail = format!("--{option}: {}", problem.message());
    }
    error.into()
}

fn option_of(field: &str) -> Option<&str> {
    let lists = [
        ("[0].tags", "tag"),
        ("[0].annotations", "annotation"),
        ("[0].after", "after"),
        ("[0].max_running", "max-running"),
        ("[0].warn", "warn"),
        ("[0].tasks[0].require", "require"),
        ("[0].tasks[0].nodes", "node"),
        ("[0].tasks[0].exclude_nodes", "exclude-node"),
        ("[0].tasks[0].prefer", "prefer"),
        ("[0].tasks[0].compact", "compact"),
    ];
    if let Some((_, option)) = lists.iter().find(|(path, _)| field.starts_with(path)) {
        return Some(option);
    }
    match field.rsplit_once('.')?.1 {
        "time_limit" => Some("time-limit"),
        "stop_grace" => Some("stop-grace"),
        key @ ("output" | "error") => Some(key),
        key @ ("name" | "title" | "queue" | "partition" | "profile" | "cpu" | "memory" | "gpu") => {
            Some(key)
        }
        _ => None,
    }
}
