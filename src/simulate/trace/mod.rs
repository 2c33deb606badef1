//! Turns a real cluster's trace into a plan. Each format has a reader that gives a `Workload`.

pub mod alibaba;
pub(crate) mod bitbrains;
pub(crate) mod colocation;
mod csv_table;
mod merging;
mod number;
mod remarks;
mod sacct;
mod swf;
pub(crate) mod swim;

use std::collections::HashSet;
use std::path::Path;

use allotter_actors::model::{
    Calendar, NodeRequest, PartitionConfig, QueuePath, ResourceId, Resources, Time, UNLIMITED,
};
use serde::Deserialize;

pub use self::merging::Gangs;
use self::remarks::Remarks;
use super::plan::{Action, Arrival, Plan, Step};
use crate::spec::file::{decode_lossy, name_of, read_unpacked};
use crate::spec::{Catalog, Document, FieldError, Keyed, Limits, NodeSpec, Settings, Within};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    /// Each job comes and goes by the trace's own times.
    Timed,
    /// Jobs come one by one in file order. Nothing ends, and what does not fit at once is dropped.
    Fill,
}

struct Workload {
    nodes: Vec<NodeRequest>,
    /// The jobs, in file order.
    jobs: Vec<(Time, Arrival)>,
    notices: Vec<String>,
    calendar: Calendar,
}

/// A plan for each of the settings. Each file is read once, since it may be a pipe.
pub fn read_for_each(
    trace: &Path,
    nodes: Option<&Path>,
    settings: Vec<Settings>,
    replay: Replay,
    gangs: Gangs,
) -> miette::Result<Vec<Plan>> {
    let bytes = read_unpacked(trace)?;
    miette::ensure!(!decode_lossy(&bytes).trim().is_empty(), "{} is empty", name_of(trace));
    let nodes = nodes.map(NodeFile::read).transpose()?;
    let copies = std::iter::repeat_n(bytes, settings.len());
    copies
        .zip(settings)
        .map(|(bytes, settings)| plan(trace, bytes, nodes.as_ref(), settings, replay, gangs))
        .collect()
}

fn plan(
    trace: &Path,
    bytes: Vec<u8>,
    nodes: Option<&NodeFile>,
    mut settings: Settings,
    replay: Replay,
    gangs: Gangs,
) -> miette::Result<Plan> {
    let text = decode_lossy(&bytes);
    let nodes = nodes.map(|file| file.nodes(&settings.catalog)).transpose()?;
    let lists_pods = alibaba::recognises(&text);
    let Workload { nodes, jobs, mut notices, calendar } = if !lists_pods && sacct::recognises(&text)
    {
        sacct::read(trace, &text, nodes, &mut settings, replay)?
    } else if !lists_pods && swf::recognises(&text) {
        swf::read(trace, bytes, nodes, &mut settings, replay, gangs)?
    } else {
        alibaba::read(trace, bytes, nodes, Queues::new(&settings), replay)?
    };
    let catalog = &settings.catalog;
    if catalog.ids().any(|id| *catalog.limits(id) != Limits::default()) {
        notices
            .push("a trace's amounts are taken as they are, without `min`, `max` or `step`".into());
    }
    let submit = |(at, arrival)| match replay {
        Replay::Timed => Step { at, action: Action::Submit(arrival) },
        Replay::Fill => Step { at: Time::ZERO, action: Action::Offer(arrival) },
    };
    let mut steps: Vec<_> = jobs.into_iter().map(submit).collect();
    steps.sort_by_key(|step| step.at);
    Ok(Plan { settings, calendar, past: None, nodes, steps, expectations: Vec::new(), notices })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeTables {
    node: Vec<Keyed<NodeSpec>>,
}

enum NodeFile {
    List(Vec<NodeRequest>),
    /// What they mean depends on the configuration.
    Tables(Document),
}

impl NodeFile {
    fn read(path: &Path) -> miette::Result<Self> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            Document::read(path).map(Self::Tables)
        } else {
            alibaba::read_nodes(path).map(Self::List)
        }
    }

    fn nodes(&self, catalog: &Catalog) -> miette::Result<Vec<NodeRequest>> {
        match self {
            Self::List(nodes) => Ok(nodes.clone()),
            Self::Tables(document) => resolve_nodes(document, catalog),
        }
    }
}

fn resolve_nodes(document: &Document, catalog: &Catalog) -> miette::Result<Vec<NodeRequest>> {
    let NodeTables { node: specs } = document.root()?.finish()?;
    let resolve = || {
        NodeSpec::check_total(specs.iter().map(|spec| &spec.0)).within("node")?;
        let mut nodes = Vec::new();
        for (position, Keyed(spec)) in specs.iter().enumerate() {
            nodes.extend(spec.resolve(catalog).within(format_args!("node[{position}]"))?);
        }
        Ok::<_, FieldError>(nodes)
    };
    resolve().map_err(|error| document.blame(&error))
}

fn cpus(count: u32) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, i64::from(count) * 1000)
}

fn plain_node(name: &str, resources: Resources) -> NodeRequest {
    NodeRequest {
        name: name.into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity: resources.with(ResourceId::SLOTS, UNLIMITED),
        labels: Default::default(),
        runs_commands: false,
        overcommit: true,
    }
}

/// The leaf queues of the default partition.
struct Queues(HashSet<QueuePath>);

impl Queues {
    fn new(settings: &Settings) -> Self {
        let partitions = settings.scheduler.partitions.iter();
        let queues = partitions
            .filter(|partition| *partition.name == *PartitionConfig::DEFAULT_NAME)
            .flat_map(|partition| partition.queues().iter().map(|queue| queue.path.clone()));
        let queues: HashSet<_> = queues.collect();
        let parents = queues.iter().filter_map(QueuePath::parent).collect();
        Self(queues.difference(&parents).cloned().collect())
    }

    fn called(&self, name: &str) -> Option<QueuePath> {
        self.0.get(&QueuePath::new(name)).cloned()
    }
}
