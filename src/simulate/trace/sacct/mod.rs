//! The accounting records of a Slurm cluster, as `sacct --parsable2` exports them.

mod header;
mod job;
mod machine;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{AppRequest, Calendar, NodeRequest, ResourceId, Time};
use miette::miette;

use self::header::{Header, is_header};
use self::job::{Job, Line};
use super::{Queues, Remarks, Replay, Workload};
use crate::simulate::plan::{Arrival, Ask, Script, Timing};
use crate::spec::Settings;
use crate::spec::file::{name_of, with_line_feeds};
use crate::spec::wording::counted;

/// Its lines are short enough for a terminal to leave them whole.
const EXPORT_HELP: &str = "export the jobs with
sacct --allusers --parsable2 --starttime now-30days --format \\
JobID,User,Account,Submit,Start,Elapsed,Timelimit,State,AllocTRES";

/// Also recognises what `sacct` writes without `--parsable2` or with `--noheader`, to say what is wrong.
pub fn recognises(text: &str) -> bool {
    let first = text.trim_start().lines().next().unwrap_or_default();
    !first.starts_with(';') && (first.contains('|') || is_header(first))
}

/// `text` may have been decoded lossily, since only free text, which is not read, has more than ASCII.
pub fn read(
    path: &Path,
    text: &str,
    nodes: Option<Vec<NodeRequest>>,
    settings: &mut Settings,
    replay: Replay,
) -> miette::Result<Workload> {
    let (name, mut remarks) = (name_of(path), Remarks::default());
    let jobs = read_jobs(&name, &with_line_feeds(text), &mut remarks)?;
    let Some(origin) = jobs.iter().map(|job| job.eligible).min() else {
        return Err(remarks.nothing_to_replay(&name));
    };
    for job in jobs.iter().filter(|_| replay == Replay::Timed) {
        remarks.note_time_limit(job.length, job.time_limit);
        if job.is_running {
            remarks.note("the job had not ended, and runs for as long as it had");
        }
    }
    let mut notices = remarks.into_notices();
    let nodes = match nodes {
        Some(nodes) => nodes,
        None => {
            let nodes = machine::at_peak(&jobs).ok_or_else(|| {
                let help = format!("give the nodes with --nodes, or {EXPORT_HELP}");
                miette!(help = help, "{name} has no column Start to tell the cluster's size by")
            })?;
            notices.push(format!(
                "with no --nodes, the cluster is the most that the jobs held at once: {} of {}",
                counted(nodes.len() as u64, "node"),
                settings.catalog.show_all(&nodes[0].capacity.with(ResourceId::SLOTS, 0))
            ));
            nodes
        }
    };
    let (queues, mut records) = (Queues::new(settings), HashMap::new());
    let arrival = |job: Job| {
        let record = records.entry(job.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        let name = if *record == 1 { job.id.clone() } else { format!("{}:{record}", job.id) };
        (Time::ZERO + (job.eligible - origin), arrival(name.into(), job, &queues, replay))
    };
    Ok(Workload {
        nodes,
        jobs: jobs.into_iter().map(arrival).collect(),
        notices,
        calendar: Calendar { origin },
    })
}

/// Exports may have been joined, each with its header. A job that is in several counts once, as it is
/// where it has run longest. A job that was requeued has a record with a new submit time.
fn read_jobs(name: &str, text: &str, remarks: &mut Remarks) -> miette::Result<Vec<Job>> {
    let (mut header, mut jobs) = (None::<Header>, Vec::<Job>::new());
    let mut positions = BTreeMap::<(String, Duration), usize>::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let place = format_args!("{name}:{number}");
        let starts_anew = is_header(line) && !line.contains(|c: char| c.is_ascii_digit());
        let Some(header) = header.as_ref().filter(|_| !starts_anew) else {
            header = Some(Header::new(line).map_err(|error| error.at(place))?);
            continue;
        };
        let job = match header.read(line, job::read).map_err(|error| error.at(place))? {
            Line::Job(job) => *job,
            Line::Step => continue,
            Line::LeftOut(why) => {
                remarks.note(why);
                continue;
            }
        };
        if !header.has("AllocTRES") && !header.has("ReqTRES") {
            remarks.note("no column AllocTRES or ReqTRES, so the job has no GPUs");
        }
        let position = *positions.entry((job.id.clone(), job.submitted)).or_insert(jobs.len());
        match jobs.get_mut(position) {
            None => jobs.push(job),
            Some(earlier) => {
                remarks.note("left out, as the job is on another line too");
                if earlier.length <= job.length {
                    *earlier = job;
                }
            }
        }
    }
    Ok(jobs)
}

fn arrival(name: Arc<str>, job: Job, queues: &Queues, replay: Replay) -> Arrival {
    let queue = |tag: &str| queues.called(job.tags.get(tag)?);
    let is_timed = replay == Replay::Timed;
    let timing = Timing { duration: is_timed.then_some(job.length), ..Timing::default() };
    let timings = vec![timing; job.tasks.len()];
    let request = AppRequest {
        queue: ["account", "partition", "qos"].into_iter().find_map(queue),
        gang: true,
        time_limit: job.time_limit.filter(|_| is_timed),
        tags: job.tags,
        ..AppRequest::new(name.clone(), Arc::new(job.owner), job.tasks)
    };
    Arrival { name, script: Script::new(Ask::Exact(request), timings) }
}
