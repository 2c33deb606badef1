//! What `sinfo` can show of a set of nodes.

use crate::cli::slurm::cluster::{Node, Partition, State};
use crate::cli::slurm::job::{CLUSTER_NAME, RELEASE};
use crate::cli::slurm::{display, hostlist};

/// One line of the listing.
pub struct Row<'a> {
    /// That of its first node, if the format does not tell partitions apart.
    pub partition: &'a Partition,
    pub nodes: Vec<&'a Node>,
}

pub struct Field {
    letter: Option<char>,
    /// For `--Format`.
    name: &'static str,
    pub title: &'static str,
    value: Value,
}

enum Value {
    Fixed(&'static str),
    OfPartition(fn(&Partition) -> String),
    /// Nodes that differ in it get lines of their own. The text is for a line without nodes.
    OfNode(fn(&Node) -> String, &'static str),
    /// The least among the nodes, with `+` if others have more.
    Least(fn(&Node) -> i64, &'static str),
    /// The least and the greatest among the nodes, with so many decimals.
    Measured(fn(&Node) -> Option<f64>, usize),
    OfAll(fn(&[&Node]) -> String),
}

use Value::{Fixed, Least, Measured, OfAll, OfNode, OfPartition};

const fn field(letter: char, name: &'static str, title: &'static str, value: Value) -> Field {
    Field { letter: if letter == ' ' { None } else { Some(letter) }, name, title, value }
}

static FIELDS: &[Field] = &[
    field('a', "available", "AVAIL", OfPartition(|it| it.availability().into())),
    field(
        'A',
        "nodeai",
        "NODES(A/I)",
        OfAll(|nodes| {
            let [allocated, idle, ..] = node_counts(nodes);
            format!("{allocated}/{idle}")
        }),
    ),
    field('b', "features_act", "ACTIVE_FEATURES", OfNode(Node::features, "(null)")),
    field('B', "maxcpuspernode", "MAX_CPUS_PER_NODE", Fixed("UNLIMITED")),
    field('c', "cpus", "CPUS", Least(|it| it.capacity().cpus, "")),
    field('C', "cpusstate", "CPUS(A/I/O/T)", OfAll(|nodes| slashed(cpu_counts(nodes)))),
    field('d', "disk", "TMP_DISK", Fixed("0")),
    field('D', "nodes", "NODES", OfAll(|nodes| nodes.len().to_string())),
    field('e', "freemem", "FREE_MEM", Measured(|it| Some(it.free_mebibytes()? as f64), 0)),
    field('E', "reason", "REASON", OfNode(|it| it.reason().unwrap_or("none".into()), "none")),
    field('f', "features", "AVAIL_FEATURES", OfNode(Node::features, "(null)")),
    field('F', "nodeaiot", "NODES(A/I/O/T)", OfAll(|nodes| slashed(node_counts(nodes)))),
    field('g', "groups", "GROUPS", Fixed("all")),
    field('G', "gres", "GRES", OfNode(Node::gres, "(null)")),
    field('h', "oversubscribe", "OVERSUBSCRIBE", Fixed("NO")),
    field('H', "timestamp", "TIMESTAMP", Fixed("Unknown")),
    field('I', "priorityjobfactor", "PRIO_JOB_FACTOR", Fixed("1")),
    field('l', "time", "TIMELIMIT", OfPartition(|it| limit(it.queue.max_time_limit, "infinite"))),
    field(
        'L',
        "defaulttime",
        "DEFAULTTIME",
        OfPartition(|it| limit(it.queue.default_time_limit, "n/a")),
    ),
    field('m', "memory", "MEMORY", Least(|it| it.capacity().mebibytes, "")),
    field('n', "nodehost", "HOSTNAMES", OfNode(|it| it.0.name.clone(), "")),
    field('N', "nodelist", "NODELIST", OfAll(|nodes| hostlist::compress(nodes))),
    field('o', "nodeaddr", "NODE_ADDR", OfNode(|it| it.0.name.clone(), "")),
    field('O', "cpusload", "CPU_LOAD", Measured(Node::load, 2)),
    field('p', "prioritytier", "PRIO_TIER", OfPartition(|it| it.queue.priority.to_string())),
    field('P', "partition", "PARTITION", OfPartition(starred)),
    field('r', "root", "ROOT", Fixed("no")),
    field('R', "partitionname", "PARTITION", OfPartition(|it| it.name.clone())),
    field('s', "size", "JOB_SIZE", Fixed("1-infinite")),
    field('S', "allocnodes", "ALLOCNODES", Fixed("all")),
    field('t', "statecompact", "STATE", OfNode(|it| marked(it, it.state().short()), "n/a")),
    field('T', "statelong", "STATE", OfNode(|it| marked(it, it.state().long()), "n/a")),
    field('u', "user", "USER", Fixed("Unknown")),
    field('U', "userlong", "USER", Fixed("Unknown")),
    field('v', "version", "VERSION", Fixed(RELEASE)),
    field('V', "cluster", "CLUSTER", Fixed(CLUSTER_NAME)),
    field('w', "weight", "WEIGHT", Fixed("1")),
    field('X', "sockets", "SOCKETS", Least(|it| it.capacity().cpus, "")),
    field('Y', "cores", "CORES", Fixed("1")),
    field('z', "socketcorethread", "S:C:T", Least(|it| it.capacity().cpus, ":1:1")),
    field('Z', "threads", "THREADS", Fixed("1")),
    field(' ', "allocmem", "ALLOCMEM", OfNode(|it| it.allocated().mebibytes.to_string(), "0")),
    field(
        ' ',
        "gresused",
        "GRES_USED",
        OfNode(|it| format!("gpu:{}", it.allocated().gpus), "(null)"),
    ),
    field(
        ' ',
        "statecomplete",
        "STATECOMPLETE",
        OfNode(|it| it.complete_state().to_lowercase(), "n/a"),
    ),
];

impl Field {
    pub fn by_letter(letter: char) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.letter == Some(letter))
    }

    pub fn by_name(name: &str) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Nodes share a line if this is the same for each of the format's fields.
    pub fn key(
        &self,
        partition: &Partition,
        node: Option<&Node>,
        is_exact: bool,
    ) -> Option<String> {
        match self.value {
            OfPartition(text) => Some(text(partition)),
            OfNode(text, _) => node.map(text),
            Least(amount, _) if is_exact => node.map(|node| amount(node).to_string()),
            Measured(amount, _) if is_exact => node.and_then(amount).map(|it| it.to_string()),
            Fixed(_) | Least(..) | Measured(..) | OfAll(_) => None,
        }
    }

    pub fn is_of_partition(&self) -> bool {
        matches!(self.value, OfPartition(_))
    }

    pub fn cell(&self, Row { partition, nodes }: &Row) -> String {
        match self.value {
            Fixed(text) => text.into(),
            OfPartition(text) => text(partition),
            OfNode(text, without) => nodes.first().map_or(without.into(), |node| text(node)),
            Least(amount, suffix) => {
                let least = nodes.iter().map(|node| amount(node)).min().unwrap_or(0);
                let more = if nodes.iter().any(|node| amount(node) > least) { "+" } else { "" };
                format!("{least}{more}{suffix}")
            }
            Measured(amount, decimals) => {
                let amounts = || nodes.iter().filter_map(|node| amount(node));
                match amounts().reduce(f64::min).zip(amounts().reduce(f64::max)) {
                    None => "N/A".into(),
                    Some((least, most)) if least == most => format!("{least:.decimals$}"),
                    Some((least, most)) => format!("{least:.decimals$}-{most:.decimals$}"),
                }
            }
            OfAll(text) => text(nodes),
        }
    }
}

pub fn starred(partition: &Partition) -> String {
    format!("{}{}", partition.name, if partition.is_default() { "*" } else { "" })
}

fn marked(node: &Node, state: &str) -> String {
    format!("{state}{}", if node.responds() { "" } else { "*" })
}

fn limit(seconds: Option<f64>, without: &str) -> String {
    seconds.map_or(without.into(), |seconds| display::short_clock(seconds as i64))
}

fn slashed(counts: [i64; 4]) -> String {
    counts.map(|count| count.to_string()).join("/")
}

/// Allocated, idle, other and total.
fn node_counts(nodes: &[&Node]) -> [i64; 4] {
    let count = |is: fn(&Node) -> bool| nodes.iter().filter(|node| is(node)).count() as i64;
    let (allocated, idle) = (count(Node::is_busy), count(|node| node.state() == State::Idle));
    let total = nodes.len() as i64;
    [allocated, idle, total - allocated - idle, total]
}

/// Allocated, idle, other and total.
fn cpu_counts(nodes: &[&Node]) -> [i64; 4] {
    let [mut allocated, mut idle, mut other] = [0; 3];
    for node in nodes {
        let rest =
            if matches!(node.state(), State::Idle | State::Mixed) { &mut idle } else { &mut other };
        *rest += node.capacity().cpus - node.allocated().cpus;
        allocated += node.allocated().cpus;
    }
    [allocated, idle, other, allocated + idle + other]
}
