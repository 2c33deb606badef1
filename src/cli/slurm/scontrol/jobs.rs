//! `scontrol hold`, `release` and `requeue`, and how a command visits the jobs that it names.

use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, miette};
use nix::sys::signal::{SigSet, Signal};

use super::fail;
use crate::cli::slurm::changes::{UNKNOWN_JOB, change, refusal_of};
use crate::cli::slurm::command_line::{is_short_for, refusal};
use crate::cli::slurm::connect;
use crate::cli::slurm::ids::JobId;
use crate::cli::slurm::listing::{Choice, Fold, Job, State};
use crate::client::{Client, Error};
use crate::spec::wording::quoted;
use crate::wire::{AppAction, RequeueRequest, Rerun, TaskNumber};

const HAS_ENDED: &str = "Job has already finished";

/// The jobs that words such as `42,43_1`, `JobId=42` or `Name=train` name, and how the command has fared.
pub struct Named {
    pub jobs: Vec<Job>,
    pub code: ExitCode,
}

impl Named {
    pub fn find(client: &Client, words: &[String]) -> Result<Self> {
        let (mut ids, mut names) = (Vec::new(), Vec::new());
        for word in words {
            match word.split_once('=').unwrap_or(("jobid", word)) {
                (key, list) if is_short_for(key, "jobid", 3) => {
                    ids.extend(JobId::list(list).map_err(|text| miette!("{text}"))?);
                }
                (key, name) if is_short_for(key, "name", 4) || is_short_for(key, "jobname", 4) => {
                    names.push(name.to_owned());
                }
                _ => return Err(refusal(quoted(word), "name jobs by their ids, or by Name=")),
            }
        }
        let mut jobs = Choice { ids: Some(ids.clone()), ..Choice::default() }.fetch(client, &[])?;
        jobs.retain(|job| !job.rows(Fold::Unstarted).is_empty());
        let mut code = ExitCode::SUCCESS;
        for id in
            ids.iter().filter(|id| jobs.binary_search_by_key(&id.app, |job| job.app.id).is_err())
        {
            code = fail(format_args!("{UNKNOWN_JOB} for job {}", id.app));
        }
        for name in names {
            let names = Some(vec![name.clone()]);
            let choice = Choice { names, only_live: true, only_managed: true, ..Choice::default() };
            let found = choice.fetch(client, &[])?;
            if found.is_empty() {
                code = fail(format_args!("{UNKNOWN_JOB} for job {name}"));
            }
            jobs.extend(found);
        }
        Ok(Self { jobs, code })
    }

    /// `act` returns why it has left a job as it was, if it has.
    pub fn each(mut self, mut act: impl FnMut(&Job) -> Result<Option<String>>) -> Result<ExitCode> {
        for job in &self.jobs {
            if let Some(reason) = act(job)? {
                self.code = complain(job.app.id, &reason);
            }
        }
        Ok(self.code)
    }
}

fn complain(id: u64, reason: &str) -> ExitCode {
    fail(format_args!("{reason} for job {id}"))
}

/// Why the job cannot be held, released or updated, all of which act on a whole app.
pub fn obstacle(job: &Job) -> Option<String> {
    if job.app.state.has_ended() {
        Some(HAS_ENDED.into())
    } else {
        (!is_all(job))
            .then(|| "Changing single elements of an array is not supported by Allotter".into())
    }
}

fn elements(job: &Job) -> Vec<TaskNumber> {
    job.rows(Fold::Unstarted)
        .iter()
        .flat_map(|row| row.elements())
        .copied()
        .map(TaskNumber)
        .collect()
}

fn is_all(job: &Job) -> bool {
    job.is_whole() || elements(job).len() == job.app.total as usize
}

pub fn hold(words: &[String]) -> Result<ExitCode> {
    change_all(words, &AppAction::Suspend)
}

pub fn release(words: &[String]) -> Result<ExitCode> {
    change_all(words, &AppAction::Resume)
}

fn change_all(words: &[String], action: &AppAction) -> Result<ExitCode> {
    let (client, mut apps) = (connect()?, Vec::new());
    let mut code = Named::find(&client, words)?.each(|job| {
        let obstacle = obstacle(job);
        apps.extend(obstacle.is_none().then_some(job.app.id));
        Ok(obstacle)
    })?;
    for (id, reason) in change(&client, &apps, action)? {
        code = complain(id, &reason);
    }
    Ok(code)
}

pub fn requeue(words: &[String], holds: bool) -> Result<ExitCode> {
    if std::env::var_os("SLURM_JOB_ID").is_some() {
        // A job that requeues itself gets SIGTERM, perhaps ahead of the server's answer. Its program
        // would take this command's death for a failure to requeue.
        SigSet::from(Signal::SIGTERM).thread_block().into_diagnostic()?;
    }
    let client = connect()?;
    Named::find(&client, words)?.each(|job| {
        if !job.app.rerun {
            Ok(Some("Requested operation is presently disabled".into()))
        } else if job.app.state.has_ended() {
            rerun(&client, job, holds)
        } else if holds && !is_all(job) {
            Ok(obstacle(job))
        } else if job.rows(Fold::Unstarted).iter().all(|row| row.state() == State::Pending) {
            Ok(Some("Job is pending execution".into()))
        } else {
            let request =
                RequeueRequest { tasks: (!job.is_whole()).then(|| elements(job)), suspend: holds };
            refusal_of(client.requeue(&format!("@{}", job.app.id), &request))
        }
    })
}

/// The job's script is in its environment, so it can run again only while that is kept.
fn rerun(client: &Client, job: &Job, holds: bool) -> Result<Option<String>> {
    let reference = format!("@{}", job.app.id);
    if holds {
        return Ok(Some(format!("{HAS_ENDED}, and holding it is not supported by Allotter")));
    }
    let failed = !is_all(job);
    if failed {
        let app = client.app(&reference)?;
        let has_completed =
            job.rows(Fold::Unstarted).iter().any(|row| row.state() == State::Completed);
        if has_completed || elements(job).len() != (app.total - app.finished) as usize {
            let reason = "An ended array runs again only whole, or with all the elements that did not complete";
            return Ok(Some(reason.into()));
        }
    }
    match client
        .rerun(&reference, &Rerun { failed, ended_at: job.app.ended_at, ..Rerun::default() })
    {
        Err(Error::Refused(problem)) if problem.field.as_deref() == Some("env") => {
            Ok(Some(format!("{HAS_ENDED}, and its script is no longer kept")))
        }
        answer => refusal_of(answer),
    }
}
