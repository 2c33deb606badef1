//! What this machine has to offer, within the limits of this process's control group.

use std::process::{Command, Stdio};

use miette::{IntoDiagnostic, Result, WrapErr};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::spec::Amounts;

pub(super) const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// Tasks at once, unless the machine has more CPUs than this. Without a bound, a large count of
/// tasks that ask for nothing would all start together.
const TASKS_MAX: i64 = 512;

pub fn detect_resources() -> Result<Amounts> {
    measure().into_diagnostic().wrap_err("cannot measure this machine")
}

fn measure() -> std::io::Result<Amounts> {
    let cpus = std::thread::available_parallelism()?.get() as i64;
    let memory = i64::try_from(memory().map_err(std::io::Error::other)?).unwrap_or(i64::MAX);
    let gpus = count_gpus().min(allowed_gpus().map_or(usize::MAX, |allowed| allowed.len()));
    let amounts =
        [("cpu", cpus), ("memory", memory), ("gpu", gpus as i64), ("slots", cpus.max(TASKS_MAX))];
    Ok(amounts.into_iter().collect())
}

fn count_gpus() -> usize {
    let mut query = Command::new("nvidia-smi");
    query.args(["--query-gpu=index", "--format=csv,noheader"]).stdin(Stdio::null());
    let Ok(answer) = query.output() else { return 0 };
    let text = String::from_utf8_lossy(&answer.stdout);
    if !answer.status.success() {
        tracing::warn!("no GPU is offered, since nvidia-smi failed: {:?}", text.trim());
        return 0;
    }
    text.lines().filter(|line| !line.trim().is_empty()).count()
}

/// Those that the agent itself is kept to, if it is. CUDA reads the list up to a negative number.
fn allowed_gpus() -> Option<Vec<String>> {
    let list = std::env::var(VISIBLE_GPUS).ok()?;
    let names = list.split(',').map(str::trim);
    Some(
        names
            .take_while(|name| !name.is_empty() && !name.starts_with('-'))
            .map(Into::into)
            .collect(),
    )
}

/// What CUDA calls these devices of the node.
pub(super) fn gpu_names(numbers: &[u32]) -> String {
    let allowed = allowed_gpus();
    let name = |&number: &u32| match &allowed {
        Some(allowed) => allowed.get(number as usize).cloned(),
        None => Some(number.to_string()),
    };
    numbers.iter().filter_map(name).collect::<Vec<_>>().join(",")
}

fn memory() -> Result<u64, sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory();
    let me = sysinfo::get_current_pid()?;
    let nothing = ProcessRefreshKind::nothing();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[me]), false, nothing);
    let limits = system.process(me).and_then(sysinfo::Process::cgroup_limits);
    Ok(limits.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()))
}
