//! Changes many jobs in few calls, and words the server's refusals as Slurm does.

use miette::Result;

use crate::client::{Client, Error};
use crate::wire::{AppAction, CHANGED_APPS_MAX, Changes, Problem};

pub const UNKNOWN_JOB: &str = "Invalid job id specified";

/// Changes each app that the caller may change. Returns the others, each with why it was refused.
pub fn change(client: &Client, apps: &[u64], action: &AppAction) -> Result<Vec<(u64, String)>> {
    let mut refused = Vec::new();
    for batch in apps.chunks(CHANGED_APPS_MAX) {
        let mut batch = batch.to_vec();
        while !batch.is_empty() {
            let apps = batch.iter().map(|id| format!("@{id}")).collect();
            match client.change_apps(&Changes { apps, action: action.clone() }) {
                Ok(changed) => {
                    let refusals = changed
                        .into_iter()
                        .filter_map(|one| Some((one.app.id, reason(&one.refusal?))));
                    refused.extend(refusals);
                    break;
                }
                // One app that is not the caller's refuses the whole call.
                Err(Error::Refused(problem)) => {
                    match position(&problem).filter(|&at| at < batch.len()) {
                        Some(at) => refused.push((batch.remove(at), reason(&problem))),
                        None => return Err(Error::Refused(problem).into()),
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(refused)
}

fn position(problem: &Problem) -> Option<usize> {
    problem.field.as_deref()?.strip_prefix("apps[")?.strip_suffix(']')?.parse().ok()
}

pub fn reason(problem: &Problem) -> String {
    match problem.status {
        403 => "Access/permission denied".into(),
        404 => UNKNOWN_JOB.into(),
        _ => problem.message().into(),
    }
}

/// Why the server refused a call about one job, if it did. Any other failure ends the command.
pub fn refusal_of<T>(answer: crate::client::Result<T>) -> Result<Option<String>> {
    match answer {
        Ok(_) => Ok(None),
        Err(Error::Refused(problem)) if problem.status != 401 => Ok(Some(reason(&problem))),
        Err(error) => Err(error.into()),
    }
}
