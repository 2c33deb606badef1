//! `allotter wait`: returns when apps have ended.

use std::process::ExitCode;
use std::time::Duration;

use miette::Result;

use super::console::notice;
use super::selection::Selection;
use crate::client::{self, Client, Error, Target};
use crate::spec::wording::counted;
use crate::wire::{AppRecord, AppState};

/// A server that is down is tried after the first pause, and then ever less often.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::connect(&args.target)?;
    let mut code = ExitCode::SUCCESS;
    for app in args.selection.resolve_to_read(&client)? {
        let called = format!("{} (id {})", app.name, app.id);
        let trouble = match until_ended(&client, app)? {
            Some(AppRecord { state: AppState::Finished, .. }) => continue,
            Some(AppRecord { state: AppState::Cancelled, .. }) => "was cancelled".into(),
            Some(app) => format!("failed in {} of {}", app.failed, counted(app.total, "task")),
            None => "is no longer remembered, so how it ended is not known".into(),
        };
        notice(format_args!("{called} {trouble}"));
        code = ExitCode::FAILURE;
    }
    Ok(code)
}

/// `None` if the server no longer knows the app.
pub(super) fn until_ended(
    client: &Client,
    mut app: AppRecord,
) -> client::Result<Option<AppRecord>> {
    let mut pause = RETRY_PAUSE_MIN;
    while !app.state.has_ended() {
        match client.await_end(&app.reference()) {
            // A server that has lost its data gives out the same ids again.
            Ok(later) if later.name != app.name => return Ok(None),
            Ok(later) => (app, pause) = (later, RETRY_PAUSE_MIN),
            Err(Error::Refused(problem)) if problem.status == 404 => return Ok(None),
            Err(error) if is_passing(&error) => {
                if pause == RETRY_PAUSE_MIN {
                    notice(format_args!("{error}; trying again until it answers"));
                }
                std::thread::sleep(pause);
                pause = RETRY_PAUSE_MAX.min(pause * 2);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Some(app))
}

fn is_passing(error: &Error) -> bool {
    match error {
        Error::Refused(problem) => matches!(problem.status, 429 | 502 | 503),
        _ => matches!(error, Error::NoAnswer { .. }),
    }
}
