//! Requests with groups that must stay together. No two apps share such a shape, so what a survey of
//! the domains shows is remembered for all that look the same.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Miss;
use crate::model::{Company, Demand, Program, Shape, ShapeId};
use crate::partition::line::{Ask, Lane, Member};
use crate::partition::nodes::{Base, Group, Sketch, Stamp};
use crate::partition::state::Partition;

/// Past this many, all ceilings are forgotten.
const CEILINGS_KEPT_MAX: usize = 1024;

/// A number of tasks, with all that decides where they fit but whose group they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Likeness {
    tasks: u32,
    demand: Demand,
    program: Option<Arc<Program>>,
    require: Option<u64>,
    company: Option<Company>,
}

impl Likeness {
    fn of(shape: &Shape, tasks: u32) -> Self {
        Self {
            tasks,
            demand: shape.demand.clone(),
            program: shape.program.clone(),
            require: shape.require.as_ref().map(|require| require.number),
            company: shape.company.as_ref().map(|one| Company { group: None, ..one.value.clone() }),
        }
    }
}

/// A gang's kinds, and the holds that bind it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Attempt(Vec<Likeness>, Vec<usize>);

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Foundings {
    /// How many of the tasks the largest domain takes when empty.
    ceilings: HashMap<Likeness, u32>,
    /// The gangs that found no room as of `missed_at`.
    misses: HashMap<Attempt, Miss>,
    /// The round, and the last arrival of a task to be near. Only a change in these helps a gang.
    missed_at: (u64, Stamp),
}

impl Foundings {
    pub fn forget_nodes(&mut self) {
        self.ceilings.clear();
    }
}

impl Partition {
    /// Whether no task runs yet that the shape must stay with.
    pub(super) fn founds_a_group(&self, shape: &Shape) -> bool {
        self.fleet.unfounded(shape).is_some()
    }

    /// For each kind that founds a group, the tasks that its first chooses for.
    pub(in crate::partition) fn groups_of(&self, ask: &Ask, member: Option<&Member>) -> Groups {
        let lone = member.filter(|_| ask.gang.is_none());
        let founding = ask.kinds.iter().filter(|(shape, _)| self.founds_a_group(shape));
        let group = |(shape, least): &(Arc<Shape>, u32)| {
            let waiting = lone.map(|member| u32::try_from(member.len()).unwrap_or(u32::MAX));
            let most = waiting.unwrap_or_else(|| least + ask.elastic_of(shape));
            let home = lone.and_then(|member| self.fleet.neighbours.home(shape, member.app.id));
            (shape.id, Group { least: *least, most, home })
        };
        founding.map(group).collect()
    }

    /// Spares each founder the search for a domain larger than any that there is.
    pub(super) fn cap(&mut self, ask: &Ask, groups: &mut Groups) {
        for (shape, _) in &ask.kinds {
            let Some(group) = groups.get_mut(&shape.id).filter(|one| one.most > one.least) else {
                continue;
            };
            let ceilings = &mut self.foundings.ceilings;
            if ceilings.len() >= CEILINGS_KEPT_MAX {
                ceilings.clear();
            }
            let survey = || Sketch::new(&self.fleet, Base::Empty).most(shape, group.most, false);
            let ceiling = *ceilings.entry(Likeness::of(shape, group.most)).or_insert_with(survey);
            group.most = ceiling.max(group.least);
        }
    }

    /// `None` unless the lane is that of a gang which founds a group, and has no task on a node.
    pub(super) fn attempt(&self, lane: &Lane, binding: &[usize]) -> Option<Attempt> {
        let kinds = lane.ask.gang.as_ref().map(|_| &lane.ask.kinds)?;
        let founds = kinds.iter().any(|(shape, _)| self.founds_a_group(shape));
        (founds && self.books.dossiers[&lane.first().app.id].charged == 0).then(|| {
            let kinds = kinds.iter().map(|(shape, tasks)| Likeness::of(shape, *tasks));
            Attempt(kinds.collect(), binding.to_vec())
        })
    }

    pub(super) fn misses(&mut self) -> &mut HashMap<Attempt, Miss> {
        let now = (self.holds.round(), self.fleet.neighbours.sought_arrived);
        if std::mem::replace(&mut self.foundings.missed_at, now) != now {
            self.foundings.misses.clear();
        }
        &mut self.foundings.misses
    }
}

pub(in crate::partition) type Groups = FxHashMap<ShapeId, Group>;
