//! `srun` inside a job.

use std::process::ExitCode;

use miette::{Result, bail};

use super::options::Srun;

pub fn run(_: Srun) -> Result<ExitCode> {
    bail!("this command is not built yet")
}
