//! `allotter cancel` and `allotter drain`.

use std::process::ExitCode;

use miette::Result;

use super::console::notice;
use crate::client::{Client, Target};
use crate::wire::AppState;

#[derive(Debug, clap::Args)]
pub struct CancelArgs {
    /// The app's name
    app: String,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn cancel(args: CancelArgs) -> Result<ExitCode> {
    let app = Client::connect(&args.target)?.cancel(&args.app)?;
    match app.state {
        AppState::Finished | AppState::Failed => {
            notice(format_args!("{} had already {}", app.name, app.state.as_str()));
        }
        state => notice(format_args!("{} is {}", app.name, state.as_str())),
    }
    Ok(ExitCode::SUCCESS)
}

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
