//! What is placed at once: one task, or a gang's minimum.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Demand, ResourceId, ResourceSet, Resources, Rule, Shape, TaskId};

/// Tasks with one shape and consecutive numbers.
pub(crate) type Run = (Arc<Shape>, Range<u32>);

#[derive(Debug)]
pub(crate) struct GangOffer {
    /// Not empty. The registry has checked that their sum can be counted.
    pub core: Vec<Run>,
    /// These join the line once the core has started.
    pub elastic: Vec<Run>,
}

#[derive(Debug)]
pub(in crate::partition) struct Ask {
    /// Each plain shape once with its count. Those that are likely the hardest to place come first,
    /// but after any that they may have to be near.
    pub kinds: Vec<(Arc<Shape>, u32)>,
    pub total: Demand,
    pub tasks: u32,
    pub gang: Option<GangOffer>,
}

impl Ask {
    pub fn task(shape: Arc<Shape>) -> Self {
        Self { total: shape.demand.clone(), kinds: vec![(shape, 1)], tasks: 1, gang: None }
    }

    pub fn gang(offer: GangOffer) -> Self {
        let mut kinds: Vec<(Arc<Shape>, u32)> = Vec::new();
        let mut total = Resources::ZERO;
        for (shape, tasks) in &offer.core {
            let (shape, count) = (shape.plain(), tasks.len() as u32);
            shape.demand.amounts().for_each(|(r, amount)| total[r] += amount * i64::from(count));
            match kinds.iter_mut().find(|(known, _)| known.id == shape.id) {
                Some((_, so_far)) => *so_far += count,
                None => kinds.push((Arc::clone(shape), count)),
            }
        }
        let bulk = [ResourceId::GPU, ResourceId::CPU, ResourceId::MEMORY];
        kinds.sort_by_key(|(shape, _)| {
            let mut rules = shape.company.iter().flat_map(|company| &company.rules);
            let follows = rules.any(|rule| matches!(rule, Rule::Near { .. }));
            (follows, Reverse(bulk.map(|r| shape.demand.resources()[r])))
        });
        let tasks = kinds.iter().map(|(_, count)| count).sum();
        Self { kinds, total: Demand::new(total, ResourceSet::EMPTY), tasks, gang: Some(offer) }
    }

    /// How many waiting tasks this many requests stand for, a gang's elastic ones included.
    pub fn tasks_behind(&self, requests: u64) -> u64 {
        let elastic =
            self.gang.iter().flat_map(|gang| &gang.elastic).map(|(_, tasks)| tasks.len() as u64);
        requests * u64::from(self.tasks) + elastic.sum::<u64>()
    }

    /// The shape of each task, kind by kind.
    pub fn members(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.kinds.iter().flat_map(|(shape, count)| std::iter::repeat_n(shape, *count as usize))
    }

    /// A gang's core with each task's own shape, in the order of [`Ask::members`].
    pub fn core_tasks(&self) -> impl Iterator<Item = (TaskId, &Arc<Shape>)> {
        let core = self.gang.as_ref().map_or(&[][..], |gang| &gang.core);
        self.kinds.iter().flat_map(move |(kind, _)| {
            let runs = core.iter().filter(|(shape, _)| shape.plain().id == kind.id);
            runs.flat_map(|(shape, tasks)| tasks.clone().map(move |task| (TaskId(task), shape)))
        })
    }
}
