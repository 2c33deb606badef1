//! Slurm's commands, as a translation onto the HTTP API. Nothing here keeps state or schedules.
//!
//! A job is an app with the same id. It has a task for each of its nodes, or for each element of its array.

mod allocation;
mod changes;
mod cluster;
mod command_line;
mod display;
mod format;
mod hostlist;
mod ids;
mod install;
mod instants;
mod job;
mod launcher;
mod listing;
mod options;
mod patterns;
mod queues;
mod sacct;
mod sacctmgr;
mod sbatch;
mod scancel;
mod scontrol;
mod script;
mod show_job;
mod sinfo;
mod squeue;
mod srun;
mod sshare;
mod step;
mod submission;
mod table;
mod units;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{FromArgMatches, Subcommand};
use miette::{IntoDiagnostic, Report, Result, miette};

use self::command_line::{Finished, Misused};
pub use self::script::has_directives;
use crate::client::{Client, Target};
use crate::spec::wording::{printable, quoted};

/// A command takes the words after its name.
type Command = fn(Vec<OsString>) -> Result<ExitCode>;

const COMMANDS: [(&str, Command); 9] = [
    ("sacct", sacct::run),
    ("sacctmgr", sacctmgr::run),
    ("sbatch", sbatch::run),
    ("scancel", scancel::run),
    ("scontrol", scontrol::run),
    ("sinfo", sinfo::run),
    ("squeue", squeue::run),
    ("srun", srun::run),
    ("sshare", sshare::run),
];

#[derive(Debug, Subcommand)]
pub enum Args {
    /// Make sbatch, srun, squeue, sacct, scancel, sinfo, scontrol, sacctmgr and sshare, as links to this program
    Install {
        /// Where to put them. It is made if need be
        directory: PathBuf,
    },
    /// The command of every job's tasks
    #[command(hide = true)]
    Job { paths: String },
    /// The command of every step's ranks
    #[command(hide = true)]
    Rank(step::rank::Args),
    #[command(external_subcommand)]
    Command(Vec<OsString>),
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Install { directory } => install::run(&directory),
        Args::Job { paths } => launcher::run(&paths),
        Args::Rank(args) => step::rank::run(args),
        Args::Command(words) => {
            let name = quoted(&words[0].to_string_lossy());
            let names = COMMANDS.map(|(name, _)| name).join(", ");
            act_as(words.into_iter()).ok_or_else(|| {
                miette!(help = format!("there are install, {names}"), "{name} is not a command")
            })
        }
    }
}

/// Runs the command that the first word names, as a link's name does, if it is one of Slurm's.
pub fn act_as(mut words: impl Iterator<Item = OsString>) -> Option<ExitCode> {
    let program = words.next()?;
    let program = Path::new(&program).file_name()?;
    let (name, command) = COMMANDS.iter().find(|(name, _)| program == *name)?;
    Some(command(words.collect()).unwrap_or_else(|error| match error.downcast_ref() {
        Some(Finished) => ExitCode::SUCCESS,
        None => {
            complain(name, &error);
            let is_misused = error.downcast_ref::<Misused>().is_some();
            ExitCode::from(if is_misused && ["sbatch", "srun"].contains(name) { 255 } else { 1 })
        }
    }))
}

/// Shows an error in unwrapped lines that start with the command's name, which is how tools read them.
fn complain(command: &str, error: &Report) {
    let causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    say(command, format_args!("error: {}", causes.join(": ")));
    if let Some(help) = error.help() {
        say(command, help);
    }
}

/// One line on stderr.
fn say(command: &str, text: impl std::fmt::Display) {
    let line = format!("{command}: {}\n", printable(&text.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// The server that the environment or the latest login names. Slurm's commands have no options for it.
fn connect() -> Result<Client> {
    let options = <Target as clap::Args>::augment_args(clap::Command::new("allotter"));
    let matches = options.try_get_matches_from(["allotter"]).into_diagnostic()?;
    Client::connect(&Target::from_arg_matches(&matches).into_diagnostic()?)
}
