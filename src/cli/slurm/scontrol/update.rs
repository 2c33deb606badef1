//! `scontrol update`, of jobs and of nodes.

use std::process::ExitCode;
use std::time::Duration;

use miette::{Result, bail, ensure, miette};

use super::fail;
use super::jobs::{Named, obstacle};
use crate::cli::slurm::changes::{change, reason};
use crate::cli::slurm::command_line::{is_short_for, refusal};
use crate::cli::slurm::listing::Job;
use crate::cli::slurm::units::{TimeLimit, time_limit};
use crate::cli::slurm::{connect, hostlist, queues};
use crate::client::Error;
use crate::spec::wording::quoted;
use crate::spec::{DrainSpec, Span, UndrainSpec, UpdateSpec};
use crate::wire::{AppAction, QueueRecord};

const KEYS: &str = "a JobId takes TimeLimit, Partition, Account, Priority and Nice, and a NodeName takes State and Reason";

pub fn run(words: &[String]) -> Result<ExitCode> {
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        // Slurm also takes `update job 42 ...`.
        let pair = word.split_once('=').or_else(|| Some((word.as_str(), words.next()?.as_str())));
        pairs.push(pair.ok_or_else(|| miette!("Invalid input: {word}"))?);
    }
    let mut take = |name| {
        let position = pairs.iter().position(|(key, _)| is_short_for(key, name, 3))?;
        Some(pairs.remove(position).1)
    };
    if let Some(ids) = take("jobid") {
        update_jobs(ids, &pairs)
    } else if let Some(nodes) = take("nodename") {
        update_nodes(nodes, &pairs)
    } else {
        Err(unsupported(pairs[0].0))
    }
}

fn unsupported(key: &str) -> miette::Report {
    refusal(format_args!("an update of {}", quoted(key)), KEYS)
}

#[derive(Clone, Copy)]
enum NewLimit {
    Exactly(Duration),
    Longer(Duration),
    Shorter(Duration),
}

impl NewLimit {
    /// Reads `30`, `+30` or `-30`.
    fn read(text: &str) -> Result<Self> {
        let unsigned = text.strip_prefix(['+', '-']).filter(|_| text != "-1").unwrap_or(text);
        let length = match time_limit(unsigned)
            .map_err(|text| miette!("Invalid TimeLimit value: {text}"))?
        {
            TimeLimit::Of(length) => length,
            TimeLimit::Unlimited => {
                return Err(refusal(
                    "TimeLimit=UNLIMITED",
                    "a job cannot lose its time limit, so give a long one",
                ));
            }
        };
        Ok(match text.chars().next() {
            Some('+') => Self::Longer(length),
            Some('-') => Self::Shorter(length),
            _ => Self::Exactly(length),
        })
    }

    fn apply_to(self, job: &Job) -> Result<Span, String> {
        let present = job.app.time_limit.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let present = present.ok_or("There is no time limit to change");
        Ok(Span(match self {
            Self::Exactly(limit) => limit,
            Self::Longer(by) => present? + by,
            Self::Shorter(by) => {
                let limit = present?.checked_sub(by).filter(|limit| !limit.is_zero());
                limit.ok_or("TimeLimit decrement is not less than the time limit")?
            }
        }))
    }
}

#[derive(Default)]
struct JobUpdate<'a> {
    limit: Option<NewLimit>,
    partition: Option<&'a str>,
    account: Option<&'a str>,
    priority: Option<i32>,
    nice: Option<i32>,
    /// `Priority=0`, which leaves the app's own priority as it is.
    holds: bool,
}

impl<'a> JobUpdate<'a> {
    fn read(pairs: &[(&str, &'a str)]) -> Result<Self> {
        let mut update = Self::default();
        for &(key, value) in pairs {
            let number = || value.parse().map_err(|_| miette!("Invalid {key} value: {value}"));
            let (stem, sign) = key.split_at(key.strip_suffix(['+', '-']).unwrap_or(key).len());
            let is = |name, least| is_short_for(key, name, least);
            match () {
                () if is_short_for(stem, "timelimit", 4) => {
                    update.limit = Some(NewLimit::read(&format!("{sign}{value}"))?)
                }
                () if is("partition", 3) => update.partition = Some(value),
                () if is("account", 3) => update.account = Some(value),
                () if is("priority", 3) => {
                    update.priority = Some(number()?).filter(|&priority| priority != 0);
                    update.holds = update.priority.is_none();
                }
                () if is("nice", 2) => update.nice = Some(number()?),
                () => return Err(unsupported(key)),
            }
        }
        Ok(update)
    }

    fn for_job(&self, job: &Job, queue: Option<&QueueRecord>) -> Result<UpdateSpec, String> {
        obstacle(job).map_or(Ok(()), Err)?;
        if queue.is_some() && job.app.tasks.iter().any(|task| task.starts > 0) {
            return Err("Job is no longer pending execution".into());
        }
        if queue.is_some_and(|queue| queue.partition != job.app.partition) {
            return Err(
                "A move to a partition with other nodes is not supported by Allotter".into()
            );
        }
        let priority = self.priority.unwrap_or(0).saturating_sub(self.nice.unwrap_or(0));
        Ok(UpdateSpec {
            priority: self.priority.or(self.nice).map(|_| priority),
            queue: queue.map(|queue| queue.name.clone()),
            time_limit: self.limit.map(|limit| limit.apply_to(job)).transpose()?,
        })
    }
}

fn update_jobs(ids: &str, pairs: &[(&str, &str)]) -> Result<ExitCode> {
    if pairs.is_empty() {
        return Ok(fail("No changes specified"));
    }
    let (update, client) = (JobUpdate::read(pairs)?, connect()?);
    let all = update.partition.or(update.account).map(|_| client.queues()).transpose()?;
    let queue = all
        .as_ref()
        .map(|all| queues::choose(all, update.partition, update.account))
        .transpose()?;
    Named::find(&client, &[ids.into()])?.each(|job| match update.for_job(job, queue) {
        Ok(spec) => {
            // The hold goes first, since the update could let the job start.
            let hold = update.holds.then_some(AppAction::Suspend);
            let rest = (spec != UpdateSpec::default()).then_some(AppAction::Update(spec));
            for action in hold.into_iter().chain(rest) {
                if let Some((_, reason)) = change(&client, &[job.app.id], &action)?.pop() {
                    return Ok(Some(reason));
                }
            }
            Ok(None)
        }
        Err(reason) => Ok(Some(reason)),
    })
}

fn update_nodes(list: &str, pairs: &[(&str, &str)]) -> Result<ExitCode> {
    let nodes = hostlist::expand(list).map_err(|text| miette!("{text}"))?;
    ensure!(!nodes.is_empty(), "Invalid node name: it is empty");
    let (mut state, mut text) = (None, None);
    for &(key, value) in pairs {
        match () {
            () if is_short_for(key, "state", 1) => state = Some(value),
            () if is_short_for(key, "reason", 1) => text = Some(value.trim_matches('"')),
            () => return Err(unsupported(key)),
        }
    }
    let Some(state) = state else {
        bail!(help = KEYS, "an update of a node needs State=DRAIN or State=RESUME")
    };
    let answer = if is_short_for(state, "drain", 3) {
        let Some(text) = text.filter(|text| !text.is_empty()) else {
            return Ok(fail(
                "You must specify a reason when DOWNING or DRAINING a node. Request denied",
            ));
        };
        connect()?.drain(&DrainSpec { nodes, reason: Some(text.into()), from: None, until: None })
    } else if ["resume", "undrain", "idle"].iter().any(|name| is_short_for(state, name, 3)) {
        connect()?.undrain(&UndrainSpec { nodes })
    } else {
        return Err(refusal(format_args!("State={state}"), "a node takes DRAIN and RESUME"));
    };
    match answer {
        Err(Error::Refused(problem))
            if problem.field.as_deref().is_some_and(|it| it.starts_with("nodes"))
                || problem.status == 404 =>
        {
            Ok(fail("slurm_update error: Invalid node name specified"))
        }
        Err(Error::Refused(problem)) => {
            Ok(fail(format_args!("slurm_update error: {}", reason(&problem))))
        }
        answer => Ok(answer.map(|_| ExitCode::SUCCESS)?),
    }
}
