//! What an eviction costs, and which of a node's tasks make room most cheaply.

use super::Score;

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

/// One node, as a task that wants to run there sees it.
pub trait Spot: Clone {
    fn suffices(&self) -> bool;
}

/// Something on a node that could be evicted.
pub trait Prey<S> {
    fn cost(&self) -> Cost;
    /// How much of the partition it would free.
    fn size(&self) -> Score;
    /// Whether its leaving brings the spot closer to sufficing.
    fn relieves(&self, spot: &S) -> bool;
    fn leave(&self, spot: &mut S);
    fn come_back(&self, spot: &mut S);
}

/// The cheapest set found that makes the spot suffice, with no member to spare. `prey` comes
/// cheapest first, and `allowed` says whether one more may go after those already chosen.
pub fn make_room<'a, S: Spot, P: Prey<S>>(
    spot: &S,
    prey: &'a [P],
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let in_order = take_in_turn(spot, prey.iter(), &allowed).or_else(|| {
        // A queue stops giving once it is down to its guarantee, so it gives most if the largest go last.
        let mut by_size: Vec<_> = prey.iter().collect();
        by_size.sort_by_key(|prey| prey.size());
        take_in_turn(spot, by_size.into_iter(), &allowed)
    });
    // One large task may cost less than the several small ones that come before it.
    let cheaper = |prey: &&P| in_order.as_ref().is_none_or(|(cost, _)| prey.cost() < *cost);
    let mut candidates = prey.iter().take_while(cheaper);
    let alone = candidates.find_map(|prey| take_in_turn(spot, [prey].into_iter(), &allowed));
    let greedy = alone.or(in_order)?;
    Some(cheaper_mix(spot, prey, &greedy, &allowed).unwrap_or(greedy))
}

/// Sets of unlike victims tried on one node, after which the best so far stands.
const MIXES_MAX: u32 = 200;

/// Tasks of unlike sizes can overshoot what is needed. Looks for a closer mix, largest first.
fn cheaper_mix<'a, S: Spot, P: Prey<S>>(
    spot: &S,
    prey: &'a [P],
    (cost, chosen): &(Cost, Vec<&P>),
    allowed: &impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let mut candidates: Vec<_> =
        prey.iter().filter(|prey| chosen.len() > 1 && prey.cost() < *cost).collect();
    candidates.iter().find(|prey| prey.size() != candidates[0].size())?;
    candidates.sort_by_key(|prey| std::cmp::Reverse(prey.size()));
    let (mut spot, mut best, mut bound) = (spot.clone(), None, *cost);
    // Positions among the candidates, each with the cost so far.
    let (mut path, mut taken): (Vec<(usize, Cost)>, Vec<&P>) = (Vec::new(), Vec::new());
    let mut next = 0;
    for _ in 0..MIXES_MAX {
        let so_far = path.last().map_or(Cost::default(), |&(_, cost)| cost);
        let helps = |&position: &usize| {
            let prey = candidates[position];
            so_far.plus(prey.cost()) < bound && prey.relieves(&spot) && allowed(&taken, prey)
        };
        if let Some(position) = (next..candidates.len()).find(helps) {
            candidates[position].leave(&mut spot);
            taken.push(candidates[position]);
            let cost = so_far.plus(candidates[position].cost());
            path.push((position, cost));
            if spot.suffices() {
                (best, bound) = (Some((cost, taken.clone())), cost);
            }
            next = position + 1;
        } else if let Some(((position, _), prey)) = path.pop().zip(taken.pop()) {
            prey.come_back(&mut spot);
            next = position + 1;
        } else {
            break;
        }
    }
    best
}

fn take_in_turn<'a, S: Spot, P: Prey<S>>(
    spot: &S,
    prey: impl Iterator<Item = &'a P>,
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let mut spot = spot.clone();
    let mut chosen = Vec::new();
    let mut prey = prey;
    while !spot.suffices() {
        let next = prey.find(|prey| prey.relieves(&spot) && allowed(&chosen, prey))?;
        next.leave(&mut spot);
        chosen.push(next);
    }
    chosen.sort_by_key(|prey| std::cmp::Reverse(prey.cost()));
    chosen.retain(|prey| {
        prey.come_back(&mut spot);
        let needed = !spot.suffices();
        if needed {
            prey.leave(&mut spot);
        }
        needed
    });
    Some((chosen.iter().map(|prey| prey.cost()).fold(Cost::default(), Cost::plus), chosen))
}
