//! What an eviction costs, and which of a node's tasks make room most cheaply.

use super::Score;

/// Which tasks are taken first: the lowest, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub protected: bool,
    /// Its queue would lose a device that it is guaranteed, for borrowing something else.
    pub has_guaranteed_device: bool,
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
pub trait NodeFit: Clone {
    fn suffices(&self) -> bool;
}

/// Something on a node that could be evicted.
pub trait Evictable<S> {
    fn cost(&self) -> Cost;
    /// How much of the partition it would free.
    fn size(&self) -> Score;
    /// Whether its leaving brings the spot closer to sufficing.
    fn relieves(&self, node_fit: &S) -> bool;
    fn leave(&self, node_fit: &mut S);
    fn come_back(&self, node_fit: &mut S);
}

/// The cheapest set found that makes the spot suffice, with no member to spare. `candidates` comes
/// cheapest first, and `allowed` says whether one more may go after those already chosen.
pub fn choose_victims<'a, S: NodeFit, P: Evictable<S>>(
    node_fit: &S,
    candidates: &'a [P],
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let in_order = take_in_turn(node_fit, candidates.iter(), &allowed).or_else(|| {
        // A queue stops giving once it is down to its guarantee, so it gives most if the largest go last.
        let mut by_size: Vec<_> = candidates.iter().collect();
        by_size.sort_by_key(|candidate| candidate.size());
        take_in_turn(node_fit, by_size.into_iter(), &allowed)
    });
    // One large task may cost less than the several small ones that come before it.
    let cheaper =
        |candidate: &&P| in_order.as_ref().is_none_or(|(cost, _)| candidate.cost() < *cost);
    let mut in_tier = candidates.iter().take_while(cheaper);
    let alone =
        in_tier.find_map(|candidate| take_in_turn(node_fit, [candidate].into_iter(), &allowed));
    let greedy = alone.or(in_order)?;
    Some(cheaper_mix(node_fit, candidates, &greedy, &allowed).unwrap_or(greedy))
}

/// Sets of unlike victims tried on one node, after which the best so far stands.
const MIXES_MAX: u32 = 200;

/// Tasks of unlike sizes can overshoot what is needed. Looks for a closer mix, largest first.
fn cheaper_mix<'a, S: NodeFit, P: Evictable<S>>(
    node_fit: &S,
    candidates: &'a [P],
    (cost, chosen): &(Cost, Vec<&P>),
    allowed: &impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let mut in_tier: Vec<_> = candidates
        .iter()
        .filter(|candidate| chosen.len() > 1 && candidate.cost() < *cost)
        .collect();
    in_tier.iter().find(|candidate| candidate.size() != in_tier[0].size())?;
    in_tier.sort_by_key(|candidate| std::cmp::Reverse(candidate.size()));
    let (mut node_fit, mut best, mut bound) = (node_fit.clone(), None, *cost);
    // Positions among the candidates, each with the cost so far.
    let (mut path, mut taken): (Vec<(usize, Cost)>, Vec<&P>) = (Vec::new(), Vec::new());
    let mut next = 0;
    for _ in 0..MIXES_MAX {
        let so_far = path.last().map_or(Cost::default(), |&(_, cost)| cost);
        let helps = |&position: &usize| {
            let candidate = in_tier[position];
            so_far.plus(candidate.cost()) < bound
                && candidate.relieves(&node_fit)
                && allowed(&taken, candidate)
        };
        if let Some(position) = (next..in_tier.len()).find(helps) {
            in_tier[position].leave(&mut node_fit);
            taken.push(in_tier[position]);
            let cost = so_far.plus(in_tier[position].cost());
            path.push((position, cost));
            if node_fit.suffices() {
                (best, bound) = (Some((cost, taken.clone())), cost);
            }
            next = position + 1;
        } else if let Some(((position, _), candidate)) = path.pop().zip(taken.pop()) {
            candidate.come_back(&mut node_fit);
            next = position + 1;
        } else {
            break;
        }
    }
    best
}

fn take_in_turn<'a, S: NodeFit, P: Evictable<S>>(
    node_fit: &S,
    candidates: impl Iterator<Item = &'a P>,
    allowed: impl Fn(&[&P], &P) -> bool,
) -> Option<(Cost, Vec<&'a P>)> {
    let mut node_fit = node_fit.clone();
    let mut chosen = Vec::new();
    let mut candidates = candidates;
    while !node_fit.suffices() {
        let next = candidates
            .find(|candidate| candidate.relieves(&node_fit) && allowed(&chosen, candidate))?;
        next.leave(&mut node_fit);
        chosen.push(next);
    }
    chosen.sort_by_key(|candidate| std::cmp::Reverse(candidate.cost()));
    chosen.retain(|candidate| {
        candidate.come_back(&mut node_fit);
        let needed = !node_fit.suffices();
        if needed {
            candidate.leave(&mut node_fit);
        }
        needed
    });
    Some((
        chosen.iter().map(|candidate| candidate.cost()).fold(Cost::default(), Cost::plus),
        chosen,
    ))
}
