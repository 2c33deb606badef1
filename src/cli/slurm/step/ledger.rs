//! Shares a job's CPUs, GPUs and memory out among its steps.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::cli::slurm::job::Share;

/// Slurm's `MaxTasksPerNode`, which bounds `--overcommit`.
const RANKS_PER_NODE_MAX: u32 = 512;

/// What a step asks of its job. Nodes are positions in the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub ranks: u32,
    pub node_count: usize,
    /// The nodes that it may use, of which it must use the first `required`.
    pub eligible: Vec<usize>,
    pub required: usize,
    pub ranks_per_node: Option<u32>,
    pub cpus: Cpus,
    pub gpus: Gpus,
    pub memory: Memory,
    /// It neither waits for other steps nor keeps them waiting.
    pub overlap: bool,
    pub overcommit: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Cpus {
    /// All that the job has on the step's nodes.
    #[default]
    All,
    PerRank(u32),
    PerGpu(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Gpus {
    /// It sees all, and keeps none from other steps.
    #[default]
    Shared,
    PerNode(u32),
    PerRank(u32),
    Total(u32),
}

/// In mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Memory {
    #[default]
    Shared,
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

/// What a step has on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub node: usize,
    pub ranks: u32,
    pub cpus: u32,
    /// Positions among the job's GPUs on the node, unless they are shared.
    pub gpus: Option<Vec<u32>>,
    pub mebibytes: u64,
}

/// What no step has of one node.
#[derive(Clone, Debug)]
struct Free {
    share: Share,
    cpus: u32,
    gpus: Vec<u32>,
    mebibytes: u64,
}

impl Free {
    fn all_of(share: Share) -> Self {
        let mebibytes = if share.mebibytes == 0 { u64::MAX } else { share.mebibytes };
        Self { share, cpus: share.cpus, gpus: (0..share.gpus).collect(), mebibytes }
    }

    /// How many of the step's ranks fit here.
    fn capacity(&self, demand: &Demand) -> u32 {
        let is_idle = self.cpus == self.share.cpus;
        let by_cpus = match demand.cpus {
            Cpus::All if !is_idle => 0,
            _ if demand.overcommit && self.cpus > 0 => RANKS_PER_NODE_MAX.max(self.cpus),
            // A job that was submitted with `--overcommit` has more ranks than CPUs.
            Cpus::All | Cpus::PerRank(1) if is_idle => self.cpus.max(self.share.ranks),
            Cpus::PerRank(cpus) => self.cpus / cpus.max(1),
            Cpus::All | Cpus::PerGpu(_) => self.cpus,
        };
        let gpus = self.gpus.len() as u32;
        let by_gpus = match demand.gpus {
            Gpus::PerNode(count) if count > gpus => 0,
            Gpus::Total(1..) if gpus == 0 => 0,
            Gpus::PerRank(count @ 1..) => gpus / count,
            _ => u32::MAX,
        };
        let capacity = by_cpus.min(by_gpus).min(demand.ranks_per_node.unwrap_or(u32::MAX));
        if self.part(demand, 0, 1, 1).is_some() { capacity } else { 0 }
    }

    /// `of_total` is the node's part of [`Gpus::Total`].
    fn part(&self, demand: &Demand, node: usize, ranks: u32, of_total: u32) -> Option<Part> {
        let gpus = match demand.gpus {
            Gpus::Shared => None,
            Gpus::PerNode(count) => Some(count),
            Gpus::PerRank(count) => Some(count.saturating_mul(ranks)),
            Gpus::Total(count) => Some(count.min(of_total)),
        };
        let gpu_count = gpus.unwrap_or(self.share.gpus);
        let cpus = match demand.cpus {
            Cpus::All => self.cpus,
            Cpus::PerRank(count) => count.saturating_mul(ranks).min(self.cpus),
            Cpus::PerGpu(count) => count.saturating_mul(gpu_count).max(ranks),
        };
        let mebibytes = match demand.memory {
            Memory::Shared => 0,
            Memory::PerNode(amount) => amount,
            Memory::PerCpu(amount) => amount.saturating_mul(cpus.into()),
            Memory::PerGpu(amount) => amount.saturating_mul(gpu_count.into()),
        };
        let gpus = match gpus {
            Some(count) => Some(self.gpus.get(..count as usize)?.to_vec()),
            None => None,
        };
        let fits = cpus <= self.cpus && mebibytes <= self.mebibytes;
        fits.then_some(Part { node, ranks, cpus, gpus, mebibytes })
    }
}

#[derive(Debug)]
pub struct Ledger {
    free: Vec<Free>,
}

impl Ledger {
    pub fn new(shares: impl Iterator<Item = Share>) -> Self {
        Self { free: shares.map(Free::all_of).collect() }
    }

    fn emptied(&self) -> Self {
        Self::new(self.free.iter().map(|free| free.share))
    }

    /// Why the step could not run even if it were the only one, in Slurm's words.
    pub fn refusal(&self, demand: &Demand) -> Option<&'static str> {
        let empty = self.emptied();
        let without_memory = Demand { memory: Memory::Shared, ..demand.clone() };
        let without_gpus = Demand { gpus: Gpus::Shared, ..without_memory.clone() };
        if empty.place(demand).is_some() {
            None
        } else if empty.place(&without_memory).is_some() {
            Some("Memory required by task is not available")
        } else if empty.place(&without_gpus).is_some() {
            Some("Invalid generic resource (gres) specification")
        } else {
            Some("More processors requested than permitted")
        }
    }

    /// The step's parts in the order of the job's nodes, unless other steps are in the way.
    pub fn take(&mut self, demand: &Demand) -> Option<Vec<Part>> {
        if demand.overlap {
            return self.emptied().place(demand);
        }
        let parts = self.place(demand)?;
        for part in &parts {
            let free = &mut self.free[part.node];
            free.cpus -= part.cpus;
            free.mebibytes -= part.mebibytes;
            free.gpus.drain(..part.gpus.as_ref().map_or(0, Vec::len));
        }
        Some(parts)
    }

    pub fn give_back(&mut self, demand: &Demand, parts: &[Part]) {
        for part in parts.iter().filter(|_| !demand.overlap) {
            let free = &mut self.free[part.node];
            free.cpus += part.cpus;
            free.mebibytes += part.mebibytes;
            free.gpus.extend(part.gpus.iter().flatten());
            free.gpus.sort_unstable();
        }
    }

    /// Tries the first nodes that have capacity, and then those that have the most.
    fn place(&self, demand: &Demand) -> Option<Vec<Part>> {
        let capacity = |node: usize| self.free.get(node).map_or(0, |free| free.capacity(demand));
        let (required, others) = demand.eligible.split_at_checked(demand.required)?;
        if required.iter().any(|&node| capacity(node) == 0) {
            return None;
        }
        let mut others: Vec<_> =
            others.iter().copied().filter(|&node| capacity(node) > 0).collect();
        let wanted = demand.node_count.checked_sub(required.len())?;
        let on = |others: &[usize]| self.spread(demand, [required, others.get(..wanted)?].concat());
        on(&others).or_else(|| {
            others.sort_by_key(|&node| Reverse((capacity(node), self.free[node].gpus.len())));
            on(&others)
        })
    }

    fn spread(&self, demand: &Demand, mut nodes: Vec<usize>) -> Option<Vec<Part>> {
        nodes.sort_unstable();
        let free = || nodes.iter().map(|&node| &self.free[node]);
        // Each node first gets as many ranks as the job planned for it.
        let planned = free().map(|free| free.capacity(demand).min(free.share.ranks.max(1)));
        let most = free().map(|free| free.capacity(demand));
        let mut ranks = vec![0; nodes.len()];
        let left = deal(demand.ranks, &mut ranks, &planned.collect::<Vec<_>>());
        let mut left = deal(left, &mut ranks, &most.collect::<Vec<_>>());
        let mut gpus = vec![0; nodes.len()];
        if let Gpus::Total(total) = demand.gpus {
            let most: Vec<_> = free().map(|free| free.gpus.len() as u32).collect();
            left = left.max(deal(total, &mut gpus, &most));
        }
        let part = |(at, &node): (usize, &usize)| {
            self.free[node].part(demand, node, ranks[at], gpus[at]).filter(|_| left == 0)
        };
        nodes.iter().enumerate().map(part).collect()
    }
}

/// Adds one to each count in turn, up to its limit. Returns what is left of `total`.
fn deal(mut total: u32, counts: &mut [u32], limits: &[u32]) -> u32 {
    loop {
        let before = total;
        for (count, limit) in counts.iter_mut().zip(limits) {
            if total > 0 && *count < *limit {
                *count += 1;
                total -= 1;
            }
        }
        if total == before {
            return total;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_nodes() -> Ledger {
        Ledger::new([Share { nodes: 2, ranks: 3, cpus: 3, gpus: 2, mebibytes: 500 }; 2].into_iter())
    }

    fn demand(ranks: u32, node_count: usize) -> Demand {
        Demand { ranks, node_count, eligible: vec![0, 1], ..Demand::default() }
    }

    #[test]
    fn a_step_has_its_nodes_to_itself_unless_it_is_exact_or_overlaps() {
        let mut ledger = two_nodes();
        let parts = ledger.take(&demand(5, 2)).unwrap();
        assert_eq!(parts.iter().map(|part| part.ranks).collect::<Vec<_>>(), [3, 2]);
        let exact = Demand { cpus: Cpus::PerRank(2), ..demand(1, 1) };
        assert_eq!(ledger.take(&exact), None);
        assert!(ledger.take(&Demand { overlap: true, ..demand(6, 2) }).is_some());
        ledger.give_back(&demand(5, 2), &parts);
        let nodes = [(); 3].map(|()| ledger.take(&exact).map(|parts| parts[0].node));
        assert_eq!(nodes, [Some(0), Some(1), None]);
    }

    #[test]
    fn steps_that_ask_for_gpus_get_different_ones() {
        let mut ledger = two_nodes();
        let one = Demand { cpus: Cpus::PerRank(1), gpus: Gpus::Total(1), ..demand(1, 1) };
        let taken: Vec<_> = std::iter::from_fn(|| ledger.take(&one)).flatten().collect();
        let places = taken.iter().map(|part| (part.node, part.gpus.as_ref().unwrap()[0]));
        assert_eq!(places.collect::<Vec<_>>(), [(0, 0), (0, 1), (1, 0), (1, 1)]);
        ledger.give_back(&one, &taken[1..2]);
        assert_eq!(ledger.take(&one).unwrap(), taken[1..2]);
    }

    #[test]
    fn a_step_that_the_job_cannot_hold_is_refused_for_what_it_lacks() {
        for (demand, words) in [
            (demand(7, 2), "More processors"),
            (Demand { cpus: Cpus::PerRank(4), ..demand(1, 1) }, "More processors"),
            (Demand { gpus: Gpus::Total(5), ..demand(2, 2) }, "Invalid generic"),
            (Demand { memory: Memory::PerNode(501), ..demand(1, 1) }, "Memory"),
        ] {
            assert!(two_nodes().refusal(&demand).unwrap().starts_with(words), "{demand:?}");
        }
        assert_eq!(two_nodes().refusal(&Demand { overcommit: true, ..demand(7, 2) }), None);
    }
}
