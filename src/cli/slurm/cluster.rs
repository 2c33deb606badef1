//! Leaf queues as Slurm's partitions, and nodes in Slurm's states and units.

use std::collections::BTreeSet;

use miette::Result;

use super::listing::Amounts;
use super::units::MEBIBYTE;
use super::{hostlist, queues};
use crate::client::Client;
use crate::wire::{NodeRecord, Origin, Presence, QueueRecord, Units};

pub struct Cluster {
    pub partitions: Vec<Partition>,
    /// Those that run commands, with `n2` before `n10`.
    pub nodes: Vec<Node>,
    queues: Vec<QueueRecord>,
}

impl Cluster {
    pub fn fetch(client: &Client) -> Result<Self> {
        let queues = client.queues()?;
        let leaves = queues.iter().filter(|queue| queue.leaf).cloned();
        let partition = |queue: QueueRecord| Partition {
            name: queues::name(&queue.partition, &queue.name),
            queue,
        };
        let with_agents = client.nodes()?.into_iter().filter(|node| node.runs_commands);
        let mut nodes: Vec<_> = with_agents.map(Node).collect();
        hostlist::sort(&mut nodes);
        Ok(Self { partitions: leaves.map(partition).collect(), nodes, queues })
    }

    /// The partitions that a list with commas stands for, or all of them.
    pub fn partitions_named(&self, list: Option<&str>) -> Vec<&Partition> {
        let filter = list.map(|list| queues::Filter::new(list.split(','), &self.queues));
        let is_wanted = |Partition { queue, .. }: &&Partition| {
            filter.as_ref().is_none_or(|filter| filter.takes(&queue.partition, &queue.name))
        };
        self.partitions.iter().filter(is_wanted).collect()
    }

    pub fn nodes_of(&self, partition: &Partition) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| partition.has(node))
    }
}

pub struct Partition {
    pub name: String,
    pub queue: QueueRecord,
}

impl Partition {
    pub fn has(&self, node: &Node) -> bool {
        node.0.partition == self.queue.partition
    }

    pub fn is_default(&self) -> bool {
        queues::is_default(&self.queue.partition, &self.queue.name)
    }

    pub fn availability(&self) -> &'static str {
        if self.queue.origin == Origin::Draining { "drain" } else { "up" }
    }
}

/// In the order in which `sinfo` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Maintenance,
    Down,
    Draining,
    Drained,
    Mixed,
    Allocated,
    Idle,
}

impl State {
    pub fn short(self) -> &'static str {
        self.names().0
    }

    pub fn long(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Maintenance => ("maint", "maint"),
            Self::Down => ("down", "down"),
            Self::Draining => ("drng", "draining"),
            Self::Drained => ("drain", "drained"),
            Self::Mixed => ("mix", "mixed"),
            Self::Allocated => ("alloc", "allocated"),
            Self::Idle => ("idle", "idle"),
        }
    }
}

/// What a node or a limit has. A part of a CPU, a GPU or a mebibyte is left out.
pub fn whole_amounts(units: &Units) -> Amounts {
    let whole = |name, unit| base_units(units, name) / unit;
    let mebibytes = whole("memory", MEBIBYTE as i64);
    Amounts { nodes: 1, cpus: whole("cpu", 1000), gpus: whole("gpu", 1000), mebibytes }
}

fn base_units(units: &Units, resource: &str) -> i64 {
    units.0.get(resource).map_or(0, |&amount| amount)
}

pub struct Node(pub NodeRecord);

impl AsRef<str> for Node {
    fn as_ref(&self) -> &str {
        &self.0.name
    }
}

impl Node {
    pub fn capacity(&self) -> Amounts {
        whole_amounts(&self.0.resources)
    }

    /// A CPU of which any part is requested counts, since no job could have it.
    pub fn allocated(&self) -> Amounts {
        let requested = Amounts::of_task(&self.0.requested);
        Amounts { cpus: requested.cpus.min(self.capacity().cpus), ..requested }
    }

    pub fn is_busy(&self) -> bool {
        self.0.running > 0
    }

    pub fn responds(&self) -> bool {
        self.0.agent == Some(Presence::Connected)
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.0.maintenance.iter().any(|window| window.has_begun)
    }

    /// Its state if it were neither drained nor in maintenance.
    pub fn base_state(&self) -> State {
        if self.0.agent == Some(Presence::Lost) {
            State::Down
        } else if !self.is_busy() {
            State::Idle
        } else if self.allocated().cpus < self.capacity().cpus {
            State::Mixed
        } else {
            State::Allocated
        }
    }

    pub fn state(&self) -> State {
        match self.base_state() {
            State::Idle | State::Down if self.is_in_maintenance() => State::Maintenance,
            State::Down => State::Down,
            State::Idle if self.0.drained => State::Drained,
            _ if self.0.drained || self.is_in_maintenance() => State::Draining,
            state => state,
        }
    }

    /// Like `MIXED+DRAIN`.
    pub fn complete_state(&self) -> String {
        let flags = [
            (self.0.drained, "+DRAIN"),
            (self.is_in_maintenance(), "+MAINTENANCE"),
            (!self.responds(), "+NOT_RESPONDING"),
        ];
        let flags: String =
            flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| *flag).collect();
        self.base_state().long().to_uppercase() + &flags
    }

    /// Why it takes no jobs.
    pub fn reason(&self) -> Option<String> {
        let NodeRecord { drain_reason, failed_check, maintenance, .. } = &self.0;
        let or =
            |text: &str, default: &str| if text.is_empty() { default } else { text }.to_owned();
        let begun = maintenance.iter().find(|window| window.has_begun);
        (drain_reason.as_ref().map(|reason| or(reason, "Drained")))
            .or_else(|| failed_check.as_ref().map(|output| format!("health check: {output}")))
            .or_else(|| begun.map(|window| or(&window.reason, "Maintenance")))
            .or_else(|| (self.base_state() == State::Down).then(|| "Not responding".into()))
    }

    /// The values of its labels, which is what `--constraint` takes.
    pub fn features(&self) -> String {
        let values: BTreeSet<_> = self.0.labels.values().filter(|it| !it.is_empty()).collect();
        let values: Vec<_> = values.into_iter().map(String::as_str).collect();
        if values.is_empty() { "(null)".into() } else { values.join(",") }
    }

    pub fn gres(&self) -> String {
        match self.capacity().gpus {
            0 => "(null)".into(),
            count => format!("gpu:{count}"),
        }
    }

    /// The CPUs in use, as last measured.
    pub fn load(&self) -> Option<f64> {
        self.0.used.as_ref().map(|used| base_units(used, "cpu") as f64 / 1000.0)
    }

    pub fn free_mebibytes(&self) -> Option<i64> {
        let used = whole_amounts(self.0.used.as_ref()?);
        Some((self.capacity().mebibytes - used.mebibytes).max(0))
    }
}
