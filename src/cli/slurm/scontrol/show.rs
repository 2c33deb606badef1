//! `scontrol show`, but for jobs.

use std::io::Write;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr, miette};

use super::fail;
use crate::cli::console::{print, print_with};
use crate::cli::slurm::cluster::{Cluster, Node, Partition};
use crate::cli::slurm::command_line::{is_short_for, refusal};
use crate::cli::slurm::display::{self, Scale};
use crate::cli::slurm::ids::ARRAY_SIZE_MAX;
use crate::cli::slurm::job::{CLUSTER_NAME, MIN_JOB_AGE, RELEASE};
use crate::cli::slurm::listing::Amounts;
use crate::cli::slurm::{connect, hostlist, say, show_job};
use crate::spec::wording::{printable, quoted};

pub fn run(words: &[String], one_line: bool) -> Result<ExitCode> {
    let (entity, name) = match words {
        [word] => word.split_once('=').map_or((word.as_str(), None), |(a, b)| (a, Some(b))),
        [entity, name] => (entity.as_str(), Some(name.as_str())),
        _ => return Ok(fail("too many arguments for keyword:show")),
    };
    let is = |whole, least| is_short_for(entity, whole, least);
    match () {
        () if is("config", 1) => config(name),
        () if is("jobs", 1) || is("jobid", 4) => {
            let job = name.map(str::parse).transpose().map_err(|text: String| miette!("{text}"))?;
            show_job::run(&connect()?, job, one_line)
        }
        () if is("nodes", 1) || is("nodename", 5) => nodes(name, one_line),
        () if is("partitions", 2) || is("partitionname", 10) => partitions(name, one_line),
        () if is("hostnames", 5) => host_names(name),
        () if is("hostlist", 5) => host_list(name, false),
        () if is("hostlistsorted", 9) => host_list(name, true),
        () => Err(refusal(
            format_args!("the entity {}", quoted(entity)),
            "scontrol shows config, job, node, partition, hostnames, hostlist and hostlistsorted",
        )),
    }
}

fn expand(list: &str) -> Result<Vec<String>> {
    hostlist::expand(list).map_err(|text| miette!("{text}"))
}

fn host_names(list: Option<&str>) -> Result<ExitCode> {
    let of_job =
        || ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|it| std::env::var(it).ok());
    let Some(list) = list.map(String::from).or_else(of_job) else {
        // Slurm's exit code is 0 here too.
        say("scontrol", "error: host list is empty");
        return Ok(ExitCode::SUCCESS);
    };
    let hosts = expand(&list)?;
    print_with(|out| hosts.iter().try_for_each(|host| writeln!(out, "{}", printable(host))))?;
    Ok(ExitCode::SUCCESS)
}

/// A list that starts with a slash is the path of a file of names.
fn host_list(list: Option<&str>, sorts: bool) -> Result<ExitCode> {
    let mut hosts = match list {
        None => return Ok(fail("too few arguments for keyword:show")),
        Some(path) if path.starts_with('/') => {
            let text = std::fs::read_to_string(path).into_diagnostic();
            expand(&text.wrap_err_with(|| format!("cannot read {path}"))?)?
        }
        Some(list) => expand(list)?,
    };
    if sorts {
        hostlist::sort(&mut hosts);
    }
    print(printable(&hostlist::compress(&hosts)))
}

/// The parameters that mean something here. None depends on the server.
fn config(wanted: Option<&str>) -> Result<ExitCode> {
    let parameters = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("ClusterName", CLUSTER_NAME.into()),
        ("GresTypes", "gpu".into()),
        ("JobRequeue", "1".into()),
        ("MaxArraySize", ARRAY_SIZE_MAX.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.as_secs())),
        ("MpiDefault", "none".into()),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", "CR_CPU_MEMORY".into()),
        ("SLURM_VERSION", String::from(RELEASE)),
    ];
    let is_wanted = |name: &str| wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name));
    let shown = parameters.iter().filter(|(name, _)| is_wanted(name));
    let lines: Vec<_> = shown.map(|(name, value)| format!("{name:23} = {value}")).collect();
    if let (Some(name), []) = (wanted, &lines[..]) {
        return Err(refusal(
            format_args!("the parameter {}", quoted(name)),
            "`scontrol show config` lists them",
        ));
    }
    print(format_args!(
        "Configuration data as of {}\n{}",
        display::instant(display::now()),
        lines.join("\n")
    ))
}

fn print_records(records: &[Vec<String>], one_line: bool) -> Result<()> {
    let (separator, end) = if one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
    print_with(|out| {
        records.iter().try_for_each(|lines| {
            let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
            write!(out, "{}{end}", lines.join(separator))
        })
    })
}

/// Slurm says this on stdout.
fn not_found(kind: &str, name: &str) -> Result<ExitCode> {
    print(format_args!("{kind} {} not found", printable(name))).map(|_| ExitCode::FAILURE)
}

fn partitions(name: Option<&str>, one_line: bool) -> Result<ExitCode> {
    let cluster = Cluster::fetch(&connect()?)?;
    let chosen = cluster.partitions_named(name).into_iter();
    let records: Vec<_> = chosen.map(|it| partition_lines(it, &cluster)).collect();
    match name {
        Some(name) if records.is_empty() => not_found("Partition", name),
        None if records.is_empty() => print("No partitions in the system"),
        _ => print_records(&records, one_line).map(|()| ExitCode::SUCCESS),
    }
}

fn partition_lines(partition: &Partition, cluster: &Cluster) -> Vec<String> {
    let (queue, nodes) = (&partition.queue, cluster.nodes_of(partition).collect::<Vec<_>>());
    let total = Amounts::sum(nodes.iter().map(|node| (node.capacity(), 1)));
    let limit = |seconds: Option<f64>, without: &str| {
        seconds.map_or(without.into(), |it| display::clock(it as i64))
    };
    let list = if nodes.is_empty() { "(null)".into() } else { hostlist::compress(&nodes) };
    let (default_time, max_time) =
        (limit(queue.default_time_limit, "NONE"), limit(queue.max_time_limit, "UNLIMITED"));
    let (is_default, state) = (
        if partition.is_default() { "YES" } else { "NO" },
        partition.availability().to_uppercase(),
    );
    vec![
        format!("PartitionName={}", partition.name),
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL".into(),
        format!("AllocNodes=ALL Default={is_default} QoS=N/A"),
        format!(
            "DefaultTime={default_time} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO"
        ),
        format!("MaxNodes=UNLIMITED MaxTime={max_time} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED"),
        format!("Nodes={list}"),
        format!(
            "PriorityJobFactor=1 PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO",
            queue.priority
        ),
        "OverTimeLimit=NONE".into(),
        format!(
            "State={state} TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE",
            total.cpus, total.nodes
        ),
        "JobDefaults=(null)".into(),
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".into(),
        format!("TRES={}", Amounts::list(&total.trackable(Scale::Exact))),
    ]
}

fn nodes(list: Option<&str>, one_line: bool) -> Result<ExitCode> {
    let cluster = Cluster::fetch(&connect()?)?;
    let (mut chosen, mut unknown) = (Vec::new(), None);
    match list {
        None if cluster.nodes.is_empty() => return print("No nodes in the system"),
        None => chosen.extend(&cluster.nodes),
        Some(list) => {
            for name in expand(list)? {
                match cluster.nodes.binary_search_by(|node| hostlist::compare(&node.0.name, &name))
                {
                    Ok(position) => chosen.push(&cluster.nodes[position]),
                    Err(_) => unknown = unknown.or(Some(name)),
                }
            }
        }
    }
    let records: Vec<_> = chosen.into_iter().map(|node| node_lines(node, &cluster)).collect();
    print_records(&records, one_line)?;
    unknown.map_or(Ok(ExitCode::SUCCESS), |name| not_found("Node", &name))
}

fn node_lines(node: &Node, cluster: &Cluster) -> Vec<String> {
    let (name, capacity, allocated) = (&node.0.name, node.capacity(), node.allocated());
    let load = node.load().map_or("N/A".into(), |load| format!("{load:.2}"));
    let free = node.free_mebibytes().map_or("N/A".into(), |free| free.to_string());
    let partitions = cluster.partitions.iter().filter(|partition| partition.has(node));
    let partitions: Vec<_> = partitions.map(|partition| partition.name.as_str()).collect();
    let trackable = |amounts: Amounts, left_out: &[&str]| {
        let mut all = amounts.trackable(Scale::Exact);
        all.retain(|(name, amount)| !left_out.contains(name) && amount != "0");
        Amounts::list(&all)
    };
    let cpus = capacity.cpus;
    let mut lines = vec![
        format!("NodeName={name} CoresPerSocket=1 "),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad={load}", allocated.cpus),
        format!("AvailableFeatures={}", node.features()),
        format!("ActiveFeatures={}", node.features()),
        format!("Gres={}", node.gres()),
        format!("NodeAddr={name} NodeHostName={name} Version={RELEASE}"),
        format!(
            "RealMemory={} AllocMem={} FreeMem={free} Sockets={cpus} Boards=1",
            capacity.mebibytes, allocated.mebibytes
        ),
        format!(
            "State={} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
            node.complete_state()
        ),
        format!("Partitions={} ", partitions.join(",")),
        format!("CfgTRES={}", trackable(capacity, &["node"])),
        format!("AllocTRES={}", trackable(allocated, &["node", "billing"])),
    ];
    lines.extend(node.reason().map(|reason| format!("Reason={reason}")));
    lines
}
