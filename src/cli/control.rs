//! `allotter drain`.

use std::process::ExitCode;

use miette::Result;

use super::console::notice;
use crate::client::{Client, Target};

#[derive(Debug, clap::Args)]
pub struct DrainArgs {
    /// The node's name
    node: String,
    /// Let it take tasks again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn drain(args: DrainArgs) -> Result<ExitCode> {
    let node = Client::connect(&args.target)?.set_drained(&args.node, !args.undo)?;
    if node.drained {
        notice(format_args!("{} takes no more tasks, and is running {}", node.name, node.running));
    } else {
        notice(format_args!("{} takes tasks again", node.name));
    }
    Ok(ExitCode::SUCCESS)
}
