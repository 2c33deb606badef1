//! The Standard Workload Format of the Parallel Workloads Archive: a line of numbers for each job.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppRequest, Calendar, Identity, NodeRequest, ResourceId, TaskGroup, Time,
};
use miette::miette;

use super::number::EXACT_MAX;
use super::{Gangs, Queues, Remarks, Replay, Workload, cpus, merging, plain_node};
use crate::simulate::plan::{Arrival, Ask, Script, Timing, nobody};
use crate::spec::file::{decode_lossy, name_of, with_line_feeds};
use crate::spec::wording::{counted, quoted};
use crate::spec::{FieldError, GANG_TASKS_MAX, SPAN_MAX, Settings, Within, YEARS_MAX};

const FIELDS: usize = 18;
/// The status of a line that repeats a part of a job that was swapped out.
const PARTIAL_RUN: std::ops::RangeInclusive<u64> = 2..=4;

/// A field's number, from 1, and its name.
type Field = (usize, &'static str);

const JOB: Field = (1, "job number");
const SUBMIT_TIME: Field = (2, "submit time");
const RUN_TIME: Field = (4, "run time");
const PROCESSORS_USED: Field = (5, "processors used");
const PROCESSORS_ASKED: Field = (8, "processors asked");
const TIME_ASKED: Field = (9, "time asked");
const STATUS: Field = (11, "status");
const USER: Field = (12, "user");
const GROUP: Field = (13, "group");
const QUEUE: Field = (15, "queue");

/// A log starts with a comment or a job's number, and a CSV file with the name of a column.
pub fn recognises(text: &str) -> bool {
    matches!(text.trim_start().chars().next(), Some(';' | '0'..='9'))
}

pub fn read(
    path: &Path,
    bytes: Vec<u8>,
    nodes: Option<Vec<NodeRequest>>,
    settings: &mut Settings,
    replay: Replay,
    gangs: Gangs,
) -> miette::Result<Workload> {
    // Only comments have more than ASCII, in whichever encoding their site used.
    let (name, text) = (name_of(path), &with_line_feeds(&decode_lossy(&bytes)));
    let nodes = nodes.or_else(|| Some(vec![machine(text)?]));
    // Under `Replay::Fill` the reason for each drop is reported, and few tasks are ever placed.
    let mergeable = (nodes.as_deref())
        .filter(|_| replay == Replay::Timed)
        .and_then(|nodes| merging::cpu_max(&settings.scheduler, nodes));
    if mergeable.is_some() {
        // A round is cut short by a count of tasks, which would tell merged gangs from whole ones.
        settings.scheduler.tuning.round_size = usize::MAX;
    }
    let merged_cpu_max = mergeable.filter(|_| gangs == Gangs::Merged);
    let (queues, (jobs, lines, remarks)) = (Queues::new(settings), Default::default());
    let mut log = Log { queues, replay, merged_cpu_max, jobs, lines, remarks };
    for (number, line) in (1..).zip(text.lines()) {
        let fields = line.split(';').next().unwrap_or_default();
        if !fields.trim().is_empty() {
            let read = Record::new(fields).and_then(|record| log.add(&record, number));
            read.map_err(|error| error.at(format_args!("{name}:{number}")))?;
        }
    }
    if log.jobs.is_empty() {
        return Err(log.remarks.nothing_to_replay(&name));
    }
    let nodes = nodes.ok_or_else(|| {
        let help = "add a line like `; MaxProcs: 128`, or give the nodes with --nodes";
        miette!(help = help, "{name} does not say how many processors its machine has")
    })?;
    Ok(Workload {
        nodes,
        jobs: log.jobs,
        notices: log.remarks.into_notices(),
        calendar: Calendar::SIMULATED,
    })
}

/// The log's machine as one node, since a log says nothing of where jobs may run.
fn machine(text: &str) -> Option<NodeRequest> {
    let header = |key: &str| {
        text.lines().find_map(|line| {
            let (name, value) = line.trim_start().strip_prefix(';')?.split_once(':')?;
            name.trim().eq_ignore_ascii_case(key).then_some(value)
        })
    };
    // A header may go on with the sizes of the machine's partitions.
    let size = header("MaxProcs").or_else(|| header("MaxNodes"))?.split_whitespace().next()?;
    let processors = size.parse::<u32>().ok().filter(|&processors| processors > 0)?;
    Some(plain_node("machine", cpus(processors)))
}

struct Log {
    queues: Queues,
    replay: Replay,
    /// Jobs of up to so much cpu are merged into one task.
    merged_cpu_max: Option<i64>,
    jobs: Vec<(Time, Arrival)>,
    /// The line of each job.
    lines: HashMap<u64, usize>,
    remarks: Remarks,
}

impl Log {
    fn add(&mut self, record: &Record, line: usize) -> Result<(), FieldError> {
        if record.count(STATUS)?.is_some_and(|status| PARTIAL_RUN.contains(&status)) {
            self.remarks.note("left out, as parts of jobs that have a line of their own");
            return Ok(());
        }
        let job = record.count(JOB)?.ok_or_else(|| FieldError::new("the job has no number"))?;
        if let Some(first) = self.lines.insert(job, line) {
            return Err(FieldError::new(format!("job {job} is also on line {first}"))
                .with_help("give each job its own number"));
        }
        let Some(processors) = record.processors()? else {
            self.remarks.note("left out, with no number of processors");
            return Ok(());
        };
        let (at, duration, time_limit) = match self.replay {
            Replay::Fill => (Duration::ZERO, None, None),
            Replay::Timed => {
                let (Some(at), Some(run)) = (record.time(SUBMIT_TIME)?, record.time(RUN_TIME)?)
                else {
                    self.remarks.note("left out, with no submit time or no run time");
                    return Ok(());
                };
                let limit = record.time(TIME_ASKED)?.filter(|limit| !limit.is_zero());
                self.remarks.note_time_limit(run, limit);
                (at, Some(run), limit)
            }
        };
        let name: Arc<str> = job.to_string().into();
        let tasks = vec![TaskGroup::new(processors, cpus(1))];
        let request = AppRequest {
            queue: record.count(QUEUE)?.and_then(|queue| self.queues.called(&queue.to_string())),
            gang: true,
            time_limit,
            ..AppRequest::new(name.clone(), Arc::new(record.owner()?), tasks)
        };
        let (timing, total) = (Timing { duration, ..Timing::default() }, cpus(processors));
        let script = if self.merged_cpu_max.is_some_and(|max| total[ResourceId::CPU] <= max) {
            Script::merged(request, timing, TaskGroup::new(1, total))
        } else {
            Script::new(Ask::Exact(request), vec![timing])
        };
        self.jobs.push((Time::ZERO + at, Arrival { name, script }));
        Ok(())
    }
}

struct Record([f64; FIELDS]);

impl Record {
    fn new(line: &str) -> Result<Self, FieldError> {
        let found = line.split_whitespace().count();
        if found != FIELDS {
            return Err(FieldError::new(format!(
                "the line has {}",
                counted(found as u64, "field")
            ))
            .with_help(format!(
                "a job has {FIELDS} numbers, split by spaces, with -1 for what is not known; \
                     a comment starts with `;`"
            )));
        }
        let mut numbers = [0.0; FIELDS];
        for (position, text) in line.split_whitespace().enumerate() {
            numbers[position] =
                text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| {
                    FieldError::new(format!("{} is not a number", quoted(text)))
                        .with_help("write digits alone, or -1 for what is not known")
                        .within(format_args!("field {}", position + 1))
                })?;
        }
        Ok(Self(numbers))
    }

    /// `None` for what is not known, which logs write as -1 or, now and then, another negative number.
    fn known<T>(
        &self,
        (number, name): Field,
        read: impl Fn(f64) -> Result<T, String>,
    ) -> Result<Option<T>, FieldError> {
        let value = self.0[number - 1];
        let read = (value >= 0.0).then(|| read(value).map_err(FieldError::new));
        read.transpose().within(format_args!("field {number} ({name})"))
    }

    fn count(&self, field: Field) -> Result<Option<u64>, FieldError> {
        self.known(field, |value| match value.fract() == 0.0 && value < EXACT_MAX {
            true => Ok(value as u64),
            false => Err(format!("this is not a whole number under {EXACT_MAX}")),
        })
    }

    fn time(&self, field: Field) -> Result<Option<Duration>, FieldError> {
        self.known(field, |seconds| {
            let time = Duration::try_from_secs_f64(seconds).ok().filter(|&time| time <= SPAN_MAX);
            time.ok_or_else(|| format!("in seconds, this is more than {YEARS_MAX} years"))
        })
    }

    fn processors(&self) -> Result<Option<u32>, FieldError> {
        let counts = [self.count(PROCESSORS_ASKED)?, self.count(PROCESSORS_USED)?];
        match counts.into_iter().flatten().find(|&count| count > 0) {
            Some(count) if count > GANG_TASKS_MAX => {
                Err(FieldError::new(format!("a job has at most {GANG_TASKS_MAX} processors")))
            }
            count => Ok(count.map(|count| count as u32)),
        }
    }

    fn owner(&self) -> Result<Identity, FieldError> {
        Ok(Identity {
            user: self.count(USER)?.map_or(nobody().user, |user| user.to_string()),
            groups: self.count(GROUP)?.iter().map(u64::to_string).collect(),
        })
    }
}
