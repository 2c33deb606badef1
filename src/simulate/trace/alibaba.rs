//! Alibaba's GPU trace of 2023: a list of nodes and a list of pods.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppRequest, Calendar, Constraints, DEVICES_PER_NODE_MAX, Identity, NodeRequest, ResourceId,
    Resources, Selector, TaskGroup, Time, WHOLE_DEVICE,
};
use miette::miette;

use super::csv_table::{CsvTable, Row};
use super::{Queues, Replay, Workload, plain_node};
use crate::simulate::plan::{Arrival, Ask, Script, Timing, nobody};
use crate::spec::file::{name_of, read_unpacked};
use crate::spec::{FieldError, SPAN_MAX, Within, names};

const NODE_COLUMNS: [&str; 4] = ["sn", "cpu_milli", "memory_mib", "gpu"];
const POD_COLUMNS: [&str; 5] = ["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"];
const TIME_COLUMNS: [&str; 2] = ["creation_time", "deletion_time"];
/// The column of a node's model of GPU, and the label that it becomes.
const MODEL: &str = "model";
const MEBIBYTE: i64 = 1 << 20;

/// Recognises the trace by its header, which starts like a log's comment if semicolons follow an
/// unnamed first column.
pub(super) fn recognises(text: &str) -> bool {
    let header = text.lines().find(|line| line.contains(char::is_alphanumeric));
    header.is_some_and(|header| header.to_lowercase().contains("cpu_milli"))
}

pub(super) fn read(
    path: &Path,
    bytes: Vec<u8>,
    nodes: Option<Vec<NodeRequest>>,
    queues: Queues,
    replay: Replay,
) -> miette::Result<Workload> {
    let name = name_of(path);
    let csv_table = CsvTable::new(path, bytes, "a list of pods", &POD_COLUMNS)?;
    let untimed = TIME_COLUMNS.iter().find(|column| !csv_table.has(column));
    if let (Some(column), Replay::Timed) = (untimed, replay) {
        return Err(miette!(help = "replay it with --fill", "{name} has no column `{column}`"));
    }
    let nodes = nodes.ok_or_else(|| {
        miette!(help = "give the trace's list of nodes with --nodes", "{name} lists only pods")
    })?;
    let mut reader = PodReader {
        replay,
        has_start_times: csv_table.has("scheduled_time"),
        queues,
        owner: Arc::new(nobody()),
        with_models: 0,
    };
    let jobs = csv_table.read("name", &names::APP, |name, row| reader.pod(name, row))?;
    let (pods, mut notices) = (reader.with_models, Vec::new());
    if pods > 0 && !nodes.iter().any(|node| node.labels.contains_key(MODEL)) {
        notices.push(format!(
            "no node has a `{MODEL}`, so the {pods} pods with a gpu_spec cannot run"
        ));
    }
    Ok(Workload { nodes, jobs, notices, calendar: Calendar::SIMULATED })
}

/// Reads only what each pod asks for.
pub fn read_tasks(path: &Path) -> miette::Result<Vec<TaskGroup>> {
    let csv_table = CsvTable::new(path, read_unpacked(path)?, "a list of pods", &POD_COLUMNS)?;
    csv_table.read("name", &names::APP, |_, row| task(row))
}

pub fn read_nodes(path: &Path) -> miette::Result<Vec<NodeRequest>> {
    let csv_table = CsvTable::new(path, read_unpacked(path)?, "a list of nodes", &NODE_COLUMNS)?;
    csv_table.read("sn", &names::NODE, node)
}

fn node(name: &str, row: &Row<'_>) -> Result<NodeRequest, FieldError> {
    let gpus = row.number("gpu", DEVICES_PER_NODE_MAX as i64)?.unwrap_or(0);
    let mut node = plain_node(name, resources(row, gpus * WHOLE_DEVICE)?);
    if !row.optional(MODEL).is_empty() {
        node.labels.insert(MODEL.into(), model(row.optional(MODEL)).within(MODEL)?);
    }
    Ok(node)
}

fn task(row: &Row<'_>) -> Result<TaskGroup, FieldError> {
    let mut task = TaskGroup::new(1, resources(row, gpu(row)?)?);
    if !row.optional("gpu_spec").is_empty() {
        let models = row.optional("gpu_spec").split('|').map(str::trim).map(model);
        let values = models.collect::<Result<_, _>>().within("gpu_spec")?;
        let require = Some(Selector::In { key: MODEL.into(), values });
        task.constraints = Some(Arc::new(Constraints { require, ..Constraints::default() }));
    }
    Ok(task)
}

fn model(name: &str) -> Result<String, FieldError> {
    names::LABEL.check(name).map(|()| name.into())
}

fn resources(row: &Row<'_>, gpu: i64) -> Result<Resources, FieldError> {
    let cpu = row.number("cpu_milli", i64::MAX)?.unwrap_or(0);
    let memory = row.number("memory_mib", i64::MAX / MEBIBYTE)?.unwrap_or(0) * MEBIBYTE;
    Ok([(ResourceId::CPU, cpu), (ResourceId::MEMORY, memory), (ResourceId::GPU, gpu)]
        .into_iter()
        .collect())
}

struct PodReader {
    replay: Replay,
    has_start_times: bool,
    queues: Queues,
    owner: Arc<Identity>,
    /// The pods so far that name GPU models.
    with_models: u64,
}

impl PodReader {
    fn pod(&mut self, name: &str, row: &Row<'_>) -> Result<(Time, Arrival), FieldError> {
        self.with_models += u64::from(!row.optional("gpu_spec").is_empty());
        let (at, duration) = match self.replay {
            Replay::Timed => self.times(row)?,
            Replay::Fill => (Duration::ZERO, None),
        };
        let name: Arc<str> = name.into();
        let request = AppRequest {
            queue: self.queues.called(row.optional("qos")),
            ..AppRequest::new(name.clone(), self.owner.clone(), vec![task(row)?])
        };
        let script =
            Script::new(Ask::Exact(request), vec![Timing { duration, ..Timing::default() }]);
        Ok((Time::ZERO + at, Arrival { name, script }))
    }

    /// When it comes, and how long it runs: as long as it really did or, if it never started, as
    /// long as it existed.
    fn times(&self, row: &Row<'_>) -> Result<(Duration, Option<Duration>), FieldError> {
        let time = |column| {
            let seconds = row.number(column, SPAN_MAX.as_secs() as i64)?;
            Ok::<_, FieldError>(seconds.map(|seconds| Duration::from_secs(seconds as u64)))
        };
        let created = time("creation_time")?.ok_or_else(|| {
            FieldError::new("the cell is empty")
                .with_help("give a time, or use --fill")
                .within("creation_time")
        })?;
        let started = if self.has_start_times { time("scheduled_time")? } else { None };
        let run = |deleted: Duration| {
            let run = deleted.checked_sub(started.unwrap_or(created));
            run.ok_or_else(|| FieldError::new("the pod ends before it starts"))
                .within("deletion_time")
        };
        Ok((created, time("deletion_time")?.map(run).transpose()?))
    }
}

fn gpu(row: &Row<'_>) -> Result<i64, FieldError> {
    let devices = row.number("num_gpu", i64::MAX / WHOLE_DEVICE)?.unwrap_or(0);
    let of_each = row.number("gpu_milli", WHOLE_DEVICE)?.unwrap_or(WHOLE_DEVICE);
    if devices > 1 && of_each < WHOLE_DEVICE {
        return Err(FieldError::new(format!("{of_each} thousandths of each of {devices} GPUs"))
            .with_help("a pod takes whole GPUs, or a fraction of one")
            .within("gpu_milli"));
    }
    Ok(devices * of_each)
}
