//! The command line. Data goes to stdout and notices to stderr.

mod agent;
mod apps;
mod attach;
mod backup;
mod bench;
mod change;
mod completions;
mod config;
mod console;

mod demo;
mod drain;
mod fit;
mod follow;
mod health;
mod launch_options;
mod login;
mod logs;
mod peaks;
mod preview;
mod reader;
#[cfg(test)]
mod reference;
mod replay;
mod requeue;
mod rerun;
mod run;
mod scope;
mod selection;
mod serve;
mod show;
mod signal;
mod simulate;
mod sink;
mod slurm;
mod standings;
mod stdin;
mod submit;
mod tables;
mod tasks;
mod terminal;
mod token;
mod usage;
mod wait;
mod why;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::client::{Given, Target};

/// A cluster scheduler: fair queues, exact quotas, and a reason for every wait.
#[derive(Debug, Parser)]
#[command(name = "allotter", version)]
struct Cli {
    /// The server's URL, for the commands that call one. It may also follow the command
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start the server, with this machine as a node
    Serve(serve::Args),
    /// Start a server with a simulated busy cluster, to look around in
    Demo(demo::Args),
    /// Add this machine to a server, as a node that runs commands
    Agent(agent::Args),
    /// Queue a command, show its output and exit with its code
    Run(Box<run::Args>),
    /// Submit the apps and nodes in a file
    Submit(submit::Args),
    /// Stop the tasks of apps and drop those that wait, or do so to single tasks
    Cancel(change::CancelArgs),
    /// Start no more tasks of these apps. Those that run go on
    Suspend(change::Args),
    /// Let suspended apps start tasks again
    Resume(change::Args),
    /// Change the priority, time limit or queue of apps
    Update(change::UpdateArgs),
    /// Run an ended app's tasks again, under the same name and id
    Rerun(rerun::Args),
    /// Stop an app's running tasks and have them wait again
    Requeue(requeue::Args),
    /// Send a signal to apps' running tasks
    Signal(signal::Args),
    /// Print an app's output
    Logs(logs::Args),
    /// Let nodes keep their tasks and take no more, now or for a maintenance window
    Drain(drain::DrainArgs),
    /// Take nodes out of the cluster
    RemoveNode(drain::RemoveArgs),
    /// List apps, with the reason for each wait
    Apps(apps::Args),
    /// Show an app: its keys, where it runs, its exit codes, attempts and time left
    Show(show::Args),
    /// List an app's tasks
    Tasks(tasks::Args),
    /// Wait until apps have ended, and exit with 0 if all finished and otherwise with 1
    Wait(wait::Args),
    /// Say what blocks an app or a pod, what would let it start, and when it may
    Why(why::Args),
    /// List queues, with their use, quotas, past shares and budgets
    Queues(tables::Args),
    /// List nodes, with their use and capacity
    Nodes(tables::Args),
    /// Add up the hours that each queue, user or app has held
    Usage(usage::Args),
    /// List the named sets of resources
    Profiles(tables::Args),
    /// Read a token from the terminal or stdin, and keep it for later commands
    Login(login::Args),
    /// Forget the token that `login` has kept
    Logout(login::Args),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(token::Args),
    /// Make Slurm's commands, or run one by its name
    #[command(subcommand)]
    Slurm(slurm::Args),
    /// Save a consistent copy of a running server's state
    Backup(backup::Args),
    /// Measure the scheduler on a fixed workload
    Bench(bench::Args),
    /// Work with configuration files
    #[command(subcommand)]
    Config(config::Args),
    /// Run a scenario or a real trace through the scheduler, in virtual time
    Simulate(simulate::Args),
    /// Run the work in the server's history under other configurations, beside what happened
    Replay(replay::Args),
    /// Arrange the cgroups of a systemd service, as root and from its unit
    Scope(scope::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
}

impl Command {
    /// The server that the command calls, if it calls one.
    fn target(&mut self) -> Option<&mut Target> {
        match self {
            Self::Agent(args) => Some(&mut args.target),
            Self::Run(args) => Some(&mut args.target),
            Self::Submit(args) => Some(&mut args.target),
            Self::Cancel(args) => Some(&mut args.apps.target),
            Self::Suspend(args) | Self::Resume(args) => Some(&mut args.target),
            Self::Update(args) => Some(&mut args.apps.target),
            Self::Requeue(args) => Some(&mut args.target),
            Self::Rerun(args) => Some(&mut args.target),
            Self::Signal(args) => Some(&mut args.target),
            Self::Logs(args) => Some(&mut args.target),
            Self::Drain(args) => Some(&mut args.target),
            Self::Login(args) | Self::Logout(args) => Some(&mut args.target),
            Self::RemoveNode(args) => Some(&mut args.target),
            Self::Token(args) => args.target(),
            Self::Backup(args) => Some(&mut args.target),
            Self::Usage(args) => Some(&mut args.target),
            Self::Replay(args) => Some(&mut args.target),
            Self::Why(args) => Some(&mut args.target),
            Self::Config(config::Args::Reload { target } | config::Args::Plan { target, .. }) => {
                Some(target)
            }
            Self::Apps(args) => Some(&mut args.target),
            Self::Show(args) => Some(&mut args.target),
            Self::Tasks(args) => Some(&mut args.target),
            Self::Wait(args) => Some(&mut args.target),
            Self::Queues(args) | Self::Nodes(args) | Self::Profiles(args) => Some(&mut args.target),
            Self::Serve(_)
            | Self::Demo(_)
            | Self::Completions(_)
            | Self::Scope(_)
            | Self::Slurm(_)
            | Self::Bench(_)
            | Self::Config(config::Args::Check { .. } | config::Args::Import { .. })
            | Self::Simulate(_) => None,
        }
    }
}

/// The value of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// Exits with 1 for a refusal or bad input, and with 2 for wrong usage.
pub fn main() -> ExitCode {
    if let Some(code) =
        crate::agent::act_for_a_task().or_else(|| slurm::act_as(std::env::args_os()))
    {
        return code;
    }
    run(parse()).unwrap_or_else(|error| {
        console::complain(&error);
        ExitCode::FAILURE
    })
}

fn parse() -> Command {
    let matches = Cli::command().get_matches();
    let Cli { server, mut command } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_agent = matches!(command, Command::Agent(_));
    if let Some(target) = command.target() {
        let mut given = Given::in_matches(&matches, is_agent);
        if server.is_some() {
            (target.server, given.server) = (server, true);
        }
        target.prefer_options(given);
    } else if server.is_some() {
        Cli::command().error(ErrorKind::ArgumentConflict, "this command takes no --server").exit();
    }
    command
}

fn run(command: Command) -> miette::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Scope(args) => scope::run(args),
        Command::Slurm(args) => slurm::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Run(args) => run::run(*args),
        Command::Submit(args) => submit::run(args),
        Command::Cancel(args) => change::cancel(args),
        Command::Suspend(args) => change::suspend(args),
        Command::Resume(args) => change::resume(args),
        Command::Update(args) => change::update(args),
        Command::Requeue(args) => requeue::run(args),
        Command::Rerun(args) => rerun::run(args),
        Command::Signal(args) => signal::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Apps(args) => apps::run(args),
        Command::Show(args) => show::run(args),
        Command::Tasks(args) => tasks::run(args),
        Command::Wait(args) => wait::run(args),
        Command::Drain(args) => drain::drain(args),
        Command::RemoveNode(args) => drain::remove(args),
        Command::Why(args) => why::run(args),
        Command::Queues(args) => tables::queues(args),
        Command::Nodes(args) => tables::nodes(args),
        Command::Usage(args) => usage::run(args),
        Command::Profiles(args) => tables::profiles(args),
        Command::Login(args) => login::login(args),
        Command::Logout(args) => login::logout(args),
        Command::Token(args) => token::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Config(args) => config::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Replay(args) => replay::run(args),
    }
}
