//! `scontrol`.

use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, bail};

pub fn run(_: Vec<OsString>) -> Result<ExitCode> {
    bail!("this command is not built yet")
}
