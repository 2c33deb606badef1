//! Reads what a step asks of its job from `srun`'s options, and its defaults from the job.

use miette::{Result, bail, ensure, miette};

use super::ledger::{Cpus, Demand, Gpus, Memory};
use crate::cli::slurm::allocation::{Allocation, task_variable};
use crate::cli::slurm::command_line::refusal;
use crate::cli::slurm::options::{self, Options, Srun};
use crate::cli::slurm::{hostlist, say};

/// All of the job's ranks, on all of its nodes.
pub fn whole(job: &Allocation) -> Demand {
    Demand {
        ranks: job.nodes.iter().map(|node| node.share.ranks).sum(),
        node_count: job.nodes.len(),
        eligible: (0..job.nodes.len()).collect(),
        ..Demand::default()
    }
}

pub fn of(srun: &Srun, job: &Allocation) -> Result<Demand> {
    let options = &srun.options;
    let warn = |text: String| {
        if !options.quiet {
            say("srun", text);
        }
    };
    check_job_options(options, warn)?;
    let (mut eligible, mut required) = eligible_nodes(srun, job)?;
    let mut node_count = eligible.len();
    if let Some(asked) = options.nodes {
        let (had, min) = (eligible.len(), asked.min as usize);
        ensure!(min <= had, "Only allocated {had} nodes asked for {min}");
        node_count = had.min(asked.max as usize);
    }
    let mut gpus = gpus(options)?;
    if let Gpus::Total(total @ 1..) = gpus
        && options.nodes.is_none()
    {
        node_count = node_count.min(total as usize).max(required);
    }
    let ranks = options.ntasks.unwrap_or_else(|| default_ranks(options, job, node_count, gpus));
    if let (Some(per_gpu), Gpus::Shared) = (options.ntasks_per_gpu, gpus) {
        gpus = Gpus::Total(ranks.div_ceil(per_gpu));
    }
    if (ranks as usize) < node_count {
        warn(format!(
            "Warning: can't run {ranks} processes on {node_count} nodes, setting nnodes to {ranks}"
        ));
        node_count = ranks as usize;
    }
    if node_count < required {
        eligible.truncate(required);
        required = 0;
    }
    let mut ranks_per_node = options.ntasks_per_node;
    if let Some(limit) = ranks_per_node.take_if(|limit| ranks.div_ceil(node_count as u32) > *limit)
    {
        warn(format!(
            "Warning: {node_count} nodes cannot hold {ranks} tasks with --ntasks-per-node={limit}, so that is ignored"
        ));
    }
    let cpus = match (options.cpus_per_task, options.cpus_per_gpu) {
        (Some(count), _) => Cpus::PerRank(count),
        (None, Some(count)) => Cpus::PerGpu(count),
        _ if srun.step.exact || options.exclusive.is_some() => Cpus::PerRank(1),
        _ => Cpus::All,
    };
    // Steps that run side by side must not share the GPUs that the job has for each task.
    if let (Gpus::Shared, Cpus::PerRank(_)) = (gpus, cpus)
        && let Some(each) = job.option::<options::Gpus>("SLURM_GPUS_PER_TASK")
    {
        gpus = Gpus::PerRank(each.count);
    }
    let memory = (options.mem.map(Memory::PerNode))
        .or(options.mem_per_cpu.map(Memory::PerCpu))
        .or(options.mem_per_gpu.map(Memory::PerGpu))
        .unwrap_or_default();
    let (overlap, overcommit) = (srun.step.overlap, options.overcommit);
    Ok(Demand {
        ranks,
        node_count,
        eligible,
        required,
        ranks_per_node,
        cpus,
        gpus,
        memory,
        overlap,
        overcommit,
    })
}

/// A script may change the variables, and Snakemake removes them.
fn default_ranks(options: &Options, job: &Allocation, node_count: usize, gpus: Gpus) -> u32 {
    let nodes = node_count as u32;
    let inherited = |name| task_variable(name).ok().or(job.option(name)).filter(|&count| count > 0);
    let gpu_count = match gpus {
        Gpus::Total(total) => total,
        Gpus::PerNode(count) => count.saturating_mul(nodes),
        Gpus::Shared | Gpus::PerRank(_) => job.nodes.iter().map(|node| node.share.gpus).sum(),
    };
    let per_node = |count: u32| count.saturating_mul(nodes);
    (options.ntasks_per_node.map(per_node))
        .or(options.ntasks_per_gpu.map(|count| count.saturating_mul(gpu_count.max(1))))
        .or_else(|| inherited("SLURM_NTASKS"))
        .or_else(|| inherited("SLURM_NTASKS_PER_NODE").map(per_node))
        .unwrap_or_else(|| if node_count == job.nodes.len() { whole(job).ranks } else { nodes })
}

/// The nodes that the step may use, and how many at the start of that list it must use.
fn eligible_nodes(srun: &Srun, job: &Allocation) -> Result<(Vec<usize>, usize)> {
    let names = |list: &Option<String>| {
        hostlist::expand(list.as_deref().unwrap_or_default()).map_err(|error| miette!("{error}"))
    };
    let (named, excluded) = (names(&srun.options.nodelist)?, names(&srun.options.exclude)?);
    if let Some(name) = named.iter().find(|name| job.nodes.iter().all(|node| node.name != **name)) {
        bail!(
            help = format!("the job does not have the node {name}"),
            "Unable to create step for job {}: Requested node configuration is not available",
            job.id
        );
    }
    let (mut eligible, others): (Vec<_>, Vec<_>) = (srun.step.relative.unwrap_or(0)
        ..job.nodes.len())
        .filter(|&node| !excluded.contains(&job.nodes[node].name))
        .partition(|&node| named.contains(&job.nodes[node].name));
    let is_kept = |name: &String| eligible.iter().any(|&node| job.nodes[node].name == *name);
    ensure!(named.iter().all(is_kept), "--exclude or --relative leaves out a node of --nodelist");
    let mut required = eligible.len();
    eligible.extend(others);
    ensure!(!eligible.is_empty(), "--exclude or --relative leaves none of the job's nodes");
    if srun.step.relative.is_some() {
        required = required.max(1);
    }
    Ok((eligible, required))
}

/// Models are not told apart, since all of a job's GPUs on a node have the same.
fn gpus(options: &Options) -> Result<Gpus> {
    let mut per_node = options.gpus_per_node.as_ref().map(|gpus| gpus.count);
    for item in options.gres.iter().flat_map(|list| list.split(',')) {
        let (name, rest) = item.split_once(':').unwrap_or((item, ""));
        per_node = Some(match name {
            "none" => 0,
            "gpu" => rest.parse().map_or(1, |gpus: options::Gpus| gpus.count),
            _ => {
                let help = "steps share all of their job's resources but its CPUs, GPUs and memory";
                return Err(refusal(format_args!("--gres={name} for a step"), help));
            }
        });
    }
    Ok((options.gpus_per_task.as_ref().map(|gpus| Gpus::PerRank(gpus.count)))
        .or(per_node.map(Gpus::PerNode))
        .or(options.gpus.as_ref().map(|gpus| Gpus::Total(gpus.count)))
        .unwrap_or_default())
}

/// Deals with the options that apply only to a new job.
fn check_job_options(options: &Options, warn: impl Fn(String)) -> Result<()> {
    options.trivial.check_binding()?;
    for (name, is_given) in [
        ("begin", options.begin.is_some()),
        ("constraint", options.constraint.is_some()),
        ("dependency", options.dependency.is_some()),
        ("hold", options.hold),
        ("mincpus", options.mincpus.is_some()),
        ("signal", options.signal.is_some()),
    ] {
        if is_given {
            return Err(refusal(format_args!("--{name} for a step"), "give it to the job instead"));
        }
    }
    for (name, is_given) in [
        ("account", options.account.is_some()),
        ("clusters", options.trivial.clusters.is_some()),
        ("nice", options.nice.is_some()),
        ("partition", options.partition.is_some()),
        ("priority", options.priority.is_some()),
        ("qos", options.trivial.qos.is_some()),
    ] {
        if is_given {
            warn(format!("Warning: --{name} has no effect inside a job"));
        }
    }
    Ok(())
}
