//! The command line. Data goes to stdout and notices to stderr.

mod bench;
mod config;
mod simulate;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};

/// A cluster scheduler: fair queues, exact quotas, and a reason for every wait.
#[derive(Debug, Parser)]
#[command(name = "allotter", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Measure the scheduler on a fixed workload
    Bench(bench::Args),
    /// Work with configuration files
    #[command(subcommand)]
    Config(config::Args),
    /// Run a scenario or a real trace through the scheduler, in virtual time
    Simulate(simulate::Args),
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
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("{error:?}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> miette::Result<ExitCode> {
    match command {
        Command::Bench(args) => bench::run(args),
        Command::Config(args) => config::run(args),
        Command::Simulate(args) => simulate::run(args),
    }
}
