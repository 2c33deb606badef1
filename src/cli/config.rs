//! `allotter config`: commands about a configuration file.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use super::console::{note, print};
use crate::spec::Settings;
use crate::spec::wording::printable;

#[derive(Debug, Subcommand)]
pub enum Args {
    /// Check a configuration file, and say how to mend any fault in it
    Check { file: PathBuf },
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let Args::Check { file } = args;
    let settings = Settings::load(&file)?;
    settings.doubts().iter().for_each(note);
    let partitions = &settings.scheduler.partitions;
    print(format_args!(
        "{} is valid (partitions: {}, queues: {}, resources: {}, profiles: {})",
        printable(&file.to_string_lossy()),
        partitions.len(),
        partitions.iter().map(|partition| partition.queues().len()).sum::<usize>(),
        settings.catalog.ids().count(),
        settings.catalog.profiles().count(),
    ))
}
