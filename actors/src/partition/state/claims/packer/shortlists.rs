//! The states of nodes in the two orders in which the best for a request tends to come early.

use smallvec::SmallVec;

use crate::model::{Demand, ResourceId};
use crate::partition::state::rounded::Rounded;
use crate::partition::state::summary_tree::{Summary, SummaryTree, Walk};
use crate::policy::Score;
use crate::policy::fragmentation::State;

/// Numbers rise and are never reused.
pub(super) type StateId = u64;

/// The most that one task could ask for, and the audiences that it could be in.
#[derive(Clone, Copy)]
struct Room {
    amounts: Rounded,
    audiences: u64,
}

impl Summary for Room {
    fn merge(&mut self, other: &Self) {
        self.amounts.raise_to(&other.amounts);
        self.audiences |= other.audiences;
    }
}

impl Room {
    fn at(state: &State, level: u16) -> Self {
        let amounts = state.free().with(ResourceId::GPU, state.largest_ask_at(level));
        Self { amounts: Rounded::up(&amounts), audiences: state.audiences() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FitKey {
    /// What is free on one of the state's GPUs, or 0 for the tasks that take none.
    level: u16,
    free_gpu: u32,
    bucket: usize,
    id: StateId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WorthKey {
    worth_per_gpu: Score,
    free_gpu: u32,
    id: StateId,
}

#[derive(Clone, Default)]
pub(super) struct Shortlists {
    /// A tight fit leaves the larger pieces to others. A state comes once for each level.
    by_fit: SummaryTree<FitKey, Room>,
    /// GPUs that few requests want, or that lack the cpu to go with them, cost little to take.
    by_worth: SummaryTree<WorthKey, Room>,
}

fn fit_keys(id: StateId, state: &State) -> SmallVec<[FitKey; 4]> {
    let (free_gpu, bucket) = (state.free_gpu(), state.bucket());
    let levels = [0].into_iter().chain(state.levels());
    levels.map(|level| FitKey { level, free_gpu, bucket, id }).collect()
}

fn worth_key(id: StateId, state: &State, worth: f64) -> WorthKey {
    let free_gpu = state.free_gpu();
    WorthKey { worth_per_gpu: Score::new(worth.abs() / f64::from(free_gpu.max(1))), free_gpu, id }
}

impl Shortlists {
    pub fn insert(&mut self, id: StateId, state: &State, worth: f64) {
        for key in fit_keys(id, state) {
            self.by_fit.replace(None, Some((key, Room::at(state, key.level))));
        }
        let room = Room::at(state, state.levels().last().unwrap_or(0));
        self.by_worth.replace(None, Some((worth_key(id, state, worth), room)));
    }

    pub fn remove(&mut self, id: StateId, state: &State, worth: f64) {
        for key in fit_keys(id, state) {
            self.by_fit.replace(Some(key), None);
        }
        self.by_worth.replace(Some(worth_key(id, state, worth)), None);
    }

    /// Of the states that may take the demand, up to `length` from the start of each order.
    pub fn first(&self, demand: &Demand, audience: Option<usize>, length: usize) -> Vec<StateId> {
        let amounts = Rounded::down(demand.resources());
        let takes = |room: &Room| {
            amounts.fits_in(&room.amounts)
                && audience.is_none_or(|audience| room.audiences >> audience & 1 == 1)
        };
        let mut ids = Vec::with_capacity(2 * length);
        let mut add = |id, most| {
            ids.push(id);
            if ids.len() < most { Walk::Continue } else { Walk::Stop }
        };
        if self.by_fit.walk(&takes, &mut |key, _| add(key.id, length)) == Walk::Stop {
            self.by_worth.walk(&takes, &mut |key, _| add(key.id, 2 * length));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
