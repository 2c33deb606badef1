//! One line of an export, as a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allotter_actors::model::{Identity, ResourceId, TaskGroup, WHOLE_DEVICE};

use super::header::Row;
use super::values::{self, Tres};
use crate::simulate::plan::nobody;
use crate::simulate::trace::cpus;
use crate::spec::{FieldError, GANG_TASKS_MAX, Within, names};

/// The columns that become tags, which placement rules can go by.
const TAGS: [(&str, &str); 3] =
    [("Account", "account"), ("Partition", "partition"), ("QOS", "qos")];

#[derive(PartialEq)]
pub enum Line {
    Job(Box<Job>),
    /// A step runs inside its job's allocation.
    Step,
    LeftOut(&'static str),
}

/// Times are since the Unix epoch.
#[derive(PartialEq)]
pub struct Job {
    pub id: String,
    pub submitted: Duration,
    /// When its dependencies, holds and begin time let it start.
    pub eligible: Duration,
    pub started: Option<Duration>,
    pub length: Duration,
    pub is_running: bool,
    pub time_limit: Option<Duration>,
    pub owner: Identity,
    pub tags: BTreeMap<String, String>,
    /// A task for each of its nodes.
    pub tasks: Vec<TaskGroup>,
}

pub fn read(row: &Row) -> Result<Line, FieldError> {
    let id = row.text(if row.header.has("JobID") { "JobID" } else { "JobIDRaw" });
    let submitted = row.value("Submit", values::time)?;
    if id.contains('.') {
        return Ok(Line::Step);
    }
    let (started, ended) = (row.value("Start", values::time)?, row.value("End", values::time)?);
    let elapsed = row.value("ElapsedRaw", |text| values::raw_length(text, 1))?;
    let elapsed = elapsed.or(row.value("Elapsed", values::length)?);
    let length = elapsed.or_else(|| ended?.checked_sub(started?));
    let state = row.text("State");
    // Older versions give a job that was cancelled while it waited a start at its end.
    let was_dropped = state.starts_with("CANCELLED") && length == Some(Duration::ZERO);
    if state == "PENDING" || was_dropped || row.header.has("Start") && started.is_none() {
        return Ok(Line::LeftOut("left out, as the job never started"));
    }
    let (Some(submitted), Some(length)) = (submitted, length) else {
        return Ok(Line::LeftOut("left out, with no submit time or no run time"));
    };
    let Some(tasks) = tasks(row)? else { return Ok(Line::LeftOut("left out, with no cpus")) };
    let time_limit = row.value("TimelimitRaw", |text| values::raw_length(text, 60))?;
    let time_limit = time_limit.or(row.value("Timelimit", values::length)?);
    let id = names::APP.escape(id);
    names::APP.check(&id).within("JobID")?;
    let tag = |&(column, tag): &(&str, &str)| {
        Some((tag.to_owned(), names::TAG_VALUE.escape(row.text(column))))
            .filter(|(_, value)| !value.is_empty())
    };
    Ok(Line::Job(Box::new(Job {
        id,
        submitted,
        eligible: row.value("Eligible", values::time)?.map_or(submitted, |at| at.max(submitted)),
        started,
        length,
        is_running: matches!(state, "RUNNING" | "SUSPENDED")
            || row.header.has("End") && ended.is_none(),
        time_limit: time_limit.filter(|limit| !limit.is_zero()),
        owner: owner(row),
        tags: TAGS.iter().filter_map(tag).collect(),
        tasks,
    })))
}

fn owner(row: &Row) -> Identity {
    let name = |columns: [&str; 2]| {
        let name = columns.into_iter().map(|column| row.text(column)).find(|name| !name.is_empty());
        name.map(|name| names::USER.escape(name))
    };
    Identity {
        user: name(["User", "UID"]).unwrap_or(nobody().user),
        groups: name(["Group", "GID"]).into_iter().collect(),
    }
}

/// What the job was given, or else what it asked for, split as evenly as whole cpus and GPUs allow.
fn tasks(row: &Row) -> Result<Option<Vec<TaskGroup>>, FieldError> {
    let listed = |column| row.value(column, Tres::parse).map(Option::unwrap_or_default);
    let allocated = Tres {
        cpus: row.count(["AllocCPUS", "NCPUS", "ReqCPUS"])?,
        nodes: row.count(["AllocNodes", "NNodes", "ReqNodes"])?,
        ..Tres::default()
    };
    let tres = listed("AllocTRES")?.or(allocated).or(listed("ReqTRES")?);
    let Some(cores) = tres.cpus.filter(|&cores| cores > 0) else { return Ok(None) };
    let (nodes, gpus) = (tres.nodes.unwrap_or(1).max(1), tres.gpus.unwrap_or(0));
    if u64::from(nodes) > GANG_TASKS_MAX {
        return Err(FieldError::new(format!("a job has at most {GANG_TASKS_MAX} nodes")));
    }
    let requested = row.value("ReqMem", |text| values::requested_memory(text, cores, nodes))?;
    let memory = tres.memory.or(requested).unwrap_or(0) / i64::from(nodes);
    let share = |total: u32, node: u32| total / nodes + u32::from(node < total % nodes);
    let edges = Vec::from_iter(BTreeSet::from([0, cores % nodes, gpus % nodes, nodes]));
    let group = |edges: &[u32]| {
        let gpu = i64::from(share(gpus, edges[0])) * WHOLE_DEVICE;
        let each = cpus(share(cores, edges[0])).with(ResourceId::MEMORY, memory);
        TaskGroup::new(edges[1] - edges[0], each.with(ResourceId::GPU, gpu))
    };
    Ok(Some(edges.windows(2).map(group).collect()))
}
