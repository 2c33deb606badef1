//! `allotter config`: commands about a configuration file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use miette::Result;

use super::console::{note, notice, print, relay_report};
use crate::api::wire::Reloaded;
use crate::client::{Client, Error, Target};
use crate::spec::Settings;
use crate::spec::wording::printable;

#[derive(Debug, Subcommand)]
pub enum Args {
    /// Check a configuration file, and say how to mend any fault in it
    Check { file: PathBuf },
    /// Have the server read its configuration file again, and print what changes
    Reload {
        #[command(flatten)]
        target: Target,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Check { file } => check(&file),
        Args::Reload { target } => reload(&target),
    }
}

fn reload(target: &Target) -> Result<ExitCode> {
    let Reloaded { file, differences, already_applied, notes } =
        match Client::connect(target)?.reload() {
            Err(Error::Refused(ref problem)) if let Some(report) = &problem.report => {
                relay_report(report);
                notice("the configuration in force is unchanged");
                return Ok(ExitCode::FAILURE);
            }
            answer => answer?,
        };
    notes.iter().for_each(|text| note(printable(text)));
    let (lines, outcome) = match (differences.is_empty(), already_applied.is_empty()) {
        (false, _) => (differences, "is now in force"),
        (true, false) => (already_applied, "was in force already; it had brought these changes"),
        (true, true) => (Vec::new(), "changes nothing"),
    };
    notice(format_args!("{file} {outcome}"));
    lines.iter().try_for_each(|line| print(printable(line)).map(drop))?;
    Ok(ExitCode::SUCCESS)
}

fn check(file: &Path) -> Result<ExitCode> {
    let settings = Settings::load(file)?;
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
