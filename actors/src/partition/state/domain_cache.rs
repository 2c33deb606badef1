//! What scans of the topology have shown, for groups that must stay in one domain. No two apps
//! share such a shape, so results are kept for all groups that look the same.

use std::collections::HashMap;
use std::sync::Arc;

use super::holds::Binding;
use super::nodes::{NodeCache, Stamp};
use crate::model::{Affinity, Demand, Program, Shape};

/// Past this many, all ceilings are forgotten.
const CEILINGS_KEPT_MAX: usize = 1024;

/// A number of identical tasks, with all that decides where they fit but whose group they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct GroupKey {
    tasks: u32,
    demand: Demand,
    program: Option<Arc<Program>>,
    require: Option<u64>,
    affinity: Option<Affinity>,
}

impl GroupKey {
    pub fn of(shape: &Shape, tasks: u32) -> Self {
        Self {
            tasks,
            demand: shape.demand.clone(),
            program: shape.program.clone(),
            require: shape.require.as_ref().map(|require| require.number),
            affinity: shape
                .affinity_terms
                .as_ref()
                .map(|terms| Affinity { group: None, ..terms.value.clone() }),
        }
    }
}

/// All that decides whether a gang finds nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct GangKey {
    pub groups: Vec<GroupKey>,
    pub binding: Binding,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct DomainCache {
    /// How many of the tasks the largest domain takes when empty.
    ceilings: HashMap<GroupKey, u32>,
    /// The gangs that found no nodes as of `missed_at`, each with whether a hold was in its way.
    misses: HashMap<GangKey, bool>,
    /// The round, and the last arrival of a task to be near. Only a change in these helps a gang.
    missed_at: (u64, Stamp),
}

impl DomainCache {
    pub(super) fn forget_nodes(&mut self) {
        self.ceilings.clear();
    }

    pub fn ceiling(&mut self, group: GroupKey, survey: impl FnOnce() -> u32) -> u32 {
        if self.ceilings.len() >= CEILINGS_KEPT_MAX {
            self.ceilings.clear();
        }
        *self.ceilings.entry(group).or_insert_with(survey)
    }

    /// The gangs that are known to find no nodes in this round.
    pub fn misses(&mut self, round: u64, node_cache: &NodeCache) -> &mut HashMap<GangKey, bool> {
        let now = (round, node_cache.affinity_index().partner_arrived());
        if std::mem::replace(&mut self.missed_at, now) != now {
            self.misses.clear();
        }
        &mut self.misses
    }
}
