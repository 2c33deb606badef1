//! `allotter config`: commands about a configuration file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use miette::{Result, miette};

use super::Format;
use super::console::{note, notice, print, relay_report};
use super::preview::{self, Ahead};
use crate::client::{Client, Error, Target};
use crate::import::Imported;
use crate::server::Startup;
use crate::spec::Settings;
use crate::spec::file::{name_of, read_text};
use crate::spec::wording::printable;
use crate::wire::{ConfigTrial, Reloaded};

#[derive(Debug, Subcommand)]
pub enum Args {
    /// Check a configuration file, and say how to mend any fault in it
    Check {
        file: PathBuf,
        /// Refuse all that `serve --kubernetes` would, its TLS files included
        #[arg(long)]
        kubernetes: bool,
    },
    /// Write a configuration from YuniKorn's, Volcano's or YARN's files, and name what does not carry over
    Import {
        /// queues.yaml (bare, in a ConfigMap or in Helm values), Volcano's Queues and its scheduler's ConfigMap, or YARN's capacity-scheduler.xml, fair-scheduler.xml, resource-types.xml and resource-profiles.json
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Write it even if a quota or an access list would be looser than in the source
        #[arg(long)]
        accept_loss: bool,
    },
    /// Say what a reload with this file would start and evict, and change nothing
    Plan {
        file: PathBuf,
        #[command(flatten)]
        ahead: Ahead,
        /// How to print the answer. JSON has more apps, and amounts in base units
        #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
        output: Format,
        #[command(flatten)]
        target: Target,
    },
    /// Have the server read its configuration file again, and print what changes
    Reload {
        #[command(flatten)]
        target: Target,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Check { file, kubernetes } => check(&file, kubernetes),
        Args::Import { files, accept_loss } => import(&files, accept_loss),
        Args::Plan { file, ahead, output, target } => plan(&file, ahead, output, &target),
        Args::Reload { target } => reload(&target),
    }
}

fn plan(file: &Path, Ahead { ahead }: Ahead, output: Format, target: &Target) -> Result<ExitCode> {
    let trial = ConfigTrial { toml: read_text(file)?, name: Some(name_of(file)), ahead };
    match Client::connect(target)?.plan(&trial) {
        Err(Error::Refused(ref problem)) if let Some(report) = &problem.report => {
            relay_report(report);
            Ok(ExitCode::FAILURE)
        }
        answer => {
            let preview = answer?;
            if preview.differences.is_empty() {
                notice("the file says the same as the configuration in force");
            }
            preview::show(&preview, output)
        }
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

fn import(files: &[PathBuf], accept_loss: bool) -> Result<ExitCode> {
    let Imported { toml, notes, losses } = crate::import::import(files)?;
    notes.iter().for_each(|text| note(printable(text)));
    losses.iter().for_each(|text| notice(format_args!("lost: {text}")));
    if !losses.is_empty() && !accept_loss {
        return Err(miette!(
            help = "change the source, or add --accept-loss and mend what the result marks as LOST",
            "the result would allow more than its source, so nothing was written"
        ));
    }
    print(toml.trim_end())
}

fn check(file: &Path, kubernetes: bool) -> Result<ExitCode> {
    let for_pods = kubernetes.then(|| Startup::read(Some(file), None, true)).transpose()?;
    // The counts are of what the file declares, without the queues that a server for pods adds.
    let settings = Settings::load(file)?;
    for_pods
        .as_ref()
        .map_or(&settings, |startup| &startup.settings)
        .warnings()
        .iter()
        .for_each(note);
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
