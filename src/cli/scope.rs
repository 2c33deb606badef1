//! `allotter scope`.

use std::process::ExitCode;

use crate::agent::{prepare_scope, release_service};

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// For ExecStartPre: make the scope for the service's tasks, and give it to this account
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// For ExecStopPost: let the service start again although tasks run in its own cgroup
    #[arg(long)]
    release: bool,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    match args.user {
        Some(account) => prepare_scope(&account)?,
        None => release_service()?,
    }
    Ok(ExitCode::SUCCESS)
}
