//! `scontrol show job`.

use std::process::ExitCode;

use miette::{Result, bail};

use super::ids::JobId;
use crate::client::Client;

/// Shows every job if `job` is `None`.
pub fn run(_: &Client, _job: Option<JobId>, _one_line: bool) -> Result<ExitCode> {
    bail!("this command is not built yet")
}
