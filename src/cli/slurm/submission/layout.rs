//! How many nodes a job has, and what it asks for on each. The scheduler then chooses the nodes.

use std::collections::BTreeMap;

use miette::{Result, bail, ensure, miette};

use crate::cli::slurm::command_line::refusal;
use crate::cli::slurm::job::Share;
use crate::cli::slurm::options::{Memory, NodeCount, Options};
use crate::spec::wording::quoted;

/// Of a job's nodes, ranks, CPUs and GPUs, so that their products stay in range.
const COUNT_MAX: u64 = 1_000_000;

/// A node's capacity, or what a job needs of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub cpus: u64,
    pub gpus: u64,
    pub mebibytes: u64,
}

impl Size {
    pub fn holds(self, need: Self) -> bool {
        self.cpus >= need.cpus && self.gpus >= need.gpus && self.mebibytes >= need.mebibytes
    }
}

#[derive(Debug)]
pub struct Request<'a> {
    options: &'a Options,
    gpus_per_node: Option<u32>,
    pub gpu_models: Vec<String>,
    /// What `--gres` asks for on each node, but for GPUs.
    pub other_resources: Vec<(String, i64)>,
    pub memory: Option<Memory>,
    /// How many nodes `--nodelist` names.
    pub listed_nodes: u32,
}

impl<'a> Request<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let kinds = [&options.gpus, &options.gpus_per_node, &options.gpus_per_task];
        let mut request = Self {
            options,
            gpus_per_node: options.gpus_per_node.as_ref().map(|gpus| gpus.count),
            gpu_models: kinds.into_iter().filter_map(|gpus| gpus.as_ref()?.model.clone()).collect(),
            other_resources: Vec::new(),
            memory: options.memory()?,
            listed_nodes: 0,
        };
        let gres = options.gres.as_deref().filter(|list| !list.eq_ignore_ascii_case("none"));
        for entry in gres.unwrap_or_default().split(',').filter(|entry| !entry.is_empty()) {
            request.add_gres(entry)?;
        }
        let has_gpus = request.gpus_per_node.is_some() || kinds.iter().any(|gpus| gpus.is_some());
        let per_gpu = [
            ("--cpus-per-gpu", options.cpus_per_gpu.is_some()),
            ("--mem-per-gpu", options.mem_per_gpu.is_some()),
            ("--ntasks-per-gpu", options.ntasks_per_gpu.is_some()),
        ];
        if let Some((option, _)) = per_gpu.iter().find(|(_, is_given)| *is_given && !has_gpus) {
            bail!("{option} needs GPUs, from --gpus or --gres");
        }
        ensure!(
            options.cpus_per_gpu.and(options.cpus_per_task).is_none(),
            "--cpus-per-gpu is mutually exclusive with --cpus-per-task"
        );
        Ok(request)
    }

    /// Reads `NAME[:MODEL][:COUNT]`.
    fn add_gres(&mut self, entry: &str) -> Result<()> {
        let invalid =
            || miette!("Invalid generic resource (gres) specification: {}", quoted(entry));
        let bare = ["gres:", "gres/"].iter().find_map(|prefix| entry.strip_prefix(prefix));
        let (name, model, count) = match bare.unwrap_or(entry).split(':').collect::<Vec<_>>()[..] {
            [name] => (name, None, 1),
            [name, last] => count(last).map_or((name, Some(last), 1), |count| (name, None, count)),
            [name, model, last] => (name, Some(model), count(last).ok_or_else(invalid)?),
            _ => return Err(invalid()),
        };
        if name == "gpu" {
            let count = u32::try_from(count).map_err(|_| invalid())?;
            if self.gpus_per_node.replace(count).is_some_and(|other| other != count) {
                return Err(refusal(
                    "asking twice for GPUs on each node",
                    "give one count and model",
                ));
            }
            self.gpu_models.extend(model.map(String::from));
        } else if model.is_some() || ["cpu", "memory", "slots"].contains(&name) {
            return Err(invalid());
        } else if count > 0 {
            self.other_resources.push((name.into(), count));
        }
        Ok(())
    }

    /// Where the options leave the number of nodes open, it is the fewest among `sizes` that hold the job.
    pub fn lay_out(
        &self,
        sizes: impl FnOnce() -> Result<Vec<Size>>,
        warn: impl Fn(&str),
    ) -> Result<Vec<Share>> {
        let NodeCount { min, max } = self.node_counts(warn)?;
        let mut nodes = min;
        if min < max {
            let mut counts = BTreeMap::<_, u32>::new();
            for size in sizes()? {
                *counts.entry(size).or_default() += 1;
            }
            let fitting = |nodes| -> u32 {
                let need = self.on_node(nodes, 0).1;
                counts.iter().filter(|(size, _)| size.holds(need)).map(|(_, count)| count).sum()
            };
            // A job that is larger than the cluster waits for more nodes like those that there are.
            let enough =
                (min..=max.min(counts.values().sum())).find(|&nodes| fitting(nodes) >= nodes);
            nodes = enough.or_else(|| (min..=max).find(|&nodes| fitting(nodes) > 0)).unwrap_or(min);
        }
        let mut shares = Vec::<Share>::new();
        for position in 0..nodes {
            let (ranks, Size { cpus, gpus, mebibytes }) = self.on_node(nodes, position);
            let total = [ranks, cpus, gpus].map(|count| count.saturating_mul(nodes.into()));
            ensure!(
                total.iter().all(|&count| count <= COUNT_MAX),
                "a job has at most {COUNT_MAX} tasks, CPUs and GPUs"
            );
            let [ranks, cpus, gpus] = [ranks, cpus, gpus].map(|count| count as u32);
            let share = Share { nodes: 1, ranks, cpus, gpus, mebibytes };
            match shares.last_mut() {
                Some(last) if Share { nodes: 1, ..*last } == share => last.nodes += 1,
                _ => shares.push(share),
            }
        }
        Ok(shares)
    }

    /// The ranks of the whole job, if that does not depend on its nodes.
    fn ranks(&self) -> Option<u32> {
        let Options { ntasks, ntasks_per_gpu, gpus_per_task, .. } = self.options;
        let per_task = gpus_per_task.as_ref().map(|gpus| gpus.count).filter(|&count| count > 0);
        let by_gpus = self.gpus().and_then(|gpus| {
            ntasks_per_gpu.map(|each| gpus.saturating_mul(each)).or(Some(gpus / per_task?))
        });
        ntasks.or(by_gpus).map(|ranks| ranks.max(1))
    }

    /// The GPUs of the whole job, if `--gpus` gives any.
    fn gpus(&self) -> Option<u32> {
        self.options.gpus.as_ref().map(|gpus| gpus.count).filter(|&count| count > 0)
    }

    fn node_counts(&self, warn: impl Fn(&str)) -> Result<NodeCount> {
        let (options, listed) = (self.options, self.listed_nodes);
        let (ranks, gpus) = (self.ranks(), self.gpus());
        let open = NodeCount { min: listed.max(1), max: COUNT_MAX as u32 };
        let NodeCount { mut min, mut max } = options.nodes.unwrap_or(open);
        if listed > 0 && min > listed {
            let help = "name all of the job's nodes, or those among which it may choose";
            return Err(refusal("--nodelist with fewer nodes than --nodes", help));
        }
        max = max.min(if listed > 0 { listed } else { open.max });
        if let Some(ranks) = ranks.filter(|&ranks| ranks < min) {
            warn(&format!("can't run {ranks} processes on {min} nodes, setting nnodes to {ranks}"));
            (min, max) = (ranks, ranks);
        }
        let by_ranks = ranks.zip(options.ntasks_per_node).map(|(all, each)| all.div_ceil(each));
        let per_node = self.gpus_per_node.filter(|&count| count > 0);
        let by_gpus = gpus.zip(per_node).map(|(all, each)| all.div_ceil(each));
        if let Some(needed) = by_ranks.max(by_gpus) {
            min = min.max(needed);
            max = max.min(min);
        }
        // Each node has a rank, and one of the GPUs if they are counted for the whole job.
        max = max.min(ranks.into_iter().chain(gpus).min().unwrap_or(min));
        ensure!(
            min <= max,
            "Requested node configuration is not available: the options' counts of nodes, tasks and GPUs do not agree"
        );
        Ok(NodeCount { min, max })
    }

    /// The ranks and the resources on one of so many nodes. The first nodes get what is left over.
    fn on_node(&self, nodes: u32, position: u32) -> (u64, Size) {
        let options = self.options;
        let part = |all: u32| u64::from(all / nodes + u32::from(position < all % nodes));
        let own_gpus = self.gpus_per_node.map(u64::from).or(self.gpus().map(part));
        let by_gpus =
            own_gpus.zip(options.ntasks_per_gpu).map(|(gpus, each)| gpus * u64::from(each));
        let ranks = match options.ntasks {
            Some(all) => part(all),
            None => {
                let each = by_gpus.or(options.ntasks_per_node.map(u64::from));
                each.or(self.ranks().map(part)).unwrap_or(1).max(1)
            }
        };
        let per_task = options.gpus_per_task.as_ref().map(|gpus| u64::from(gpus.count));
        let gpus = own_gpus.max(per_task.map(|each| each.saturating_mul(ranks))).unwrap_or(0);
        let ranks_with_cpus = if options.overcommit { 1 } else { ranks };
        let cpus = ranks_with_cpus
            .saturating_mul(options.cpus_per_task.unwrap_or(1).into())
            .max(gpus.saturating_mul(options.cpus_per_gpu.unwrap_or(0).into()))
            .max(options.mincpus.unwrap_or(0).into());
        let mebibytes = match self.memory {
            Some(Memory::Total(amount)) => amount,
            Some(Memory::PerCpu(amount)) => amount.saturating_mul(cpus),
            Some(Memory::PerGpu(amount)) => amount.saturating_mul(gpus),
            None => 0,
        };
        (ranks, Size { cpus, gpus, mebibytes })
    }
}

/// A generic resource's count, whose suffixes are powers of 1,024.
fn count(text: &str) -> Option<i64> {
    let suffix = text.chars().last()?.to_ascii_uppercase();
    let power = ['K', 'M', 'G', 'T'].iter().position(|&known| known == suffix);
    let digits = &text[..text.len() - usize::from(power.is_some())];
    let unit = power.map_or(1, |power| 1 << (10 * (power + 1)));
    i64::from(digits.parse::<u32>().ok()?).checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::slurm::command_line::parse;

    /// Each share as nodes × (ranks, CPUs, GPUs, mebibytes), on four nodes of 8 CPUs, 2 GPUs and 8G.
    fn shares(words: &str) -> Result<Vec<(u32, [u64; 4])>> {
        let options: Options = parse("sbatch", words.split_whitespace().map(Into::into).collect())?;
        let sizes = || Ok(vec![Size { cpus: 8, gpus: 2, mebibytes: 8192 }; 4]);
        let shares = Request::new(&options)?.lay_out(sizes, |_| ())?;
        let numbers =
            |s: Share| (s.nodes, [s.ranks.into(), s.cpus.into(), s.gpus.into(), s.mebibytes]);
        Ok(shares.into_iter().map(numbers).collect())
    }

    #[test]
    fn a_job_has_the_fewest_nodes_that_hold_it() {
        for (words, expected) in [
            ("", vec![(1, [1, 1, 0, 0])]),
            ("-n4 -c2 --mem-per-cpu=1G", vec![(1, [4, 8, 0, 8192])]),
            ("-n4 --mem-per-cpu=3G", vec![(2, [2, 2, 0, 6144])]),
            ("-n17", vec![(2, [6, 6, 0, 0]), (1, [5, 5, 0, 0])]),
            ("-n64", vec![(8, [8, 8, 0, 0])]),
            ("-N2 -n1", vec![(1, [1, 1, 0, 0])]),
            ("-N2-4", vec![(2, [1, 1, 0, 0])]),
            ("-n4 --ntasks-per-node=2 --mem=1G", vec![(2, [2, 2, 0, 1024])]),
            ("-N2 --ntasks-per-node=2 --gpus-per-task=1", vec![(2, [2, 2, 2, 0])]),
            ("--gpus=3", vec![(1, [1, 1, 2, 0]), (1, [1, 1, 1, 0])]),
            ("--gpus=2 --ntasks-per-gpu=2 --cpus-per-gpu=3", vec![(1, [4, 6, 2, 0])]),
            ("--gres=gpu:2 --ntasks-per-gpu=1 --mem-per-gpu=1G", vec![(1, [2, 2, 2, 2048])]),
            ("--gpus=4 --gpus-per-node=2", vec![(2, [1, 1, 2, 0])]),
            ("-n32 -O", vec![(1, [32, 1, 0, 0])]),
        ] {
            assert_eq!(shares(words).unwrap(), expected, "{words}");
        }
    }

    #[test]
    fn counts_that_do_not_agree_are_refused() {
        for words in [
            "-N1 -n4 --ntasks-per-node=2",
            "-N3 --gpus=2",
            "--cpus-per-gpu=2",
            "--gres=gpu:1,gpu:2",
            "--gres=cpu:4",
            "-N4000000000",
            "-n4000000000 -c4000000000",
            "--mem=1G --mem-per-cpu=1G",
        ] {
            assert!(shares(words).is_err(), "{words}");
        }
    }
}
