//! What a running job has, as its own tasks learn it, and Slurm's variables for that.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::str::FromStr;

use miette::{Result, ensure, miette};
use nix::unistd::{getgid, getuid};
use serde::{Deserialize, Serialize};

use super::ids::{Indices, element_id};
use super::job::{CLUSTER_NAME, Payload, Share};
use super::units::MEBIBYTE;
use super::{connect, hostlist, queues};
use crate::agent::own_user;

pub type Environment = BTreeMap<OsString, OsString>;

pub const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";
pub const GPU_INDICES: &str = "ALLOTTER_GPU_INDICES";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Allocation {
    /// `SLURM_JOB_ID`, which is the app's id unless this is an array's element.
    pub id: u64,
    pub app: u64,
    pub array: Option<Element>,
    pub name: String,
    pub user: String,
    pub partition: String,
    /// The script runs on the first.
    pub nodes: Vec<Node>,
    /// [`Payload::variables`].
    pub options: BTreeMap<String, String>,
    pub restarts: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Element {
    pub index: u32,
    pub of: Indices,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub share: Share,
}

/// A variable that the agent gives every task.
pub fn task_variable<T: FromStr>(name: &str) -> Result<T> {
    let value = env::var(name).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| miette!("{name} is not set, so this is not a job's task"))
}

pub fn set(environment: &mut Environment, name: &str, value: impl ToString) {
    environment.insert(name.into(), value.to_string().into());
}

/// Counts for each node, like `2(x3),1`.
pub fn repeated(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<_> = counts.collect();
    let run = |run: &[u32]| match run.len() {
        1 => run[0].to_string(),
        length => format!("{}(x{length})", run[0]),
    };
    counts.chunk_by(PartialEq::eq).map(run).collect::<Vec<_>>().join(",")
}

impl Allocation {
    /// Call it in the task that runs the script.
    pub fn of_this_task(payload: &Payload) -> Result<Self> {
        let (app, task) = (task_variable("ALLOTTER_APP_ID")?, task_variable("ALLOTTER_TASK")?);
        let array = payload.summary.array.clone().map(|of| {
            let index = of.index_of(task).ok_or_else(|| miette!("task {task} has no index"));
            index.map(|index| Element { index, of })
        });
        let shares = payload.summary.shares.iter();
        let shares: Vec<_> = shares.flat_map(|share| vec![*share; share.nodes as usize]).collect();
        let names = if shares.len() > 1 { "ALLOTTER_PEERS" } else { "ALLOTTER_NODE" };
        let names: String = task_variable(names)?;
        let node = |(name, share): (&str, _)| Node { name: name.into(), share };
        let mut nodes: Vec<_> = names.split(',').zip(shares).map(node).collect();
        ensure!(
            !nodes.is_empty() && nodes.iter().all(|node| !node.name.is_empty()),
            "some of the job's nodes do not run it"
        );
        if payload.exclusive {
            widen_to_whole_nodes(&mut nodes);
        }
        Ok(Self {
            id: if array.is_some() { element_id(app, task) } else { app },
            app,
            array: array.transpose()?,
            name: payload.name.clone(),
            user: own_user(),
            partition: queues::name(
                &task_variable::<String>("ALLOTTER_PARTITION")?,
                &task_variable::<String>("ALLOTTER_QUEUE")?,
            ),
            nodes,
            options: payload.variables.clone(),
            restarts: task_variable::<u32>("ALLOTTER_ATTEMPT")?.saturating_sub(1),
        })
    }

    pub fn option<T: FromStr>(&self, name: &str) -> Option<T> {
        self.options.get(name)?.parse().ok()
    }

    /// The variables that are the same for the script and for every rank.
    pub fn variables(&self) -> Environment {
        let mut all = Environment::new();
        let names: Vec<_> = self.nodes.iter().map(|node| &node.name).collect();
        let list = hostlist::compress(&names);
        for (name, value) in [
            ("SLURM_CLUSTER_NAME", CLUSTER_NAME.into()),
            ("SLURM_JOB_ID", self.id.to_string()),
            ("SLURM_JOBID", self.id.to_string()),
            ("SLURM_JOB_NAME", self.name.clone()),
            ("SLURM_JOB_USER", self.user.clone()),
            ("SLURM_JOB_PARTITION", self.partition.clone()),
            ("SLURM_JOB_UID", getuid().to_string()),
            ("SLURM_JOB_GID", getgid().to_string()),
            ("SLURM_JOB_QOS", "normal".into()),
            ("SLURM_JOB_NODELIST", list.clone()),
            ("SLURM_NODELIST", list),
            ("SLURM_JOB_NUM_NODES", names.len().to_string()),
            ("SLURM_JOB_CPUS_PER_NODE", repeated(self.nodes.iter().map(|node| node.share.cpus))),
            ("SLURM_NODE_ALIASES", "(null)".into()),
            ("SLURM_PRIO_PROCESS", "0".into()),
            ("SLURM_TOPOLOGY_ADDR_PATTERN", "node".into()),
        ] {
            set(&mut all, name, value);
        }
        if self.restarts > 0 {
            set(&mut all, "SLURM_RESTART_COUNT", self.restarts);
        }
        if let Some(Element { index, of }) = &self.array {
            let index_of = |task| of.index_of(task).unwrap_or_default();
            set(&mut all, "SLURM_ARRAY_JOB_ID", self.app);
            set(&mut all, "SLURM_ARRAY_TASK_ID", index);
            set(&mut all, "SLURM_ARRAY_TASK_COUNT", of.count());
            set(&mut all, "SLURM_ARRAY_TASK_MIN", index_of(0));
            set(&mut all, "SLURM_ARRAY_TASK_MAX", index_of(of.count() - 1));
            set(&mut all, "SLURM_ARRAY_TASK_STEP", of.step());
        }
        all
    }

    /// Adds all of Slurm's variables for the script, which is this process.
    pub fn describe_to_script(&self, environment: &mut Environment) {
        environment.extend(self.variables());
        let Node { name, share } = &self.nodes[0];
        // Without a number of ranks, Slurm gives as many as the CPUs would hold.
        let has_count = self.options.contains_key("SLURM_NTASKS");
        let cpus_per_rank = self.option("SLURM_CPUS_PER_TASK").unwrap_or(1);
        let ranks = |node: &Node| match node.share {
            Share { ranks, .. } if has_count => ranks,
            Share { ranks, cpus, .. } => ranks.max(cpus / cpus_per_rank),
        };
        set(environment, "SLURM_TASKS_PER_NODE", repeated(self.nodes.iter().map(ranks)));
        set(environment, "SLURM_NNODES", self.nodes.len());
        set(environment, "SLURM_CPUS_ON_NODE", share.cpus);
        set(environment, "SLURM_TASK_PID", std::process::id());
        set(environment, "ENVIRONMENT", "BATCH");
        for variable in ["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR", "HOSTNAME"] {
            set(environment, variable, name);
        }
        for variable in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"] {
            set(environment, variable, 0);
        }
        if share.gpus > 0 {
            set(environment, "SLURM_GPUS_ON_NODE", share.gpus);
            set(environment, "SLURM_JOB_GPUS", env::var(GPU_INDICES).unwrap_or_default());
        }
        environment.entry("TMPDIR".into()).or_insert_with(|| "/tmp".into());
        for (name, value) in &self.options {
            set(environment, name, value);
        }
    }
}

/// Only the server knows the nodes' sizes. If it is down, the job still has what it asked for.
fn widen_to_whole_nodes(nodes: &mut [Node]) {
    let records = connect().and_then(|client| match &*nodes {
        [only] => Ok(vec![client.node(&only.name)?]),
        _ => Ok(client.nodes()?),
    });
    let records = match records {
        Ok(records) => records,
        Err(error) => {
            let what = "the job's variables count only what it asked for, not its whole nodes";
            return crate::cli::console::notice(format_args!("{what}: {error}"));
        }
    };
    let sizes: BTreeMap<_, _> = records.iter().map(|node| (&*node.name, &node.resources)).collect();
    for Node { name, share } in nodes {
        let amount = |resource: &str| {
            sizes.get(name.as_str()).and_then(|size| size.0.get(resource)).map_or(0, |&n| n as u64)
        };
        share.cpus = share.cpus.max((amount("cpu") / 1000) as u32);
        share.gpus = share.gpus.max((amount("gpu") / 1000) as u32);
        share.mebibytes = share.mebibytes.max(amount("memory") / MEBIBYTE);
    }
}
