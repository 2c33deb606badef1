//! The options of `sbatch` and `srun`.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgAction, ValueEnum, value_parser};
use miette::{Result, bail};

use super::command_line::{Unsupported, refusal};
use super::units::{self, TimeLimit};

/// What both commands take.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// A queue, or a queue above the partition
    #[arg(long, short = 'A')]
    pub account: Option<String>,
    /// A leaf queue, as `sinfo` lists them
    #[arg(long, short)]
    pub partition: Option<String>,
    #[arg(long, short = 'J', value_name = "NAME", allow_hyphen_values = true)]
    pub job_name: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub comment: Option<String>,
    #[arg(long)]
    pub wckey: Option<String>,
    /// Minutes, or like 01:30:00 or 2-00:00:00
    #[arg(long, short, value_parser = units::time_limit, allow_hyphen_values = true)]
    pub time: Option<TimeLimit>,
    /// Of a range, the job gets the fewest that hold its tasks
    #[arg(long, short = 'N', value_name = "MIN[-MAX]")]
    pub nodes: Option<NodeCount>,
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ntasks: Option<u32>,
    #[arg(long, alias = "tasks-per-node", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ntasks_per_node: Option<u32>,
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub ntasks_per_gpu: Option<u32>,
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub cpus_per_task: Option<u32>,
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub cpus_per_gpu: Option<u32>,
    /// The fewest CPUs on each node
    #[arg(long, value_name = "N")]
    pub mincpus: Option<u32>,
    /// On each node: mebibytes, or like 4G
    #[arg(long, value_name = "SIZE", value_parser = units::mebibytes)]
    pub mem: Option<u64>,
    #[arg(long, value_name = "SIZE", value_parser = units::mebibytes)]
    pub mem_per_cpu: Option<u64>,
    #[arg(long, value_name = "SIZE", value_parser = units::mebibytes)]
    pub mem_per_gpu: Option<u64>,
    /// For the whole job
    #[arg(long, short = 'G', value_name = "[MODEL:]N")]
    pub gpus: Option<Gpus>,
    #[arg(long, value_name = "[MODEL:]N")]
    pub gpus_per_node: Option<Gpus>,
    #[arg(long, value_name = "[MODEL:]N")]
    pub gpus_per_task: Option<Gpus>,
    /// On each node: gpu[:MODEL][:N], or another of the configuration's resources
    #[arg(long, value_name = "LIST")]
    pub gres: Option<String>,
    /// Values of the nodes' labels, joined by & and |
    #[arg(long, short = 'C', value_name = "FEATURES")]
    pub constraint: Option<String>,
    #[arg(long, short = 'w', value_name = "NODES")]
    pub nodelist: Option<String>,
    #[arg(long, short = 'x', value_name = "NODES")]
    pub exclude: Option<String>,
    /// Whole nodes. For a step, CPUs that no other step has
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "", hide_possible_values = true)]
    pub exclusive: Option<String>,
    /// after, afterany, afterok or afternotok with ids, or singleton
    #[arg(long, short, value_name = "LIST")]
    pub dependency: Option<String>,
    /// Start no sooner than this, like 22:00, now+2hours or 2027-01-02T15:04
    #[arg(long, short, value_name = "TIME")]
    pub begin: Option<String>,
    /// Start only after `scontrol release`
    #[arg(long, short = 'H')]
    pub hold: bool,
    /// Lowers the job's priority in its queue
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    pub nice: Option<i32>,
    #[arg(long, value_name = "N")]
    pub priority: Option<i32>,
    /// Sent ahead of the time limit and on eviction: to the steps, or with B: to the script
    #[arg(long, value_name = "[B:]SIGNAL[@SECONDS]")]
    pub signal: Option<String>,
    #[arg(long, short = 'D', value_name = "DIRECTORY")]
    pub chdir: Option<PathBuf>,
    /// ALL, NONE, or a list of NAME and NAME=VALUE that may start with ALL
    #[arg(long, value_name = "VARIABLES")]
    pub export: Option<String>,
    #[arg(long, short, value_name = "PATTERN")]
    pub input: Option<String>,
    #[arg(long, short, value_name = "PATTERN")]
    pub output: Option<String>,
    #[arg(long, short, value_name = "PATTERN")]
    pub error: Option<String>,
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub open_mode: Option<OpenMode>,
    /// How ranks are laid out over nodes: block or cyclic
    #[arg(long, short = 'm', value_name = "METHOD")]
    pub distribution: Option<String>,
    /// Allow more ranks than CPUs
    #[arg(long, short = 'O')]
    pub overcommit: bool,
    #[arg(long, short = 'Q')]
    pub quiet: bool,
    #[command(flatten)]
    pub trivial: Trivial,
}

/// In mebibytes, on each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Total(u64),
    PerCpu(u64),
    PerGpu(u64),
}

impl Trivial {
    /// Refuses any binding to cores or GPUs, for a job or a step.
    pub fn check_binding(&self) -> Result<()> {
        let counts = [("threads", self.threads_per_core), ("ntasks", self.ntasks_per_core)];
        if let Some((name, Some(count))) = counts.iter().find(|(_, count)| count.unwrap_or(1) != 1)
        {
            return Err(refusal(format_args!("--{name}-per-core={count}"), CORES));
        }
        if self.gpu_bind.as_deref().is_some_and(|kind| kind != "none") {
            return Err(refusal("--gpu-bind", "each rank sees all of its step's GPUs on its node"));
        }
        Ok(())
    }
}

impl Options {
    pub fn memory(&self) -> Result<Option<Memory>> {
        match (self.mem, self.mem_per_cpu, self.mem_per_gpu) {
            (amount, None, None) => Ok(amount.map(Memory::Total)),
            (None, amount, None) => Ok(amount.map(Memory::PerCpu)),
            (None, None, amount) => Ok(amount.map(Memory::PerGpu)),
            _ => bail!("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive"),
        }
    }

    /// Only the first level of `--distribution` counts, since the others bind ranks to cores.
    pub fn is_cyclic(&self) -> Result<bool> {
        let method = self.distribution.as_deref().unwrap_or("block");
        match method.split(':').next() {
            Some("block" | "*") => Ok(false),
            Some("cyclic") => Ok(true),
            _ => Err(refusal(format_args!("--distribution={method}"), "use block or cyclic")),
        }
    }

    /// Keeps the option for memory of the last source that has any, since the three exclude each other.
    pub fn settle_memory<const N: usize>(&mut self, sources: [&Self; N]) -> Result<()> {
        for source in sources {
            if source.memory()?.is_some() {
                (self.mem, self.mem_per_cpu) = (source.mem, source.mem_per_cpu);
                self.mem_per_gpu = source.mem_per_gpu;
            }
        }
        Ok(())
    }
}

/// Options that are taken only with the values that ask for nothing, or that only inform.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Trivial {
    /// Only `normal`
    #[arg(long, short)]
    pub qos: Option<String>,
    /// Only this one, or `all`
    #[arg(long, short = 'M', alias = "cluster")]
    pub clusters: Option<String>,
    /// No mail is sent
    #[arg(long, value_name = "TYPES")]
    pub mail_type: Option<String>,
    #[arg(long, value_name = "ADDRESS")]
    pub mail_user: Option<String>,
    /// Has no effect, since no task is bound to cores
    #[arg(long)]
    pub hint: Option<String>,
    /// Only 1, since each CPU counts as a core
    #[arg(long, value_name = "1")]
    pub threads_per_core: Option<u32>,
    /// Only 1
    #[arg(long, value_name = "1")]
    pub ntasks_per_core: Option<u32>,
    /// Only `none`
    #[arg(long, value_name = "none")]
    pub gpu_bind: Option<String>,
    /// The job may be given the whole of its time limit anyway
    #[arg(long, value_name = "TIME", value_parser = units::time_limit)]
    pub time_min: Option<TimeLimit>,
    /// Nodes are shared, but never their CPUs
    #[arg(long, short = 's')]
    pub oversubscribe: bool,
    #[arg(long, short, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Clone, Debug, clap::Args)]
#[command(about = "Submit a script as a job")]
pub struct Sbatch {
    #[command(flatten)]
    pub options: Options,
    /// Like 0-99, 1,3,7 or 0-15:4, and then perhaps %N for how many may run at once
    #[arg(long, short, value_name = "INDICES")]
    pub array: Option<String>,
    /// Print only the job's id
    #[arg(long)]
    pub parsable: bool,
    /// Run it again after an eviction or a lost node, which is the default
    #[arg(long, overrides_with = "no_requeue")]
    pub requeue: bool,
    #[arg(long)]
    pub no_requeue: bool,
    /// Only `yes`, which is the default
    #[arg(long, value_name = "yes")]
    pub kill_on_invalid_dep: Option<String>,
    /// Say whether the job would start now, and submit nothing
    #[arg(long)]
    pub test_only: bool,
    /// Return when the job has ended, with its exit code
    #[arg(long, short = 'W')]
    pub wait: bool,
    /// All nodes are always ready when the job starts
    #[arg(long, value_name = "0|1")]
    pub wait_all_nodes: Option<u8>,
    /// Take #PBS and #BSUB lines for comments
    #[arg(long)]
    pub ignore_pbs: bool,
    /// Run this in a shell, in place of a script
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub wrap: Option<OsString>,
    #[arg(short, action = ArgAction::Help, hide = true)]
    h: (),
    /// The script and its arguments. Without one, the script is read from stdin
    #[arg(trailing_var_arg = true)]
    pub script: Vec<OsString>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(about = "Run a command's ranks in this job, or else as a job of their own")]
pub struct Srun {
    #[command(flatten)]
    pub options: Options,
    /// Start each line of output with its rank
    #[arg(long, short)]
    pub label: bool,
    /// Pass output on without waiting for the end of a line
    #[arg(long, short)]
    pub unbuffered: bool,
    /// Give rank 0 a terminal
    #[arg(long)]
    pub pty: bool,
    #[command(flatten)]
    pub step: StepOptions,
    #[arg(short, action = ArgAction::Help, hide = true)]
    h: (),
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// How a step shares its job, and when it ends.
#[derive(Clone, Debug, clap::Args)]
pub struct StepOptions {
    /// Take only the CPUs that the ranks need, and leave the rest to other steps
    #[arg(long)]
    pub exact: bool,
    /// Share CPUs, GPUs and memory with other steps
    #[arg(long)]
    pub overlap: bool,
    /// Start at this one of the job's nodes, counted from 0
    #[arg(long, short, value_name = "N")]
    pub relative: Option<usize>,
    /// End all ranks when one fails. Also -K
    #[arg(long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub kill_on_bad_exit: Option<u8>,
    // clap has no optional value that must touch its option, so `-K0` is read as two flags.
    #[arg(short = 'K', hide = true)]
    k: bool,
    #[arg(short = '0', hide = true, requires = "k")]
    k0: bool,
    #[arg(short = '1', hide = true, requires = "k")]
    k1: bool,
    /// End all ranks this long after the first has exited, or never with 0
    #[arg(long, short = 'W', value_name = "SECONDS")]
    pub wait: Option<u32>,
    /// Only the job that srun is called in
    #[arg(long, value_name = "ID")]
    pub jobid: Option<u64>,
    /// Only `none`
    #[arg(long, value_name = "TYPE", value_parser = no_mpi)]
    pub mpi: Option<String>,
    /// Only a hint, since no rank is bound to cores. Maps and masks are refused
    #[arg(long, alias = "cpu_bind", value_name = "TYPE", value_parser = binding_hint)]
    cpu_bind: Option<String>,
}

impl StepOptions {
    pub fn kills_on_bad_exit(&self) -> bool {
        if self.k { !self.k0 } else { self.kill_on_bad_exit.is_some_and(|value| value > 0) }
    }
}

pub fn no_mpi(text: &str) -> Result<String, &'static str> {
    let reason = "MPI's process manager interface (PMI, PMIx) is not supported by Allotter";
    if text == "none" { Ok(text.into()) } else { Err(reason) }
}

fn binding_hint(text: &str) -> Result<String, &'static str> {
    let hints = "q quiet v verbose no none rank rank_ldom socket sockets core cores thread threads ldom ldoms";
    let is_hint = |word: &str| hints.split(' ').any(|hint| word.eq_ignore_ascii_case(hint));
    let reason = "binding ranks to particular CPUs is not supported by Allotter";
    if text.split(',').all(is_hint) { Ok(text.into()) } else { Err(reason) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OpenMode {
    Append,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeCount {
    pub min: u32,
    pub max: u32,
}

impl FromStr for NodeCount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        let count = min.parse().ok().zip(max.parse().ok()).map(|(min, max)| Self { min, max });
        count.filter(|count| (1..=count.max).contains(&count.min)).ok_or("write it like 2 or 2-4")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub model: Option<String>,
    pub count: u32,
}

impl FromStr for Gpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (model, count) = text.rsplit_once(':').unwrap_or(("", text));
        let count = count.parse().ok().filter(|_| !model.contains([',', ':']));
        let model = (!model.is_empty()).then(|| model.into());
        Ok(Self { model, count: count.ok_or("write it like 2 or a100:2, with one model")? })
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.model {
            Some(model) => write!(f, "{model}:{}", self.count),
            None => self.count.fmt(f),
        }
    }
}

const fn long(long: &'static str, help: &'static str) -> Unsupported {
    Unsupported { long, short: None, help }
}

const fn short(long: &'static str, short: char, help: &'static str) -> Unsupported {
    Unsupported { long, short: Some(short), help }
}

const CORES: &str = "a job gets a quota of CPU time, and no particular sockets, cores or threads";
const NONE_SUCH: &str = "Allotter has nothing like it";
const OWN_ACCOUNT: &str = "a job runs under its submitter's account";

/// The options of both commands that cannot be honoured.
pub const UNSUPPORTED: &[Unsupported] = &[
    long("acctg-freq", "nodes measure use every few seconds"),
    long("batch", "the script runs on the job's first node"),
    long("bb", NONE_SUCH),
    long("bbf", NONE_SUCH),
    long("cluster-constraint", "there is one cluster"),
    long("container", "start the container in the script"),
    long("contiguous", "an app's `within` keeps its tasks in one rack"),
    short("core-spec", 'S', CORES),
    long("cores-per-socket", CORES),
    long("cpu-freq", NONE_SUCH),
    long("deadline", NONE_SUCH),
    long("delay-boot", NONE_SUCH),
    long("export-file", "use --export"),
    short("extra-node-info", 'B', CORES),
    long("get-user-env", "source the profile in the script"),
    long("gid", OWN_ACCOUNT),
    long("gpu-freq", NONE_SUCH),
    long("gpus-per-socket", CORES),
    long("gres-flags", CORES),
    short(
        "licenses",
        'L',
        "declare the licence as a resource of nodes, and ask for it with --gres",
    ),
    long("mcs-label", NONE_SUCH),
    long("mem-bind", CORES),
    long("multi-prog", "start a script that chooses by SLURM_PROCID"),
    long("network", NONE_SUCH),
    short("no-kill", 'k', "a job that loses a node stops on all of them"),
    short("nodefile", 'F', "use --nodelist"),
    long("ntasks-per-socket", CORES),
    long("power", NONE_SUCH),
    long("prefer", "use --constraint"),
    long("profile", "`sacct` has each job's peak use"),
    long("propagate", "a job has its agent's limits, which `ulimit` in the script can lower"),
    long("reboot", NONE_SUCH),
    long("reservation", "give a queue a guarantee instead"),
    long("sockets-per-node", CORES),
    long("spread-job", "give --nodes"),
    long("switches", "an app's `within` keeps its tasks in one rack"),
    long("thread-spec", CORES),
    long("tmp", "declare the disk as a resource of nodes, and ask for it with --gres"),
    long("uid", OWN_ACCOUNT),
];
