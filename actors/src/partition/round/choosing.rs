//! Requests with groups that must stay together. No two apps share such a shape, so what a survey of
//! the domains shows is remembered for all that look the same.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Miss;
use crate::model::{Affinity, Demand, Program, Shape, ShapeId};
use crate::partition::nodes::{Base, ClusterOverlay, Colocated, Stamp};
use crate::partition::pending::{AppRequests, Ask, RequestClass};
use crate::partition::state::Partition;

/// Past this many, all ceilings are forgotten.
const CEILINGS_KEPT_MAX: usize = 1024;

/// A number of tasks, with all that decides where they fit but whose group they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct GroupKey {
    tasks: u32,
    demand: Demand,
    program: Option<Arc<Program>>,
    require: Option<u64>,
    affinity_terms: Option<Affinity>,
}

impl GroupKey {
    fn of(shape: &Shape, tasks: u32) -> Self {
        Self {
            tasks,
            demand: shape.demand.clone(),
            program: shape.program.clone(),
            require: shape.require.as_ref().map(|require| require.number),
            affinity_terms: shape
                .affinity_terms
                .as_ref()
                .map(|one| Affinity { group: None, ..one.value.clone() }),
        }
    }
}

/// A gang's kinds, and the holds that bind it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct GangKey(Vec<GroupKey>, Vec<usize>);

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct DomainCache {
    /// How many of the tasks the largest domain takes when empty.
    ceilings: HashMap<GroupKey, u32>,
    /// The gangs that found no room as of `missed_at`.
    misses: HashMap<GangKey, Miss>,
    /// The round, and the last arrival of a task to be near. Only a change in these helps a gang.
    missed_at: (u64, Stamp),
}

impl DomainCache {
    pub fn forget_nodes(&mut self) {
        self.ceilings.clear();
    }
}

impl Partition {
    /// Whether no task runs yet that the shape must stay with.
    pub(super) fn chooses_domain(&self, shape: &Shape) -> bool {
        self.node_cache.unchosen_domain(shape).is_some()
    }

    /// For each kind that founds a group, the tasks that its first chooses for.
    pub(in crate::partition) fn groups_of(
        &self,
        ask: &Ask,
        member: Option<&AppRequests>,
    ) -> ColocatedByShape {
        let lone = member.filter(|_| ask.gang.is_none());
        let choosing = ask.kinds.iter().filter(|(shape, _)| self.chooses_domain(shape));
        let group = |(shape, least): &(Arc<Shape>, u32)| {
            let waiting = lone.map(|member| u32::try_from(member.len()).unwrap_or(u32::MAX));
            let most = waiting.unwrap_or_else(|| least + ask.elastic_of(shape));
            let home =
                lone.and_then(|member| self.node_cache.affinity_index.home(shape, member.app.id));
            (shape.id, Colocated { least: *least, most, home })
        };
        choosing.map(group).collect()
    }

    /// Spares each founder the search for a domain larger than any that there is.
    pub(super) fn cap(&mut self, ask: &Ask, groups: &mut ColocatedByShape) {
        for (shape, _) in &ask.kinds {
            let Some(group) = groups.get_mut(&shape.id).filter(|one| one.most > one.least) else {
                continue;
            };
            let ceilings = &mut self.domain_cache.ceilings;
            if ceilings.len() >= CEILINGS_KEPT_MAX {
                ceilings.clear();
            }
            let survey = || {
                ClusterOverlay::new(&self.node_cache, Base::Empty).most(shape, group.most, false)
            };
            let ceiling = *ceilings.entry(GroupKey::of(shape, group.most)).or_insert_with(survey);
            group.most = ceiling.max(group.least);
        }
    }

    /// `None` unless the class is that of a gang which founds a group, and has no task on a node.
    pub(super) fn gang_key(&self, class: &RequestClass, binding: &[usize]) -> Option<GangKey> {
        let kinds = class.ask.gang.as_ref().map(|_| &class.ask.kinds)?;
        let founds = kinds.iter().any(|(shape, _)| self.chooses_domain(shape));
        (founds && self.accounting.apps[&class.first().app.id].charged == 0).then(|| {
            let kinds = kinds.iter().map(|(shape, tasks)| GroupKey::of(shape, *tasks));
            GangKey(kinds.collect(), binding.to_vec())
        })
    }

    pub(super) fn misses(&mut self) -> &mut HashMap<GangKey, Miss> {
        let now = (self.holds.round(), self.node_cache.affinity_index.sought_arrived);
        if std::mem::replace(&mut self.domain_cache.missed_at, now) != now {
            self.domain_cache.misses.clear();
        }
        &mut self.domain_cache.misses
    }
}

pub(in crate::partition) type ColocatedByShape = FxHashMap<ShapeId, Colocated>;
