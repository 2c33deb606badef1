//! What an eviction costs, and which of a node's tasks make room most cheaply.

use super::Score;
use crate::model::{Demand, Room};

/// Which tasks are taken first: the lowest, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub protected: bool,
    /// Not one of a gang's members beyond its minimum.
    pub rigid: bool,
    pub queue_priority: i32,
    pub priority: i32,
}

/// Of a set of victims. The lowest is best, and the fields count in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The highest among them.
    pub tier: Option<Tier>,
    /// Seconds run times dominant share, summed over every task that would stop.
    pub work_lost: Score,
    pub tasks: u32,
}

impl Cost {
    pub fn plus(self, other: Self) -> Self {
        Self {
            tier: self.tier.max(other.tier),
            work_lost: Score::new(self.work_lost.value() + other.work_lost.value()),
            tasks: self.tasks + other.tasks,
        }
    }
}

/// Something on a node that could be evicted.
pub trait Prey {
    fn cost(&self) -> Cost;
    /// How much of the partition it would free.
    fn size(&self) -> Score;
    /// Whether it holds something that `room` lacks for `demand`.
    fn relieves(&self, room: &Room, demand: &Demand) -> bool;
    fn leave(&self, room: &mut Room);
    fn come_back(&self, room: &mut Room);
}

/// The cheapest set found that lets `demand` fit, with no member to spare. `prey` comes cheapest
/// first, and `allowed` says whether one more may go after those already chosen.
pub fn make_room<'a, P: Prey>(
    room: &Room,
    demand: &Demand,
    prey: &'a [P],
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let in_order = take_in_turn(room, demand, prey.iter(), &allowed).or_else(|| {
        // A queue stops giving once it is down to its guarantee, so it gives most if the largest go last.
        let mut by_size: Vec<_> = prey.iter().collect();
        by_size.sort_by_key(|prey| prey.size());
        take_in_turn(room, demand, by_size.into_iter(), &allowed)
    });
    // One large task may cost less than the several small ones that come before it.
    let cheaper = |prey: &&P| in_order.as_ref().is_none_or(|(cost, _)| prey.cost() < *cost);
    let mut candidates = prey.iter().take_while(cheaper);
    let alone =
        candidates.find_map(|prey| take_in_turn(room, demand, [prey].into_iter(), &allowed));
    alone.or(in_order)
}

fn take_in_turn<'a, P: Prey>(
    room: &Room,
    demand: &Demand,
    prey: impl Iterator<Item = &'a P>,
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let mut room = room.clone();
    let mut chosen = Vec::new();
    let mut prey = prey;
    while room.fit(demand).is_err() {
        let next = prey.find(|prey| prey.relieves(&room, demand) && allowed(&chosen, prey))?;
        next.leave(&mut room);
        chosen.push(next);
    }
    chosen.sort_by_key(|prey| std::cmp::Reverse(prey.cost()));
    chosen.retain(|prey| {
        prey.come_back(&mut room);
        let needed = room.fit(demand).is_err();
        if needed {
            prey.leave(&mut room);
        }
        needed
    });
    Some((chosen.iter().map(|prey| prey.cost()).fold(Cost::default(), Cost::plus), chosen))
}
