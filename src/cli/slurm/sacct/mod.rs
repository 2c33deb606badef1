//! `sacct`: the jobs that the server remembers, ended or not.

mod fields;
mod window;

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, miette};

use self::fields::{FIELDS, Field, Line};
use self::window::{Given, Window};
use super::command_line::{Unsupported, parse_refusing};
use super::display::{Scale, Unit};
use super::ids::JobId;
use super::job::QOS;
use super::listing::{Choice, Fold, Job, Row, State, check_clusters, user_names, words};
use super::table::{Heading, Style, Table};
use super::{connect, hostlist};
use crate::cli::console::{print, print_with};
use crate::client::Client;

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,\
    AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,\
    MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,\
    ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,\
    AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,\
    TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,\
    TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,\
    TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

const fn refused(long: &'static str, short: Option<char>, help: &'static str) -> Unsupported {
    Unsupported { long, short, help }
}

const FILTER_THE_OUTPUT: &str = "add the field to --format, and filter the output";
const UNSUPPORTED: [Unsupported; 15] = [
    refused("duplicates", Some('D'), "only a job's last run is listed; the history has the others"),
    refused("truncate", Some('T'), "`allotter usage` adds up the use within a span of time"),
    refused("batch-script", Some('B'), "only the job itself can read its script"),
    refused("env-vars", None, "only the job itself can read its environment"),
    refused("completion", Some('c'), "leave it out"),
    refused("file", Some('f'), "the jobs come from the server"),
    refused("associations", Some('x'), "use --accounts and --user"),
    refused("gid", Some('g'), FILTER_THE_OUTPUT),
    refused("group", None, FILTER_THE_OUTPUT),
    refused("nnodes", Some('i'), FILTER_THE_OUTPUT),
    refused("ncpus", Some('I'), FILTER_THE_OUTPUT),
    refused("timelimit-min", Some('k'), FILTER_THE_OUTPUT),
    refused("timelimit-max", Some('K'), FILTER_THE_OUTPUT),
    refused("json", None, "use --parsable2, or `allotter apps -o json`"),
    refused("yaml", None, "use --parsable2, or `allotter apps -o json`"),
];

/// Lists the jobs that the server remembers. Lists that are given several times add up
#[derive(Debug, clap::Args)]
struct Args {
    /// Only these jobs, elements or steps
    #[arg(long, short, value_name = "IDS")]
    jobs: Vec<String>,
    /// [default: you, or everybody for an admin or with --jobs]
    #[arg(long, short, alias = "uid", value_name = "USERS")]
    user: Vec<String>,
    #[arg(long, short)]
    allusers: bool,
    #[arg(long, value_name = "NAMES", allow_hyphen_values = true)]
    name: Vec<String>,
    #[arg(long, short = 'r', value_name = "PARTITIONS")]
    partition: Vec<String>,
    #[arg(long, short = 'A')]
    accounts: Vec<String>,
    /// Every job has `normal`
    #[arg(long, short)]
    qos: Vec<String>,
    #[arg(long, short = 'W')]
    wckeys: Vec<String>,
    #[arg(long, short = 'N', value_name = "NODES")]
    nodelist: Option<String>,
    #[arg(long, short = 'M')]
    clusters: Option<String>,
    /// Only jobs that had one of these states between the two times
    #[arg(long, short, value_name = "STATES")]
    state: Vec<String>,
    /// [default: midnight; with --state, now; with --jobs, none]
    #[arg(long, short = 'S', value_name = "TIME")]
    starttime: Option<String>,
    /// [default: now; with --state, the start time]
    #[arg(long, short = 'E', value_name = "TIME")]
    endtime: Option<String>,
    /// No lines for steps
    #[arg(long, short = 'X')]
    allocations: bool,
    /// Like jobid,state%20
    #[arg(long, short = 'o', alias = "fields", value_name = "FIELDS")]
    format: Vec<String>,
    #[arg(long, short)]
    brief: bool,
    #[arg(long, short)]
    long: bool,
    /// List the fields
    #[arg(long, short = 'e')]
    helpformat: bool,
    #[arg(long, short)]
    noheader: bool,
    /// A delimiter after each field
    #[arg(long, short, overrides_with = "parsable2")]
    parsable: bool,
    /// A delimiter between fields
    #[arg(long, short = 'P')]
    parsable2: bool,
    #[arg(long, default_value = "|", allow_hyphen_values = true)]
    delimiter: String,
    /// The unit of memory
    #[arg(long, ignore_case = true)]
    units: Option<Unit>,
    /// Memory in the unit in which it is counted
    #[arg(long)]
    noconvert: bool,
    /// No effect: there is one cluster
    #[arg(long, short = 'L', aliases = ["local", "federation"])]
    allclusters: bool,
    #[arg(long, short, hide = true)]
    verbose: bool,
    #[arg(short, hide = true, action = clap::ArgAction::Help)]
    h: Option<bool>,
}

/// An entry of `--jobs`: `42`, or `42.batch` for that step alone.
#[derive(Debug)]
struct Named {
    id: JobId,
    step: Option<String>,
}

fn joined(lists: &[String]) -> Option<String> {
    (!lists.is_empty()).then(|| lists.join(","))
}

fn listed(lists: &[String]) -> Option<Vec<String>> {
    words(joined(lists).as_deref())
}

impl Args {
    fn table(&self) -> Result<Table<&'static Field>> {
        let sets = [(self.brief, BRIEF_FORMAT), (self.long, LONG_FORMAT)];
        let mut lists: Vec<String> =
            sets.iter().filter(|set| set.0).map(|set| set.1.into()).collect();
        lists.extend(self.format.iter().cloned());
        let format = joined(&lists).or_else(|| std::env::var("SACCT_FORMAT").ok());
        let style = match self.parsable || self.parsable2 {
            true => {
                Style::Parsable { delimiter: self.delimiter.clone(), ends_lines: self.parsable }
            }
            false => Style::Padded,
        };
        Table::new(format.as_deref().unwrap_or(DEFAULT_FORMAT), style, |name| {
            let field = Field::named(name).ok_or_else(|| {
                miette!(help = "--helpformat lists the fields", "Invalid field requested: {name:?}")
            })?;
            Ok((
                Heading { title: field.name, width: field.width, marks_a_cut: field.marks_a_cut() },
                field,
            ))
        })
    }

    fn named(&self) -> Result<Vec<Named>> {
        let read = |text: &str| {
            let (id, step) =
                text.split_once('.').map_or((text, None), |(a, b)| (a, Some(b.into())));
            Ok(Named { id: id.parse().map_err(|error| miette!("{error}"))?, step })
        };
        self.jobs.iter().flat_map(|list| hostlist::items(list)).map(read).collect()
    }

    fn choice(&self, client: &Client, window: Window) -> Result<Choice> {
        let users = match user_names(joined(&self.user).as_deref()) {
            _ if self.allusers => None,
            None if self.jobs.is_empty() => {
                let caller = client.caller()?;
                (caller.role != "admin").then(|| vec![caller.user])
            }
            users => users,
        };
        Ok(Choice {
            ids: None,
            users,
            names: listed(&self.name),
            partitions: listed(&self.partition),
            takes_typed_partition: false,
            accounts: listed(&self.accounts),
            nodes: self
                .nodelist
                .as_deref()
                .map(hostlist::expand)
                .transpose()
                .map_err(|error| miette!("{error}"))?,
            only_live: false,
            only_managed: false,
            since: window.start,
            until: window.end,
        })
    }

    fn scale(&self) -> Scale {
        self.units.map_or(if self.noconvert { Scale::Unconverted } else { Scale::Exact }, Scale::In)
    }
}

pub fn run(words_given: Vec<OsString>) -> Result<ExitCode> {
    let args: Args = parse_refusing("sacct", words_given, &UNSUPPORTED)?;
    if args.helpformat {
        let line =
            |four: &[fields::Field]| four.iter().map(|it| format!("{:20}", it.name)).collect();
        return print(FIELDS.chunks(4).map(line).collect::<Vec<String>>().join("\n"));
    }
    check_clusters(args.clusters.as_deref())?;
    let (table, named) = (args.table()?, args.named()?);
    let states = listed(&args.state).into_iter().flatten().map(|name| name.parse());
    let states = states.collect::<Result<Vec<State>>>()?;
    let window = Window::new(Given {
        start: args.starttime.as_deref(),
        end: args.endtime.as_deref(),
        has_jobs: !args.jobs.is_empty(),
        has_states: !states.is_empty(),
    })?;
    let client = connect()?;
    let ids = (!args.jobs.is_empty()).then(|| named.iter().map(|it| it.id.clone()).collect());
    let choice = Choice { ids, ..args.choice(&client, window)? };
    let jobs = choice.fetch(&client, &table.fields().map(|it| it.needs).collect::<Vec<_>>())?;

    // Snakemake asks for `JobIDRaw` by name, and looks for `ID_INDEX` there or else for the array's id.
    // Given the latter, it would take one element's state for that of all.
    let has = |name| table.fields().any(|field| field.name == name);
    let has_index_in_raw_id = !args.name.is_empty() && has("JobIDRaw") && !has("JobID");
    let (qos, wckeys) = (listed(&args.qos), listed(&args.wckeys));
    let is_wanted = |row: &Row<'_>| {
        let wckey = row.job.summary.wckey.as_ref();
        choice.is_on_the_nodes(row)
            && (states.is_empty() || states.iter().any(|&state| window.has_in_state(row, state)))
            && qos.as_ref().is_none_or(|all| all.iter().any(|qos| qos == QOS))
            && wckeys.as_ref().is_none_or(|all| wckey.is_some_and(|own| all.contains(own)))
    };
    let fold = if has_index_in_raw_id { Fold::Nothing } else { Fold::Unstarted };
    let mut steps = HashMap::<_, Vec<_>>::new();
    for Named { id, step } in &named {
        steps.entry(id.app).or_default().push(step.as_deref());
    }
    print_with(|out| {
        if !args.noheader {
            table.write_header(out)?;
        }
        for job in &jobs {
            let Shown { own_line, step_line } =
                Shown::of(job, steps.get(&job.app.id).map_or(&[None], Vec::as_slice));
            for row in job.rows(fold).iter().filter(|row| is_wanted(row)) {
                let line = Line { row, is_step: false, scale: args.scale(), has_index_in_raw_id };
                if own_line {
                    table.write_line(out, |field| field.value(line))?;
                }
                if step_line && !args.allocations && row.run().is_some() {
                    table.write_line(out, |field| field.value(Line { is_step: true, ..line }))?;
                }
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Which of a job's lines `--jobs` asks for.
struct Shown {
    own_line: bool,
    step_line: bool,
}

impl Shown {
    /// `steps` has `None` for an entry that names the whole job.
    fn of(job: &Job, steps: &[Option<&str>]) -> Self {
        let own_line = steps.contains(&None);
        Self { own_line, step_line: own_line || steps.contains(&Some(job.step())) }
    }
}
