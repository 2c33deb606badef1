//! `scancel`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use miette::{Result, bail, ensure, miette};
use nix::sys::signal::Signal;

use super::changes::{UNKNOWN_JOB, change, refusal_of};
use super::command_line::{Unsupported, parse_refusing, refusal};
use super::ids::JobId;
use super::listing::{Choice, Fold, Job, Row, State, check_clusters, user_names, words};
use super::{connect, hostlist, say};
use crate::client::Client;
use crate::spec::wording::quoted;
use crate::spec::{Recipients, SignalName};
use crate::wire::{AppAction, CHANGED_APPS_MAX, SignalRequest, TaskNumber};

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        long: "interactive",
        short: Some('i'),
        help: "list the jobs with squeue, and then name them",
    },
    Unsupported { long: "qos", short: Some('q'), help: "choose jobs by --partition or --account" },
    Unsupported { long: "reservation", short: Some('R'), help: "there are no reservations" },
    Unsupported { long: "sibling", short: None, help: "there is one cluster" },
];

/// Cancel or signal jobs
#[derive(Debug, clap::Args)]
struct Options {
    /// Like 42, 42_7 or 42_[1-5]
    #[arg(value_name = "JOB")]
    ids: Vec<String>,
    /// Send this signal to the jobs' steps, and do not cancel them
    #[arg(short, long)]
    signal: Option<String>,
    /// Signal only the script
    #[arg(short, long, env = "SCANCEL_BATCH", value_parser = BoolishValueParser::new())]
    batch: bool,
    /// Signal the script and every other process
    #[arg(short, long, env = "SCANCEL_FULL", value_parser = BoolishValueParser::new())]
    full: bool,
    /// Only this user's jobs
    #[arg(short, long, env = "SCANCEL_USER", hide_env_values = true)]
    user: Option<String>,
    /// Only your own jobs
    #[arg(long, overrides_with = "user")]
    me: bool,
    /// Only jobs of this name
    #[arg(short, long, alias = "jobname", env = "SCANCEL_NAME", hide_env_values = true)]
    name: Option<String>,
    /// Only jobs in this partition
    #[arg(short, long, env = "SCANCEL_PARTITION", hide_env_values = true)]
    partition: Option<String>,
    /// Only jobs of this account
    #[arg(short = 'A', long, env = "SCANCEL_ACCOUNT", hide_env_values = true)]
    account: Option<String>,
    /// Only jobs that are PENDING or RUNNING
    #[arg(short = 't', long, env = "SCANCEL_STATE", hide_env_values = true)]
    state: Option<String>,
    /// Only jobs that run on any of these nodes
    #[arg(short = 'w', long, value_name = "LIST")]
    nodelist: Option<String>,
    /// Only jobs with this wckey
    #[arg(long, env = "SCANCEL_WCKEY", hide_env_values = true)]
    wckey: Option<String>,
    /// `all` or this cluster's name
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// Say nothing of jobs that are unknown or have ended
    #[arg(short = 'Q', long, overrides_with = "verbose")]
    quiet: bool,
    /// Name each job
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Every request goes through the server, and there are no burst buffers to skip.
    #[arg(short = 'H', long = "hurry", alias = "ctld", hide = true)]
    _without_effect: bool,
}

impl Options {
    fn has_filter(&self) -> bool {
        let Self { user, name, partition, account, state, nodelist, wckey, .. } = self;
        self.me
            || [user, name, partition, account, state, nodelist, wckey]
                .iter()
                .any(|it| it.is_some())
    }

    /// `None` if the jobs are to be cancelled, as Slurm does for SIGKILL unless it is for the script alone.
    fn signal(&self) -> Result<Option<(SignalName, Recipients)>> {
        let read = |text: &String| text.parse().map_err(|_| miette!("Unknown job signal: {text}"));
        let signal = self.signal.as_ref().map_or(Ok(SignalName(Signal::SIGKILL)), read)?;
        Ok(match self {
            Self { batch: true, full: false, .. } => Some((signal, Recipients::Main)),
            _ if signal.0 == Signal::SIGKILL => None,
            Self { full: true, .. } => Some((signal, Recipients::All)),
            _ => Some((signal, Recipients::Steps)),
        })
    }

    fn choice(&self, client: &Client, ids: &[JobId]) -> Result<Choice> {
        let users = if self.me {
            Some(vec![client.caller()?.user])
        } else {
            user_names(self.user.as_deref())
        };
        let nodes = self.nodelist.as_deref().map(hostlist::expand).transpose();
        Ok(Choice {
            ids: (!ids.is_empty()).then(|| ids.to_vec()),
            // Whoever names a job or a user is told if that is refused.
            only_managed: ids.is_empty() && users.is_none(),
            users,
            names: self.name.clone().map(|name| vec![name]),
            partitions: words(self.partition.as_deref()),
            accounts: words(self.account.as_deref()),
            nodes: nodes.map_err(|text| miette!("{text}"))?,
            only_live: true,
            ..Choice::default()
        })
    }
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let options: Options = parse_refusing("scancel", words, UNSUPPORTED)?;
    check_clusters(options.clusters.as_deref())?;
    let (ids, signal) = (read_ids(&options.ids)?, options.signal()?);
    let state = options.state.as_deref().map(read_state).transpose()?;
    ensure!(!ids.is_empty() || options.has_filter(), "No job identification provided");

    let client = connect()?;
    let choice = options.choice(&client, &ids)?;
    let jobs = choice.fetch(&client, &[])?;
    let mut failures = Vec::new();
    // Slurm takes a plain cancellation of a job that has gone for a success.
    let is_strict = options.has_filter() || options.signal.is_some() || options.batch;
    let gone = if is_strict || options.verbose > 0 { gone(&client, &ids)? } else { Vec::new() };
    if !options.quiet {
        gone.iter().for_each(|&id| complain(id, UNKNOWN_JOB));
    }

    let is_wanted = |row: &Row<'_>| {
        state.is_none_or(|state| row.state() == state)
            && choice.is_on_the_nodes(row)
            && options.wckey.as_ref().is_none_or(|key| row.job.summary.wckey.as_ref() == Some(key))
    };
    let mut to_cancel = Vec::new();
    for target in jobs.iter().filter_map(|job| Target::new(job, is_wanted)) {
        let id = target.job.app.id;
        match signal {
            Some((signal, to)) if signal.0 != Signal::SIGKILL || target.runs() => {
                if options.verbose > 0 {
                    say("scancel", format_args!("Signal {} to job {id}", signal.0 as i32));
                }
                failures.extend(target.signal(&client, signal, to)?.map(|reason| (id, reason)));
            }
            _ => {
                if options.verbose > 0 {
                    say("scancel", format_args!("Terminating job {id}"));
                }
                if target.is_whole {
                    to_cancel.push(id);
                } else {
                    failures.extend(target.cancel_elements(&client)?);
                }
            }
        }
    }
    failures.extend(change(&client, &to_cancel, &AppAction::Cancel)?);
    failures.iter().for_each(|(id, reason)| complain(*id, reason));
    let has_failed = !failures.is_empty() || is_strict && !gone.is_empty();
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn complain(id: u64, reason: &str) {
    say("scancel", format_args!("error: Kill job error on job id {id}: {reason}"));
}

fn read_ids(words: &[String]) -> Result<Vec<JobId>> {
    // An empty shell variable must not leave the filters to choose by themselves.
    ensure!(
        words.iter().all(|word| hostlist::items(word).next().is_some()),
        "Invalid job id: it is empty"
    );
    let read = |text: &str| {
        if text.split_once('.').is_some_and(|(job, _)| job.parse::<JobId>().is_ok()) {
            let help = "signal all of the job's steps with --signal, or the step's srun with kill";
            return Err(refusal(format_args!("the step id {}", quoted(text)), help));
        }
        text.parse().map_err(|_| miette!("Invalid job id {text}"))
    };
    words.iter().flat_map(|word| hostlist::items(word)).map(read).collect()
}

fn read_state(text: &str) -> Result<State> {
    match text.parse() {
        Ok(state @ (State::Pending | State::Running | State::Unused)) => Ok(state),
        _ => bail!(
            help = "Valid job states are PENDING, RUNNING, and SUSPENDED",
            "Invalid job state specified: {text}"
        ),
    }
}

/// The jobs among `ids` that are unknown, or of which all that is named has ended.
fn gone(client: &Client, ids: &[JobId]) -> Result<Vec<u64>> {
    let choice = Choice { ids: Some(ids.to_vec()), only_live: true, ..Choice::default() };
    let jobs = choice.fetch(client, &[])?;
    let live: HashMap<_, _> =
        jobs.iter().map(|job| (job.app.id, Target::new(job, |_| true).is_some())).collect();
    Ok(ids.iter().map(|id| id.app).filter(|app| live.get(app) != Some(&true)).collect())
}

/// A job, or some of an array's elements, that have not ended.
struct Target<'a> {
    job: &'a Job,
    rows: Vec<Row<'a>>,
    /// Whether no other element of the job is left to run.
    is_whole: bool,
}

impl<'a> Target<'a> {
    fn new(job: &'a Job, is_wanted: impl Fn(&Row<'_>) -> bool) -> Option<Self> {
        let live = job.rows(Fold::Unstarted).into_iter().filter(|row| !row.state().has_ended());
        let (rows, others): (Vec<_>, Vec<_>) = live.partition(is_wanted);
        let is_whole = job.is_whole() && others.is_empty();
        (!rows.is_empty()).then_some(Self { job, rows, is_whole })
    }

    fn runs(&self) -> bool {
        self.rows.iter().any(|row| row.state() == State::Running)
    }

    fn tasks(&self, state: State) -> impl Iterator<Item = TaskNumber> {
        let rows = self.rows.iter().filter(move |row| row.state() == state);
        rows.flat_map(|row| row.elements().iter().copied().map(TaskNumber))
    }

    /// Those that wait go first, or they would start in place of the others.
    fn cancel_elements(&self, client: &Client) -> Result<Vec<(u64, String)>> {
        let tasks: Vec<_> = self.tasks(State::Pending).chain(self.tasks(State::Running)).collect();
        for batch in tasks.chunks(CHANGED_APPS_MAX) {
            let refused =
                change(client, &[self.job.app.id], &AppAction::CancelTasks(batch.into()))?;
            if !refused.is_empty() {
                return Ok(refused);
            }
        }
        Ok(Vec::new())
    }

    /// Returns why it failed, if it did.
    fn signal(
        &self,
        client: &Client,
        signal: SignalName,
        to: Recipients,
    ) -> Result<Option<String>> {
        if !self.runs() {
            return Ok(Some("Job can not be altered now, try again later".into()));
        }
        // An app that sbatch or srun did not submit has no steps.
        let to = if to == Recipients::Steps && !self.job.has_script() {
            Recipients::Handlers
        } else {
            to
        };
        let tasks = if !self.is_whole {
            self.tasks(State::Running).map(Some).collect()
        } else if to == Recipients::Main && self.job.app.gang {
            vec![Some(TaskNumber(0))]
        } else {
            vec![None]
        };
        for task in tasks {
            let request = SignalRequest { signal: signal.to_string(), task, to, key: None };
            match client.signal(&format!("@{}", self.job.app.id), &request) {
                Ok(answer) if answer.sent + answer.pending > 0 => {}
                Ok(_) => return Ok(Some("the signal reached no node".into())),
                refused => return refusal_of(refused),
            }
        }
        Ok(None)
    }
}
