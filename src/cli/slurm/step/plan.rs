//! Turns a step's parts into what each node is to start: the ranks, their variables and their files.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, Result, WrapErr};
use nix::sys::stat::{Mode, umask};

use super::ledger::Part;
use super::protocol::{Aliases, Launch, Rank};
use super::rank;
use super::variables::belongs_to_node;
use crate::cli::slurm::allocation::{Allocation, Environment, repeated, set};
use crate::cli::slurm::options::{OpenMode, Srun};
use crate::cli::slurm::patterns::Subject;
use crate::cli::slurm::{hostlist, submission};

/// Where one of a rank's streams leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// To that same stream of `srun`.
    Srun,
    /// To a file that `srun` opens.
    SrunFile(PathBuf),
    /// To a file that is opened on the rank's node.
    NodeFile(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Routes {
    pub stdin: Route,
    pub stdout: Route,
    pub stderr: Route,
}

#[derive(Debug)]
pub struct Plan {
    /// The step's id, like `42.0`.
    pub name: String,
    pub nodes: Vec<NodePlan>,
    /// By rank.
    pub routes: Vec<Routes>,
    pub append: bool,
}

#[derive(Debug)]
pub struct NodePlan {
    /// The node's position in the job.
    pub node: usize,
    pub name: String,
    pub launch: Launch,
}

#[derive(Debug)]
pub struct Step<'a> {
    pub srun: &'a Srun,
    pub job: &'a Allocation,
    pub id: u32,
    pub parts: &'a [Part],
    pub aliases: &'a Aliases,
}

impl Step<'_> {
    pub fn plan(&self) -> Result<Plan> {
        let options = &self.srun.options;
        let here = env::current_dir().into_diagnostic().wrap_err("cannot find this directory")?;
        let directory = options.chdir.as_ref().map_or(here.clone(), |chdir| here.join(chdir));
        let mask = umask(Mode::empty());
        umask(mask);
        let mut common = self.environment()?;
        set(&mut common, "SLURM_UMASK", format_args!("{:04o}", mask.bits()));
        let name = format!("{}.{}", self.job.id, self.id);
        let append = options.open_mode == Some(OpenMode::Append);
        let (mut nodes, mut routes) = (Vec::new(), Vec::new());
        for (node_id, (part, ids)) in self.parts.iter().zip(self.rank_ids()?).enumerate() {
            let node = &self.job.nodes[part.node].name;
            let mut environment = common.clone();
            let list: Vec<_> = ids.iter().map(u32::to_string).collect();
            set(&mut environment, "SLURM_GTIDS", list.join(","));
            set(&mut environment, "SLURM_NODEID", node_id);
            set(&mut environment, "SLURM_CPUS_ON_NODE", part.cpus);
            set(&mut environment, "SLURMD_NODENAME", node);
            set(&mut environment, "SLURM_TOPOLOGY_ADDR", node);
            if let Some(gpus) = part.gpus.as_ref().filter(|gpus| !gpus.is_empty()) {
                set(&mut environment, "SLURM_GPUS_ON_NODE", gpus.len());
            }
            let mut ranks = Vec::new();
            for (local_id, id) in (0..).zip(ids) {
                let subject =
                    Subject { job: self.job, step: Some(self.id), rank: id, node_id, node };
                let own = self.routes(subject, &directory);
                let [stdin, stdout, stderr] = [&own.stdin, &own.stdout, &own.stderr].map(|route| {
                    if let Route::NodeFile(path) = route { Some(path.clone()) } else { None }
                });
                let gpus = self.gpus(part, local_id);
                ranks.push(Rank { id, local_id, gpus, stdin, stdout, stderr });
                routes.push((id, own));
            }
            let launch = Launch {
                step: name.clone(),
                command: self.srun.command.clone(),
                directory: directory.clone(),
                umask: mask.bits(),
                soft_limits: rank::soft_limits()?,
                environment,
                aliases: self.aliases.clone(),
                append,
                ranks,
            };
            nodes.push(NodePlan { node: part.node, name: node.clone(), launch });
        }
        routes.sort_by_key(|&(id, _)| id);
        Ok(Plan { name, nodes, routes: routes.into_iter().map(|(_, own)| own).collect(), append })
    }

    /// For each part. Rank 0 is always on the first.
    fn rank_ids(&self) -> Result<Vec<Vec<u32>>> {
        let slots = self.parts.iter().enumerate();
        let mut slots: Vec<_> =
            slots.flat_map(|(at, part)| (0..part.ranks).map(move |local| (at, local))).collect();
        if self.srun.options.is_cyclic()? {
            slots.sort_by_key(|&(_, local)| local);
        }
        let mut ids = vec![Vec::new(); self.parts.len()];
        for (id, (at, _)) in (0..).zip(slots) {
            ids[at].push(id);
        }
        Ok(ids)
    }

    /// Only the step's own `--gpus-per-task` hides some of its GPUs from a rank.
    fn gpus(&self, part: &Part, local_id: u32) -> Option<Vec<u32>> {
        let gpus = part.gpus.as_ref()?.iter().copied();
        Some(match &self.srun.options.gpus_per_task {
            Some(each) => {
                gpus.skip((local_id * each.count) as usize).take(each.count as usize).collect()
            }
            None => gpus.collect(),
        })
    }

    fn routes(&self, subject: Subject, directory: &Path) -> Routes {
        let options = &self.srun.options;
        let nowhere = || Route::NodeFile("/dev/null".into());
        // Labels are added by `srun`, so labelled output must pass through it.
        let route = |pattern: Option<&str>, is_labelled: bool| match pattern {
            _ if self.srun.pty => nowhere(),
            None => Route::Srun,
            Some(word) if word.eq_ignore_ascii_case("all") || word == "-" => Route::Srun,
            Some(word) if word.eq_ignore_ascii_case("none") => nowhere(),
            Some(pattern) => match pattern.parse::<u32>() {
                Ok(only) if only == subject.rank => Route::Srun,
                Ok(_) => nowhere(),
                Err(_) if subject.varies(pattern) && !is_labelled => {
                    Route::NodeFile(directory.join(subject.expand(pattern)))
                }
                Err(_) => Route::SrunFile(directory.join(subject.expand(pattern))),
            },
        };
        let (output, error) = (options.output.as_deref(), options.error.as_deref());
        Routes {
            stdin: route(options.input.as_deref(), false),
            stdout: route(output, self.srun.label),
            stderr: route(error.or(output), self.srun.label),
        }
    }

    /// The variables that all ranks have in common.
    fn environment(&self) -> Result<Environment> {
        let options = &self.srun.options;
        let mut all = self.job.variables();
        all.extend(exported(options.export.as_deref())?);
        all.retain(|name, _| !belongs_to_node(name));
        for name in ["SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"] {
            all.remove(OsStr::new(name));
        }
        all.entry("TMPDIR".into()).or_insert_with(|| "/tmp".into());
        let names: Vec<_> = self.parts.iter().map(|part| &self.job.nodes[part.node].name).collect();
        let ranks: u32 = self.parts.iter().map(|part| part.ranks).sum();
        let per_node = repeated(self.parts.iter().map(|part| part.ranks));
        let is_cyclic =
            options.is_cyclic()? || options.distribution.is_none() && ranks as usize == names.len();
        for (names, value) in [
            (&["SLURM_STEP_ID", "SLURM_STEPID"][..], self.id.to_string()),
            (&["SLURM_STEP_NODELIST"], hostlist::compress(&names)),
            (&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"], names.len().to_string()),
            (&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"], ranks.to_string()),
            (&["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"], per_node),
            (&["SLURM_DISTRIBUTION"], if is_cyclic { "cyclic" } else { "block" }.into()),
        ] {
            for name in names {
                set(&mut all, name, &value);
            }
        }
        for (name, value) in [
            ("SLURM_JOB_NAME", options.job_name.clone()),
            ("SLURM_CPUS_PER_TASK", options.cpus_per_task.map(|count| count.to_string())),
            ("SLURM_NTASKS_PER_NODE", options.ntasks_per_node.map(|count| count.to_string())),
            ("SLURM_LABELIO", self.srun.label.then(|| "1".into())),
        ] {
            if let Some(value) = value {
                set(&mut all, name, value);
            }
        }
        Ok(all)
    }
}

/// What `--export` passes on of this process's environment. Slurm's own variables always pass.
fn exported(list: Option<&str>) -> Result<Environment> {
    let is_passed = |name: &OsStr| list.is_none() || name.as_encoded_bytes().starts_with(b"SLURM");
    let mut all: Environment = env::vars_os().filter(|(name, _)| is_passed(name)).collect();
    if list.is_some() {
        all.extend(
            submission::exported(list)?
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
    }
    Ok(all)
}
