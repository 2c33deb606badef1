//! `sinfo`.

mod fields;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, miette};

use self::fields::{Field, Row};
use super::cluster::{Cluster, Node, State};
use super::command_line::{Unsupported, parse_refusing};
use super::format::Format;
use super::job::CLUSTER_NAME;
use super::listing::check_clusters;
use super::{connect, display, hostlist};
use crate::cli::console::print;
use crate::spec::wording::quoted;

/// The least width of the columns of partitions and of single nodes, in the standard views.
const NAME_WIDTH: usize = 9;

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported { long: "iterate", short: Some('i'), help: "use `watch sinfo`" },
    Unsupported {
        long: "reservation",
        short: Some('T'),
        help: "`allotter nodes` shows maintenance windows",
    },
    Unsupported { long: "json", short: None, help: "use `allotter nodes -o json`" },
    Unsupported { long: "yaml", short: None, help: "use `allotter nodes -o json`" },
];

/// Show partitions and nodes
#[derive(Debug, clap::Args)]
struct Options {
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES")]
    partition: Option<String>,
    /// Only these nodes, like n[1-4]
    #[arg(short, long, value_name = "LIST")]
    nodes: Option<String>,
    /// Only nodes in these states, like idle,mix
    #[arg(short = 't', long, value_name = "STATES")]
    states: Option<String>,
    /// Only nodes that do not respond
    #[arg(short, long)]
    dead: bool,
    /// Only nodes that respond
    #[arg(short, long)]
    responding: bool,
    /// A line for each node and partition
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// A line for each partition
    #[arg(short, long)]
    summarize: bool,
    /// Why nodes take no jobs
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// More columns
    #[arg(short, long)]
    long: bool,
    /// Keep nodes of different sizes apart
    #[arg(short, long)]
    exact: bool,
    /// The columns, like "%P %.6D %t"
    #[arg(short = 'o', long, overrides_with = "long_format", allow_hyphen_values = true)]
    format: Option<String>,
    /// The columns, like partition,nodes:.6
    #[arg(short = 'O', long = "Format", value_name = "FIELDS")]
    long_format: Option<String>,
    /// Letters of --format, each with - to reverse it
    #[arg(short = 'S', long, value_name = "FIELDS", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Leave out the titles
    #[arg(short = 'h', long)]
    noheader: bool,
    /// `all` or this cluster's name
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// No partition is hidden, there is one cluster, and amounts are always plain.
    #[arg(short = 'a', long = "all", aliases = ["hide", "local", "federation", "noconvert"], hide = true)]
    _without_effect: bool,
    #[arg(short = 'v', long = "verbose", hide = true)]
    _verbose: bool,
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let mut options: Options = parse_refusing("sinfo", words, UNSUPPORTED)?;
    options.format = options.format.or_else(|| std::env::var("SINFO_FORMAT").ok());
    options.partition = options.partition.or_else(|| std::env::var("SINFO_PARTITION").ok());
    options.sort = options.sort.or_else(|| std::env::var("SINFO_SORT").ok());
    check_clusters(options.clusters.as_deref())?;
    let filter = Filter::new(&options)?;
    let cluster = Cluster::fetch(&connect()?)?;
    let format = match (&options.long_format, &options.format) {
        (Some(text), _) => Format::long(text, Field::by_name)?,
        (None, Some(text)) if text == "%all" => Format::short(ALL, Field::by_letter)?,
        (None, Some(text)) => Format::short(text, Field::by_letter)?,
        (None, None) => Format::short(&standard_format(&options, &cluster), Field::by_letter)?,
    };
    let fields: Vec<_> = format.columns.iter().map(|column| column.field).collect();
    let mut rows = rows(&cluster, &options, &filter, &fields);
    if let Some(order) = &options.sort {
        sort(&mut rows, order, &cluster)?;
    }
    if options.long && !options.noheader {
        print(display::local(display::now()).strftime("%a %b %d %H:%M:%S %Y"))?;
    }
    if options.clusters.is_some() && !options.noheader {
        print(format_args!("CLUSTER: {CLUSTER_NAME}"))?;
    }
    let title = (!options.noheader).then_some(|field: &&Field| field.title.to_owned());
    format.print(title, &rows, |field, row| field.cell(row))?;
    Ok(ExitCode::SUCCESS)
}

const ALL: &str = "%a|%b|%c|%d|%e|%f|%g|%h|%l|%m|%n|%o|%p|%r|%s|%t|%u|%v|%w|%z|%A |%B |%C |%D |%E |%F |%G |%H |%I |%L |%N |%O |%P |%R |%S |%T |%U |%V |%X |%Y |%Z ";

fn standard_format(options: &Options, cluster: &Cluster) -> String {
    let partitions = cluster.partitions.iter().map(|it| fields::starred(it).chars().count());
    let p = partitions.fold(NAME_WIDTH, usize::max);
    let n = cluster.nodes.iter().map(|it| it.0.name.chars().count()).fold(NAME_WIDTH, usize::max);
    match *options {
        Options { summarize: true, .. } => format!("%{p}P %.5a %.10l %.16F %N"),
        Options { by_node: true, long: true, .. } => {
            format!("%{n}N %.6D %.{p}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
        }
        Options { by_node: true, .. } => format!("%{n}N %.6D %.{p}P %6t"),
        Options { list_reasons: true, long: true, .. } => "%20E %12U %19H %6t %N".into(),
        Options { list_reasons: true, .. } => "%20E %9u %19H %N".into(),
        Options { long: true, .. } => {
            format!("%{p}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N")
        }
        _ => format!("%{p}P %.5a %.10l %.6D %.6t %N"),
    }
}

type Test = fn(&Node) -> bool;

struct Filter {
    names: Option<HashSet<String>>,
    /// A node must pass one test of each list.
    tests: Vec<Vec<Test>>,
}

impl Filter {
    fn new(options: &Options) -> Result<Self> {
        let names = options.nodes.as_deref().map(hostlist::expand).transpose();
        let mut tests: Vec<Vec<Test>> = Vec::new();
        for any in options.states.iter().flat_map(|states| states.split('&')) {
            tests.push(any.split(',').map(state_test).collect::<Result<_>>()?);
        }
        let flags: [(bool, Test); 3] = [
            (options.dead, |node| !node.responds()),
            (options.responding, Node::responds),
            (options.list_reasons && options.states.is_none(), |node| node.reason().is_some()),
        ];
        tests.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, test)| vec![test]));
        Ok(Self { names: names.map_err(|text| miette!("{text}"))?.map(HashSet::from_iter), tests })
    }

    fn takes(&self, node: &Node) -> bool {
        self.names.as_ref().is_none_or(|names| names.contains(&node.0.name))
            && self.tests.iter().all(|any| any.iter().any(|test| test(node)))
    }
}

/// As in Slurm, a drained node is also idle or allocated, and a mixed one is also allocated.
fn state_test(name: &str) -> Result<Test> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "all" => |_| true,
        "idle" => |node| node.base_state() == State::Idle,
        "mix" | "mixed" => |node| node.base_state() == State::Mixed,
        "alloc" | "allocated" => Node::is_busy,
        "down" => |node| node.base_state() == State::Down,
        "drain" => |node| node.0.drained || node.state() == State::Draining,
        "drained" => |node| node.0.drained && !node.is_busy(),
        "drng" | "draining" => |node| node.state() == State::Draining,
        "maint" => Node::is_in_maintenance,
        "no_respond" => |node| !node.responds(),
        "comp" | "completing" | "fail" | "future" | "futr" | "resv" | "reserved" | "planned"
        | "cloud" | "reboot" | "power_down" | "powered_down" | "powering_down" | "powering_up"
        | "perfctrs" | "npc" | "unk" | "unknown" => |_| false,
        _ => {
            let help =
                "valid states: idle,mixed,allocated,drain,drained,draining,down,maint,no_respond";
            return Err(miette!(help = help, "Bad state string: {}", quoted(name)));
        }
    })
}

fn rows<'a>(
    cluster: &'a Cluster,
    options: &Options,
    filter: &Filter,
    fields: &[&Field],
) -> Vec<Row<'a>> {
    let partitions = cluster.partitions_named(options.partition.as_deref());
    let mut nodes: Vec<_> = cluster.nodes.iter().filter(|node| filter.takes(node)).collect();
    let mut rows = Vec::new();
    if options.by_node {
        for node in nodes {
            let own = partitions.iter().filter(|partition| partition.has(node));
            rows.extend(own.map(|&partition| Row { partition, nodes: vec![node] }));
        }
        return rows;
    }
    nodes.sort_by_key(|node| node.state());
    let shows_partitions = fields.iter().any(|field| field.is_of_partition());
    let mut positions = HashMap::new();
    for partition in partitions {
        let mut own: Vec<_> =
            nodes.iter().copied().filter(|it| partition.has(it)).map(Some).collect();
        if own.is_empty() && shows_partitions && !options.list_reasons {
            own.push(None);
        }
        for node in own {
            let key: Vec<_> =
                fields.iter().map(|it| it.key(partition, node, options.exact)).collect();
            let position = *positions.entry(key).or_insert(rows.len());
            if position == rows.len() {
                rows.push(Row { partition, nodes: Vec::new() });
            }
            rows[position].nodes.extend(node);
        }
    }
    for row in &mut rows {
        hostlist::sort(&mut row.nodes);
        row.nodes.dedup_by(|a, b| a.0.name == b.0.name);
    }
    rows
}

fn sort(rows: &mut [Row], order: &str, cluster: &Cluster) -> Result<()> {
    for key in order.split(',').rev() {
        if key == "#P" {
            rows.sort_by_key(|row| {
                cluster.partitions.iter().position(|it| it.name == row.partition.name)
            });
            continue;
        }
        let field = key.trim_start_matches(['+', '-']).parse().ok().and_then(Field::by_letter);
        let field = field.ok_or_else(|| miette!("Invalid sort specification: {}", quoted(key)))?;
        rows.sort_by(|a, b| {
            let ordering = compare(&field.cell(a), &field.cell(b));
            if key.starts_with('-') { ordering.reverse() } else { ordering }
        });
    }
    Ok(())
}

/// Numbers by their value, ahead of any other text.
fn compare(a: &str, b: &str) -> Ordering {
    let number = |text: &str| text.trim_end_matches('+').parse().unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| hostlist::compare(a, b))
}
