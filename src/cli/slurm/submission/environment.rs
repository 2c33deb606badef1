//! The variables that stand for options, and those that a job is given at its submission.

use std::collections::BTreeMap;
use std::ffi::OsString;

use miette::{IntoDiagnostic, Result, miette};

use crate::cli::run::environment;
use crate::cli::slurm::job::Summary;
use crate::cli::slurm::options::{Memory, OpenMode, Options};

/// A variable's name after its prefix, and the option that takes its value.
const INPUTS: [(&str, &str); 27] = [
    ("ACCOUNT", "account"),
    ("CLUSTERS", "clusters"),
    ("CONSTRAINT", "constraint"),
    ("CONTAINER", "container"),
    ("CORE_SPEC", "core-spec"),
    ("CPUS_PER_GPU", "cpus-per-gpu"),
    ("DISTRIBUTION", "distribution"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
    ("GPUS_PER_TASK", "gpus-per-task"),
    ("GPU_BIND", "gpu-bind"),
    ("GRES", "gres"),
    ("GRES_FLAGS", "gres-flags"),
    ("HINT", "hint"),
    ("JOB_NAME", "job-name"),
    ("MEM_BIND", "mem-bind"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("MEM_PER_GPU", "mem-per-gpu"),
    ("MEM_PER_NODE", "mem"),
    ("OPEN_MODE", "open-mode"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("RESERVATION", "reservation"),
    ("SIGNAL", "signal"),
    ("THREADS_PER_CORE", "threads-per-core"),
    ("TIMELIMIT", "time"),
    ("WCKEY", "wckey"),
];

const SBATCH_INPUTS: [(&str, &str); 5] = [
    ("ARRAY_INX", "array"),
    ("ERROR", "error"),
    ("EXPORT", "export"),
    ("INPUT", "input"),
    ("OUTPUT", "output"),
];

/// These count if they are set at all.
const SBATCH_FLAGS: [(&str, &str); 7] = [
    ("EXCLUSIVE", "exclusive"),
    ("GET_USER_ENV", "get-user-env"),
    ("IGNORE_PBS", "ignore-pbs"),
    ("NO_REQUEUE", "no-requeue"),
    ("OVERCOMMIT", "overcommit"),
    ("REQUEUE", "requeue"),
    ("WAIT", "wait"),
];

/// Whole names.
const SRUN_INPUTS: [(&str, &str); 6] = [
    ("SLURM_JOB_NUM_NODES", "nodes"),
    ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_NNODES", "nodes"),
    ("SLURM_NTASKS", "ntasks"),
    ("SLURM_NTASKS_PER_NODE", "ntasks-per-node"),
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
];

/// The options that variables like `SBATCH_PARTITION` stand for.
pub fn sbatch_options() -> Vec<OsString> {
    let is_set = |name| std::env::var_os(format!("SBATCH_{name}")).is_some();
    let flags = SBATCH_FLAGS.iter().filter(|(name, _)| is_set(name));
    valued("SLURM_", &[("CLUSTERS", "clusters")])
        .chain(valued("SBATCH_", &INPUTS))
        .chain(valued("SBATCH_", &SBATCH_INPUTS))
        .chain(flags.map(|(_, option)| format!("--{option}").into()))
        .collect()
}

/// The same for an `srun` outside any job.
pub fn srun_options() -> Vec<OsString> {
    valued("SLURM_", &INPUTS).chain(valued("", &SRUN_INPUTS)).collect()
}

fn valued(prefix: &str, inputs: &[(&str, &str)]) -> impl Iterator<Item = OsString> {
    inputs.iter().filter_map(move |(name, option)| {
        let mut word = OsString::from(format!("--{option}="));
        word.push(std::env::var_os(format!("{prefix}{name}")).filter(|value| !value.is_empty())?);
        Some(word)
    })
}

/// The variables that `--export` passes on.
pub fn exported(export: Option<&str>) -> Result<BTreeMap<String, String>> {
    let own = environment();
    let items = split_outside_quotes(export.unwrap_or("ALL"));
    let is_word = |item: &str, word: &str| item.eq_ignore_ascii_case(word);
    let mut variables =
        if items.iter().any(|item| is_word(item, "ALL")) { own.clone() } else { minimal(&own) };
    for item in
        items.iter().filter(|item| !["", "ALL", "NONE", "NIL"].iter().any(|w| is_word(item, w)))
    {
        match item.split_once('=') {
            Some(("", _)) => return Err(miette!("--export: a variable has no name")),
            Some((name, value)) => drop(variables.insert(name.into(), value.into())),
            None => variables.extend(own.get(item).map(|value| (item.clone(), value.clone()))),
        }
    }
    Ok(variables)
}

/// What a job needs to find Slurm's commands, which are in no standard directory.
fn minimal(own: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut path = own.get("PATH").into_iter().flat_map(|path| path.split(':'));
    let links = path
        .find(|entry| entry.starts_with('/') && std::path::Path::new(entry).join("srun").exists());
    let path = links.map(|links| format!("{links}:/usr/local/bin:/usr/bin:/bin"));
    path.map(|path| ("PATH".into(), path)).into_iter().collect()
}

fn split_outside_quotes(text: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match c {
            '\'' | '"' if quote == Some(c) => quote = None,
            '\'' | '"' if quote.is_none() && item.ends_with('=') => quote = Some(c),
            ',' if quote.is_none() => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}

/// The variables that repeat a job's options, and say where it was submitted.
pub fn echoes(
    options: &Options,
    memory: Option<Memory>,
    summary: &Summary,
) -> Result<BTreeMap<String, String>> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let says_ranks =
        options.ntasks.or(options.ntasks_per_node).or(options.ntasks_per_gpu).is_some();
    let ranks: u32 = summary.shares.iter().map(|share| share.nodes * share.ranks).sum();
    let memory = match memory {
        Some(Memory::PerCpu(amount)) => ("MEM_PER_CPU", Some(amount)),
        Some(Memory::PerGpu(amount)) => ("MEM_PER_GPU", Some(amount)),
        Some(Memory::Total(amount)) => ("MEM_PER_NODE", Some(amount).filter(|&amount| amount > 0)),
        None => ("MEM_PER_NODE", None),
    };
    let host = nix::unistd::gethostname().into_diagnostic()?;
    let open_mode = options.open_mode.map(|mode| if mode == OpenMode::Append { "a" } else { "t" });
    let variables = [
        ("CPUS_PER_GPU", text(options.cpus_per_gpu)),
        ("CPUS_PER_TASK", text(options.cpus_per_task)),
        ("DISTRIBUTION", options.distribution.clone()),
        ("EXPORT_ENV", options.export.clone().filter(|list| !list.eq_ignore_ascii_case("ALL"))),
        ("GPUS", text(options.gpus.as_ref())),
        ("GPUS_PER_NODE", text(options.gpus_per_node.as_ref())),
        ("GPUS_PER_TASK", text(options.gpus_per_task.as_ref())),
        ("JOB_ACCOUNT", options.account.clone()),
        ("JOB_DEPENDENCY", options.dependency.clone()),
        (memory.0, text(memory.1)),
        ("NPROCS", text(says_ranks.then_some(ranks))),
        ("NTASKS", text(says_ranks.then_some(ranks))),
        ("NTASKS_PER_GPU", text(options.ntasks_per_gpu)),
        ("NTASKS_PER_NODE", text(options.ntasks_per_node)),
        ("OPEN_MODE", text(open_mode)),
        ("OVERCOMMIT", text(options.overcommit.then_some(1))),
        ("SUBMIT_DIR", text(std::env::current_dir().ok().as_ref().map(|path| path.display()))),
        ("SUBMIT_HOST", text(Some(host.display()))),
    ];
    let named = |(name, value): (&str, Option<String>)| Some((format!("SLURM_{name}"), value?));
    Ok(variables.into_iter().filter_map(named).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_value_may_have_commas() {
        assert_eq!(split_outside_quotes("ALL,A='1,2',B=it's,C"), ["ALL", "A=1,2", "B=it's", "C"]);
    }
}
