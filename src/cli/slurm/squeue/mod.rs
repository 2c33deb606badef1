//! `squeue`: the jobs that wait or run.

mod fields;

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, miette};

use self::fields::{Cell, Field};
use super::command_line::{Unsupported, parse_refusing};
use super::display::{Scale, local, now};
use super::format::{Format, Width};
use super::ids::JobId;
use super::job::{CLUSTER_NAME, MIN_JOB_AGE, QOS};
use super::listing::{Choice, Fold, Job, Needs, Row, State, check_clusters, user_names, words};
use super::{connect, hostlist};
use crate::cli::console::print;
use crate::client::Client;
use crate::spec::wording::quoted;

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

/// A forecast costs a call for each job, so only so many get one.
const FORECASTS_MAX: usize = 100;

const UNSUPPORTED: [Unsupported; 6] = [
    Unsupported { long: "steps", short: Some('s'), help: "the server does not know of steps" },
    Unsupported { long: "iterate", short: Some('i'), help: "use `watch squeue`" },
    Unsupported { long: "licenses", short: Some('L'), help: "there are no licenses" },
    Unsupported { long: "reservation", short: Some('R'), help: "there are no reservations" },
    Unsupported { long: "json", short: None, help: "use `allotter apps -o json`" },
    Unsupported { long: "yaml", short: None, help: "use `allotter apps -o json`" },
];

/// Lists the jobs that wait or run
#[derive(Debug, clap::Args)]
struct Args {
    /// Only these jobs or elements
    #[arg(long, short, value_name = "IDS", num_args = 0..=1, default_missing_value = "")]
    jobs: Option<String>,
    #[arg(hide = true)]
    listed_jobs: Option<String>,
    #[arg(long, short, alias = "users", env = "SQUEUE_USERS", value_name = "USERS")]
    user: Option<String>,
    /// Only your own
    #[arg(long)]
    me: bool,
    #[arg(long, short, env = "SQUEUE_NAMES", value_name = "NAMES", allow_hyphen_values = true)]
    name: Option<String>,
    /// Or `all`. Jobs that have ended are listed for five minutes [default: PD,R,CG]
    #[arg(long, short = 't', env = "SQUEUE_STATES")]
    states: Option<String>,
    #[arg(long, short, alias = "partitions", env = "SQUEUE_PARTITION", value_name = "PARTITIONS")]
    partition: Option<String>,
    #[arg(long, short = 'A', alias = "accounts", env = "SQUEUE_ACCOUNT", value_name = "ACCOUNTS")]
    account: Option<String>,
    /// Every job has `normal`
    #[arg(long, short, env = "SQUEUE_QOS")]
    qos: Option<String>,
    #[arg(long, short = 'w', alias = "nodes", value_name = "NODES")]
    nodelist: Option<String>,
    #[arg(long, short = 'M', alias = "cluster", env = "SLURM_CLUSTERS")]
    clusters: Option<String>,
    /// Like "%.18i %j %T"
    #[arg(long, short = 'o', allow_hyphen_values = true, overrides_with = "long_format")]
    format: Option<String>,
    /// Like jobid:.18,name,state
    #[arg(long = "Format", short = 'O', value_name = "FIELDS")]
    long_format: Option<String>,
    #[arg(long, short)]
    long: bool,
    /// The jobs that wait, with when they should start
    #[arg(long)]
    start: bool,
    /// Letters of --format, each with - before it to reverse it [default: P,t,-p]
    #[arg(long, short = 'S', env = "SQUEUE_SORT", allow_hyphen_values = true)]
    sort: Option<String>,
    /// A line for each element of an array
    #[arg(long, short = 'r')]
    array: bool,
    #[arg(long, short = 'h')]
    noheader: bool,
    /// Memory in mebibytes
    #[arg(long)]
    noconvert: bool,
    /// Only ids and states, unless a format is given
    #[arg(long)]
    only_job_state: bool,
    /// No effect: no partition is hidden, and there is one cluster
    #[arg(long, short, aliases = ["hide", "local", "federation", "sibling", "array-unique"])]
    all: bool,
    #[arg(long, short, hide = true)]
    verbose: bool,
}

impl Args {
    fn format(&self) -> Result<Format<&'static Field>> {
        let short = |text: &str| Format::short(text, Field::lettered);
        let long = |text: &str| Format::long(text, Field::named);
        let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let mut format = match (&self.format, &self.long_format) {
            (Some(text), _) if text == "%all" => short(&Field::every_letter()),
            (Some(text), _) => short(text),
            (_, Some(text)) => long(text),
            _ if self.start => short(START_FORMAT),
            _ if self.long => short(LONG_FORMAT),
            _ if self.only_job_state => short("%.18i %.2t"),
            _ => match (variable("SQUEUE_FORMAT"), variable("SQUEUE_FORMAT2")) {
                (Some(text), _) => short(&text),
                (_, Some(text)) => long(&text),
                _ => short(DEFAULT_FORMAT),
            },
        }?;
        for column in format.columns.iter_mut().filter(|column| column.field.is_never_cut()) {
            if let Width::Exactly(width) = column.width {
                column.width = Width::AtLeast(width);
            }
        }
        Ok(format)
    }

    /// `None` stands for all.
    fn states(&self) -> Result<Option<Vec<State>>> {
        match words(self.states.as_deref()) {
            Some(names) if names.iter().any(|name| name.eq_ignore_ascii_case("all")) => Ok(None),
            Some(names) => names.iter().map(|name| name.parse()).collect::<Result<_>>().map(Some),
            None if self.start => Ok(Some(vec![State::Pending])),
            None => Ok(Some(vec![State::Pending, State::Running, State::Completing])),
        }
    }

    fn order(&self) -> Result<Vec<SortKey>> {
        let default = if self.start { "S,i" } else { "P,t,-p" };
        let (mut keys, mut is_reversed) = (Vec::new(), false);
        for letter in self.sort.as_deref().unwrap_or(default).chars() {
            if !",+-".contains(letter) {
                let unknown =
                    || miette!("Invalid sort specification: {}", quoted(&letter.to_string()));
                keys.push(SortKey {
                    field: Field::lettered(letter).ok_or_else(unknown)?,
                    is_reversed,
                });
            }
            is_reversed = letter == '-';
        }
        Ok(keys)
    }

    fn choice(&self, client: &Client, shows_ended: bool) -> Result<Choice> {
        let ids = match [&self.jobs, &self.listed_jobs].map(|it| it.as_deref().unwrap_or_default())
        {
            ["", ids] | [ids, ""] => Some(ids).filter(|ids| !ids.is_empty()),
            [_, extra] => {
                let help = "put commas between the ids";
                return Err(miette!(help = help, "Unrecognized option: {}", quoted(extra)));
            }
        };
        let users = match self.me {
            true => Some(vec![client.caller()?.user]),
            false => user_names(self.user.as_deref()),
        };
        let age = if shows_ended { MIN_JOB_AGE.as_secs().cast_signed() } else { 0 };
        Ok(Choice {
            ids: ids.map(JobId::list).transpose().map_err(|error| miette!("{error}"))?,
            users,
            names: words(self.name.as_deref()),
            partitions: words(self.partition.as_deref()),
            takes_typed_partition: true,
            accounts: words(self.account.as_deref()),
            nodes: self
                .nodelist
                .as_deref()
                .map(hostlist::expand)
                .transpose()
                .map_err(|error| miette!("{error}"))?,
            only_live: !shows_ended,
            only_managed: false,
            since: Some(now() - age),
            until: None,
        })
    }
}

struct SortKey {
    field: &'static Field,
    is_reversed: bool,
}

pub fn run(words_given: Vec<OsString>) -> Result<ExitCode> {
    let args: Args = parse_refusing("squeue", words_given, &UNSUPPORTED)?;
    check_clusters(args.clusters.as_deref())?;
    let (format, states, order) = (args.format()?, args.states()?, args.order()?);
    let client = connect()?;
    let shows_ended = states.as_ref().is_none_or(|all| all.iter().any(|state| state.has_ended()));
    let choice = args.choice(&client, shows_ended)?;
    let fields = format.columns.iter().map(|it| it.field).chain(order.iter().map(|it| it.field));
    let mut jobs = choice.fetch(&client, &fields.map(|field| field.needs).collect::<Vec<_>>())?;
    if let Some([id]) = choice.ids.as_deref()
        && jobs.is_empty()
        && recent(&client, Some(id.clone()), &[])?.is_empty()
    {
        return Ok(unknown_job());
    }
    if args.start || format.columns.iter().any(|column| column.field.shows_forecast()) {
        forecast(&client, &mut jobs)?;
    }

    let fold = match () {
        () if args.array || std::env::var_os("SQUEUE_ARRAY").is_some() => Fold::Nothing,
        // Snakemake and Nextflow look up each element that has ended by its own id.
        () if shows_ended => Fold::Pending,
        () => Fold::Unstarted,
    };
    let has_qos = words(args.qos.as_deref()).is_none_or(|all| all.iter().any(|qos| qos == QOS));
    // Slurm has the newest first among equals.
    let mut rows: Vec<_> = jobs.iter().rev().flat_map(|job| job.rows(fold)).collect();
    rows.retain(|row| {
        has_qos
            && states.as_ref().is_none_or(|states| states.contains(&row.queue_state()))
            && choice.is_on_the_nodes(row)
    });
    sort(&mut rows, &order);

    if args.long && !args.noheader {
        print(local(now()).strftime("%a %b %d %H:%M:%S %Y"))?;
    }
    if args.clusters.is_some() && !args.noheader {
        print(format_args!("CLUSTER: {CLUSTER_NAME}"))?;
    }
    let scale = if args.noconvert { Scale::Unconverted } else { Scale::Exact };
    let title = (!args.noheader).then_some(|field: &&Field| field.title.to_string());
    format.print(title, &rows, |field, row| (field.cell)(row).text(scale))?;
    Ok(ExitCode::SUCCESS)
}

/// The jobs that have not ended, or did so within [`MIN_JOB_AGE`].
pub(super) fn recent(client: &Client, id: Option<JobId>, needs: &[Needs]) -> Result<Vec<Job>> {
    let since = Some(now() - MIN_JOB_AGE.as_secs().cast_signed());
    Choice { ids: id.map(|id| vec![id]), since, ..Choice::default() }.fetch(client, needs)
}

/// Programs look for this line as it is, so it lacks the command's name.
pub(super) fn unknown_job() -> ExitCode {
    super::say("slurm_load_jobs error", "Invalid job id specified");
    ExitCode::FAILURE
}

fn forecast(client: &Client, jobs: &mut [Job]) -> Result<()> {
    let waiting = jobs.iter_mut().filter(|job| job.has_waiting_tasks() && !job.app.suspended);
    for job in waiting.take(FORECASTS_MAX) {
        let why = client.why(&format!("@{}", job.app.id))?.why;
        job.expected_start = why.and_then(|why| why.expected_start).map(|at| at as i64);
    }
    Ok(())
}

/// What sorting by priority goes by. The job that should start next has the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Held,
    InLine { priority: i64, may_begin: bool, age: Reverse<u64> },
}

impl Precedence {
    fn of(row: &Row<'_>, now: i64) -> Self {
        let app = &row.job.app;
        if app.suspended && row.state() == State::Pending {
            return Self::Held;
        }
        let may_begin = app.start_after.is_none_or(|at| at as i64 <= now);
        Self::InLine { priority: row.priority(), may_begin, age: Reverse(app.id) }
    }
}

fn sort(rows: &mut [Row<'_>], order: &[SortKey]) {
    let now = now();
    for SortKey { field, is_reversed } in order.iter().rev() {
        let key = |row: &Row<'_>| -> (Option<Precedence>, Cell) {
            (field.is_priority().then(|| Precedence::of(row, now)), (field.cell)(row))
        };
        if *is_reversed {
            rows.sort_by_cached_key(|row| Reverse(key(row)));
        } else {
            rows.sort_by_cached_key(key);
        }
    }
}
