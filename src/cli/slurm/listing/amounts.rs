//! What a job asks for or has, in Slurm's units.

use super::super::display::{Scale, Unit};
use super::super::job::Share;
use super::super::units::MEBIBYTE;
use crate::wire::Units;

#[derive(Clone, Copy, Debug, Default)]
pub struct Amounts {
    pub nodes: i64,
    pub cpus: i64,
    pub gpus: i64,
    pub mebibytes: i64,
}

impl Amounts {
    /// For one task. A part of a CPU or a GPU counts as a whole one.
    pub fn of_task(Units(units): &Units) -> Self {
        let count =
            |name, unit| units.get(name).map_or(0, |it| it.unsigned_abs().div_ceil(unit)) as i64;
        Self {
            nodes: 1,
            cpus: count("cpu", 1000),
            gpus: count("gpu", 1000),
            mebibytes: count("memory", MEBIBYTE),
        }
    }

    /// For one of its nodes.
    pub(super) fn of_share(share: &Share) -> Self {
        let mebibytes = share.mebibytes.try_into().unwrap_or(i64::MAX);
        Self { nodes: 1, cpus: share.cpus.into(), gpus: share.gpus.into(), mebibytes }
    }

    /// Adds up amounts, each so many times.
    pub fn sum(parts: impl Iterator<Item = (Self, u32)>) -> Self {
        parts.fold(Self::default(), |sum, (each, count)| {
            let add = |sum: i64, each: i64| sum.saturating_add(each.saturating_mul(count.into()));
            Self {
                nodes: add(sum.nodes, each.nodes),
                cpus: add(sum.cpus, each.cpus),
                gpus: add(sum.gpus, each.gpus),
                mebibytes: add(sum.mebibytes, each.mebibytes),
            }
        })
    }

    pub fn memory(self, scale: Scale) -> String {
        scale.show(self.mebibytes, Unit::M)
    }

    /// Slurm's trackable resources, in the order of `squeue` and `scontrol`.
    pub fn trackable(self, scale: Scale) -> Vec<(&'static str, String)> {
        let all = [
            Some(("cpu", self.cpus.to_string())),
            (self.mebibytes > 0).then(|| ("mem", self.memory(scale))),
            Some(("node", self.nodes.to_string())),
            Some(("billing", self.cpus.to_string())),
            (self.gpus > 0).then(|| ("gres/gpu", self.gpus.to_string())),
        ];
        all.into_iter().flatten().collect()
    }

    /// `cpu=1,mem=100M,node=1,billing=1`.
    pub fn list(trackable: &[(&str, String)]) -> String {
        trackable
            .iter()
            .map(|(name, amount)| format!("{name}={amount}"))
            .collect::<Vec<_>>()
            .join(",")
    }
}
