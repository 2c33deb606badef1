//! The variables that belong to a rank's node, and so never travel between nodes.

use std::ffi::OsStr;

use super::protocol::{Launch, Rank};
use crate::cli::slurm::allocation::{Environment, GPU_INDICES, VISIBLE_GPUS, set};
use crate::spec::STEP_VARIABLE;

pub const INTERFACE_VARIABLE: &str = "GLOO_SOCKET_IFNAME";

/// These include the task's token.
pub fn belongs_to_node(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"ALLOTTER_")
        || name == VISIBLE_GPUS
        || name == "CUDA_DEVICE_ORDER"
}

/// A rank's whole environment. `node` is that of the job's task on the rank's node.
pub fn of_rank(launch: &Launch, rank: &Rank, node: &Environment) -> Environment {
    let mut all = launch.environment.clone();
    let own = node.iter().filter(|(name, _)| belongs_to_node(name));
    all.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    let interface = OsStr::new(INTERFACE_VARIABLE);
    if let (Some(given), Some(own)) = (all.get_mut(interface), node.get(interface))
        && Some(&*given) == launch.aliases.interface.as_ref()
    {
        given.clone_from(own);
    }
    let chosen = |name: &str| -> Vec<&str> {
        let list = node.get(OsStr::new(name)).and_then(|list| list.to_str()).unwrap_or_default();
        let is_chosen = |at| rank.gpus.as_ref().is_none_or(|gpus| gpus.contains(&at));
        (0..)
            .zip(list.split_terminator(','))
            .filter(|gpu| is_chosen(gpu.0))
            .map(|gpu| gpu.1)
            .collect()
    };
    let (visible, indices) = (chosen(VISIBLE_GPUS), chosen(GPU_INDICES));
    if rank.gpus.is_some() {
        set(&mut all, VISIBLE_GPUS, visible.join(","));
        set(&mut all, GPU_INDICES, indices.join(","));
    }
    if !visible.is_empty() {
        set(&mut all, "SLURM_STEP_GPUS", indices.join(","));
        all.entry("SLURM_GPUS_ON_NODE".into()).or_insert(visible.len().to_string().into());
    }
    set(&mut all, STEP_VARIABLE, &launch.step);
    set(&mut all, "SLURM_PROCID", rank.id);
    set(&mut all, "SLURM_LOCALID", rank.local_id);
    all
}
