//! `allotter slurm job`: the command of every job's tasks.

use std::process::ExitCode;

use miette::{Result, bail};

/// `paths` is the JSON of a [`Paths`](super::job::Paths).
pub fn run(_paths: &str) -> Result<ExitCode> {
    bail!("this command is not built yet")
}
