//! What is placed at once: one task, or a gang's minimum.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::messages::{GangOffer, TaskRange};
use crate::model::{
    Demand, ExternalLimit, ResourceId, ResourceSet, Resources, Rule, Selector, Shape, TaskId,
    TaskSet,
};

/// A gang with more combinations of its kinds' sizes tries only those in which every kind has the same.
const SIZE_COMBINATIONS_MAX: usize = 32;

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
        for (shape, tasks) in &offer.core {
            let (shape, count) = (shape.plain(), tasks.len() as u32);
            match kinds.iter_mut().find(|(known, _)| known.id == shape.id) {
                Some((_, so_far)) => *so_far += count,
                None => kinds.push((Arc::clone(shape), count)),
            }
        }
        let bulk = [ResourceId::GPU, ResourceId::CPU, ResourceId::MEMORY];
        kinds.sort_by_key(|(shape, _)| Reverse(bulk.map(|r| shape.demand.resources()[r])));
        Self::of_kinds(partners_first(kinds), Some(offer))
    }

    fn of_kinds(kinds: Vec<(Arc<Shape>, u32)>, gang: Option<GangOffer>) -> Self {
        let mut total = Resources::ZERO;
        for (shape, count) in &kinds {
            shape.demand.amounts().for_each(|(r, amount)| total[r] += amount * i64::from(*count));
        }
        let tasks = kinds.iter().map(|(_, count)| count).sum();
        Self { kinds, total: Demand::new(total, ResourceSet::EMPTY), tasks, gang }
    }

    /// All these tasks at once. `None` if there are none, or if their sum cannot be counted.
    pub fn of_all(tasks: &TaskSet) -> Option<Self> {
        Self::of_runs(tasks.runs().cloned().collect(), Vec::new())
    }

    /// As [`Ask::of_all`], for a gang's core.
    pub fn of_runs(core: Vec<TaskRange>, elastic: Vec<TaskRange>) -> Option<Self> {
        (core.iter().any(|(_, tasks)| !tasks.is_empty()) && is_countable(&core))
            .then(|| Self::gang(GangOffer { core, elastic }))
    }

    /// The same request at each size after its first, in order. Identical tasks have the same size in each.
    pub fn fallbacks(&self) -> Vec<Self> {
        let counts = || self.kinds.iter().map(|(shape, _)| shape.size_count());
        let combinations = counts().fold(1, usize::saturating_mul);
        let is_complete = combinations <= SIZE_COMBINATIONS_MAX;
        let numbered = |number: usize| {
            let Some(gang) = &self.gang else {
                return Some(Self::task(self.kinds[0].0.at_size(number).into_owned()));
            };
            let resize = |(shape, tasks): &TaskRange| {
                let mut size = number;
                if is_complete {
                    let later =
                        self.kinds.iter().rev().take_while(|kind| kind.0.id != shape.plain().id);
                    size /= later.map(|kind| kind.0.size_count()).product::<usize>();
                    size %= shape.size_count();
                }
                (shape.at_size(size).into_owned(), tasks.clone())
            };
            Self::of_runs(gang.core.iter().map(resize).collect(), gang.elastic.clone())
        };
        let count = if is_complete { combinations } else { counts().max().unwrap_or(1) };
        (1..count).filter_map(numbered).collect()
    }

    /// The least that the request is charged, whichever sizes its tasks take.
    pub fn least(&self) -> Resources {
        let mut least = Resources::ZERO;
        for (shape, count) in &self.kinds {
            for (resource, amount) in shape.least().iter() {
                least[resource] += amount * i64::from(*count);
            }
        }
        least
    }

    /// This exclusive request on nodes of these capacities. `runs` has its tasks as [`Ask::runs`] does, cut where
    /// they need be. `None` if the sum cannot be counted.
    pub fn on_whole_nodes<'a>(
        &self,
        runs: impl Iterator<Item = (&'a Arc<Shape>, Range<u32>, &'a Resources)>,
        device_kinds: ResourceSet,
    ) -> Option<Self> {
        let (mut shapes, mut core) = (FxHashMap::default(), Vec::<TaskRange>::new());
        for (asked, tasks, capacity) in runs {
            let shape = shapes
                .entry((asked.id, capacity))
                .or_insert_with(|| asked.on_whole_node(capacity, device_kinds));
            match core.last_mut() {
                Some((last, run)) if last.id == shape.id && run.end == tasks.start => {
                    run.end = tasks.end
                }
                _ => core.push((Arc::clone(shape), tasks)),
            }
        }
        let Some(gang) = &self.gang else { return core.pop().map(|(shape, _)| Self::task(shape)) };
        is_countable(&core).then(|| Self::gang(GangOffer { core, elastic: gang.elastic.clone() }))
    }

    /// Undoes [`Ask::on_whole_nodes`] or a fallback for a gang that waits again, since it may get other nodes.
    pub fn as_asked(ask: Arc<Self>) -> Arc<Self> {
        let is_sized = ask.is_exclusive() || ask.kinds.iter().any(|(shape, _)| shape.size() > 0);
        let Some(GangOffer { core, elastic }) = ask.gang.as_ref().filter(|_| is_sized) else {
            return ask;
        };
        let undo = |runs: &[TaskRange]| {
            runs.iter()
                .map(|(shape, tasks)| (Arc::clone(shape.as_asked()), tasks.clone()))
                .collect()
        };
        Arc::new(Self::gang(GangOffer { core: undo(core), elastic: undo(elastic) }))
    }

    #[inline]
    pub fn is_exclusive(&self) -> bool {
        self.kinds[0].0.demand.is_exclusive()
    }

    /// Whether it is exclusive, and has not been given the sizes of its nodes. It cannot be charged for then.
    pub fn lacks_sizes(&self) -> bool {
        self.is_exclusive() && !self.kinds[0].0.demand.is_whole_node()
    }

    /// Whether both ask for the same amounts, kind by kind.
    pub fn has_sizes_of(&self, other: &Self) -> bool {
        type Kind = (Arc<Shape>, u32);
        let same = |((a, m), (b, n)): (&Kind, &Kind)| {
            m == n && a.demand == b.demand && a.as_asked().id == b.as_asked().id
        };
        self.kinds.len() == other.kinds.len() && self.kinds.iter().zip(&other.kinds).all(same)
    }

    /// Its tasks in the order of [`Ask::members`]. A lone task stands as number 0.
    pub fn runs(&self) -> impl Iterator<Item = (&Arc<Shape>, Range<u32>)> {
        let lone = self.gang.is_none().then(|| (&self.kinds[0].0, 0..1));
        self.core_runs().map(|(shape, tasks)| (shape, tasks.clone())).chain(lone)
    }

    /// How many waiting tasks this many requests stand for, a gang's elastic ones included.
    pub fn tasks_behind(&self, requests: u64) -> u64 {
        let elastic =
            self.gang.iter().flat_map(|gang| &gang.elastic).map(|(_, tasks)| tasks.len() as u64);
        requests * u64::from(self.tasks) + elastic.sum::<u64>()
    }

    /// The tasks of a kind that wait beyond a gang's minimum.
    pub fn elastic_of(&self, kind: &Shape) -> u32 {
        let runs = self.gang.iter().flat_map(|gang| &gang.elastic);
        runs.filter(|(shape, _)| shape.plain().id == kind.id).map(|(_, run)| run.len() as u32).sum()
    }

    /// Whether any of its tasks prefers to be in few domains with the rest.
    #[inline]
    pub fn is_compact(&self) -> bool {
        self.kinds.iter().any(|(shape, _)| shape.compact.is_some())
    }

    /// Some of its kinds, for a search for their nodes.
    pub fn part(&self, keep: impl Fn(&Shape) -> bool) -> Self {
        let kinds: Vec<_> = self.kinds.iter().filter(|(shape, _)| keep(shape)).cloned().collect();
        Self::of_kinds(kinds, None)
    }

    /// The loosest of its tasks' external limits, if each has one.
    pub fn external_limit(&self) -> Option<ExternalLimit> {
        let mut limits = self.kinds.iter().map(|(shape, _)| shape.external_limit);
        let first = limits.next()??;
        limits.try_fold(first, |loosest, limit| {
            let ExternalLimit { length, deadline } = limit?;
            Some(ExternalLimit {
                length: length.max(loosest.length),
                deadline: deadline.max(loosest.deadline),
            })
        })
    }

    pub fn is_opportunistic(&self) -> bool {
        self.kinds[0].0.opportunistic
    }

    /// Whether one of its tasks must be near some other.
    pub fn has_followers(&self) -> bool {
        self.kinds.iter().any(|(shape, _)| sought_by(shape).next().is_some())
    }

    /// The shape of each task, kind by kind.
    pub fn members(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.kinds.iter().flat_map(|(shape, count)| std::iter::repeat_n(shape, *count as usize))
    }

    /// A gang's core with each task's own shape, in the order of [`Ask::members`].
    pub fn core_tasks(&self) -> impl Iterator<Item = (TaskId, &Arc<Shape>)> {
        self.core_runs()
            .flat_map(|(shape, tasks)| tasks.clone().map(move |task| (TaskId(task), shape)))
    }

    /// The same as runs of identical tasks, which cost nothing for each task.
    pub fn core_runs(&self) -> impl Iterator<Item = &TaskRange> {
        let core = self.gang.as_ref().map_or(&[][..], |gang| &gang.core);
        self.kinds
            .iter()
            .flat_map(move |(kind, _)| core.iter().filter(|(shape, _)| shape.plain().id == kind.id))
    }
}

fn is_countable(runs: &[TaskRange]) -> bool {
    let mut total = Resources::ZERO;
    runs.iter().all(|(shape, tasks)| {
        shape.demand.amounts().all(|(resource, amount)| {
            let sum = amount
                .checked_mul(tasks.len() as i64)
                .and_then(|all| all.checked_add(total[resource]));
            total[resource] = sum.unwrap_or_default();
            sum.is_some()
        })
    })
}

fn sought_by(shape: &Shape) -> impl Iterator<Item = &Selector> {
    let rules = shape.affinity_terms.iter().flat_map(|affinity_terms| &affinity_terms.rules);
    rules.filter_map(|rule| if let Rule::Near { among, .. } = rule { Some(among) } else { None })
}

/// One `near` rule of a kind that has no place in the order yet.
struct Tie<'a> {
    among: &'a Selector,
    /// The other such kinds that match it.
    to_come: usize,
    /// The kind itself matches, or one that has its place.
    is_met: bool,
}

/// Puts each kind after those that it may have to be near, and otherwise keeps the order. A circle
/// is entered at a kind that can start without the rest of it, if there is one.
fn partners_first(kinds: Vec<(Arc<Shape>, u32)>) -> Vec<(Arc<Shape>, u32)> {
    let (followers, mut ordered): (Vec<_>, Vec<_>) =
        kinds.into_iter().partition(|(shape, _)| sought_by(shape).next().is_some());
    let matches = |among: &Selector, (shape, _): &(Arc<Shape>, u32)| {
        shape
            .affinity_terms
            .as_ref()
            .is_some_and(|affinity_terms| among.matches(&affinity_terms.labels))
    };
    let mut left: Vec<(_, Vec<Tie>)> = Vec::new();
    for kind in &followers {
        let ties = sought_by(&kind.0).map(|among| {
            let others = followers.iter().filter(|other| other.0.id != kind.0.id);
            Tie {
                among,
                to_come: others.filter(|other| matches(among, other)).count(),
                is_met: ordered.iter().chain([kind]).any(|other| matches(among, other)),
            }
        });
        left.push((kind, ties.collect()));
    }
    while !left.is_empty() {
        let first = |is_ready: fn(&Tie) -> bool| {
            left.iter().position(|(_, ties)| ties.iter().all(is_ready))
        };
        let next =
            first(|tie| tie.to_come == 0).or_else(|| first(|tie| tie.to_come == 0 || tie.is_met));
        let (kind, _) = left.remove(next.unwrap_or(0));
        for tie in left.iter_mut().flat_map(|(_, ties)| ties).filter(|tie| matches(tie.among, kind))
        {
            (tie.to_come, tie.is_met) = (tie.to_come - 1, true);
        }
        ordered.push(kind.clone());
    }
    ordered
}
