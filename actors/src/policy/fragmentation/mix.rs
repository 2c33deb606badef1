//! The mix of requests at one moment, and what a node's free GPUs are worth to it.

use smallvec::SmallVec;

use super::tally::Count;
use super::{Audience, State, Tally};
use crate::model::{Demand, ResourceId, Shape, WHOLE_DEVICE};

/// Only the weightiest kinds of request count in a score.
const KINDS_MAX: usize = 64;

/// One for each bit of [`State::audiences`]. Requests with rarer selectors do not count.
const AUDIENCES_MAX: usize = u64::BITS as usize;

/// These two keep a few odd requests from outweighing all the rest.
const SCARCITY_MAX: f64 = 64.0;
const WEIGHED_GPU_MIN: i64 = WHOLE_DEVICE / 10;

/// Losses are rounded to this many steps in a thousandth of a GPU, so that like ones tie.
const LOSS_STEPS: f64 = 16.0;

#[derive(Clone, Debug, Default)]
pub struct Mix {
    audiences: Vec<Audience>,
    /// By their amount of GPU. The weights add up to 1.
    kinds: Vec<Kind>,
}

#[derive(Clone, Debug)]
struct Kind {
    audience: usize,
    gpu: i64,
    /// Every other amount, with its reciprocal.
    needs: SmallVec<[(ResourceId, i64, f64); 3]>,
    weight: f64,
}

/// How good a node is for a task. The least is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    loss: u32,
    free_gpu: u32,
    bucket: u16,
    /// What is free on the GPU that the task should take.
    pub level: u16,
}

impl Mix {
    /// `share_of` gives the part of all GPUs that an audience may use.
    pub fn new(tally: &Tally, share_of: impl Fn(&Audience) -> f64) -> Self {
        let (mut audiences, mut scarcities) = (Vec::<Audience>::new(), Vec::new());
        let mut kinds = Vec::new();
        for count in tally.commonest().into_iter().filter(|count| count.requests > 0.0) {
            let known = audiences.iter().position(|known| known.key() == count.audience.key());
            let audience = known.unwrap_or(audiences.len());
            if audience == AUDIENCES_MAX {
                continue;
            }
            if known.is_none() {
                let share = share_of(&count.audience);
                scarcities.push(if share > 0.0 { share.recip().min(SCARCITY_MAX) } else { 1.0 });
                audiences.push(count.audience.clone());
            }
            kinds.push(Kind::new(count, audience, scarcities[audience]));
        }
        kinds.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        kinds.truncate(KINDS_MAX);
        kinds.sort_by_key(|kind| kind.gpu);
        let total: f64 = kinds.iter().map(|kind| kind.weight).sum();
        kinds.iter_mut().for_each(|kind| kind.weight /= total);
        Self { audiences, kinds }
    }

    /// For [`State::new`].
    pub fn audiences(&self, admitted: impl Fn(&Audience) -> bool) -> u64 {
        self.audiences.iter().rev().fold(0, |bits, one| bits << 1 | u64::from(admitted(one)))
    }

    pub fn audience_of(&self, shape: &Shape) -> Option<usize> {
        self.audiences.iter().position(|audience| audience.key() == Audience::key_of(shape))
    }

    /// Over the kinds that fit, the free GPU that is not in slivers too small for them. It counts up
    /// to twice, as far as the node has the cpu and the rest to go with it.
    pub fn worth(&self, state: &State) -> f64 {
        let mut worth = 0.0;
        for kinds in self.kinds.chunk_by(|a, b| a.gpu == b.gpu) {
            let (usable, tasks) = state.usable(kinds[0].gpu);
            if tasks == 0 {
                break;
            }
            let tasks = f64::from(tasks);
            let fitting = kinds.iter().filter(|kind| state.admits(kind.audience));
            let weighed = |kind: &Kind| Some(kind.weight * (tasks + kind.supplied(state, tasks)?));
            worth += fitting.filter_map(weighed).sum::<f64>() * f64::from(usable) / tasks;
        }
        worth
    }

    /// For a state of this `worth`. `None` if the demand does not fit.
    pub fn rank(&self, state: &State, worth: f64, demand: &Demand) -> Option<Rank> {
        let rank = |(level, after)| Rank {
            loss: ((worth - self.worth(&after)) * LOSS_STEPS + 0.5) as u32,
            free_gpu: state.free_gpu(),
            bucket: state.bucket as u16,
            level,
        };
        state.outcomes(demand).map(rank).min()
    }
}

impl Kind {
    /// Room is valued by how many tasks it takes, and more highly by those with few places to go.
    fn new(count: &Count, audience: usize, scarcity: f64) -> Self {
        let gpu = count.amounts[ResourceId::GPU];
        let others = count.amounts.iter().filter(|&(resource, _)| resource != ResourceId::GPU);
        let needs = others.map(|(r, amount)| (r, amount, (amount as f64).recip())).collect();
        let weight = count.requests * scarcity / gpu.max(WEIGHED_GPU_MIN) as f64;
        Self { audience, gpu, needs, weight }
    }

    /// How many of `tasks` the other resources suffice for. `None` if not even one.
    fn supplied(&self, state: &State, tasks: f64) -> Option<f64> {
        self.needs.iter().try_fold(tasks, |tasks, &(resource, amount, reciprocal)| {
            let free = state.free[resource];
            (amount <= free).then(|| tasks.min(free as f64 * reciprocal))
        })
    }
}
