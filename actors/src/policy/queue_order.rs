//! The fair order among sibling queues.

use std::cmp::Reverse;

use super::guarantee::Guarantee;
use super::{RoundedScore, Score};
use crate::model::{AppId, QueueConfig, ResourceSet, Resources, UNLIMITED};

/// A partition's capacity, as shares are measured against it.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub total: Resources,
    /// No share can be had of a resource that is absent or unlimited.
    shared: ResourceSet,
}

impl Capacity {
    pub fn new(total: Resources) -> Self {
        let bounded = total.iter().filter(|&(_, amount)| amount < UNLIMITED);
        Self { total, shared: bounded.map(|(resource, _)| resource).collect() }
    }

    /// The resources that a share can be had of.
    pub fn shared_amounts(&self) -> Resources {
        self.shared.iter().map(|resource| (resource, self.total[resource])).collect()
    }

    /// The largest share of any resource that `used` has beyond `floor`, divided by `weight`.
    pub fn dominant_share(&self, used: &Resources, floor: &Resources, weight: f64) -> Score {
        // One division, so that equal fractions give equal scores and fall to the tie-break.
        let share = |r| (used[r] - floor[r]).max(0) as f64 / (self.total[r] as f64 * weight);
        self.shared.iter().map(|r| Score::new(share(r))).max().unwrap_or(Score::FIRST)
    }
}

/// A queue's or a user's past share, and how far that counts beside the present one.
#[derive(Clone, Copy, Debug, Default)]
pub struct PastShare {
    pub share: f32,
    pub history: f64,
}

impl PastShare {
    /// The share to go by, and the score that breaks a tie. `present` has been divided by the weight.
    pub fn blend(self, present: Score, weight: f64) -> (Score, RoundedScore) {
        let past = f64::from(self.share) / weight;
        let blended = (1.0 - self.history) * present.value() + self.history * past;
        (Score::new(blended), RoundedScore::new(past))
    }
}

impl Guarantee {
    /// The largest part of the guarantee in use, if use is under it in everything that it lists.
    /// Using none of a resource that it lists as 0 does not count against the queue.
    fn part_used(&self, used: &Resources) -> Option<Score> {
        let mut largest = None;
        for resource in self.listed.iter() {
            match (used[resource], self.amounts[resource]) {
                (0, 0) => {}
                (used, owed) if used >= owed => return None,
                (used, owed) => largest = largest.max(Some(Score::new(used as f64 / owed as f64))),
            }
        }
        largest
    }
}

/// What a queue is entitled to.
#[derive(Clone, Debug)]
pub struct Entitlement {
    pub guarantee: Guarantee,
    pub priority: i32,
    pub weight: f64,
}

/// The lowest goes first, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueRank {
    guarantee_used: Score,
    /// That of the request whose turn it would be. It is 0 unless the queue shares priorities with its siblings.
    request_priority: Reverse<i32>,
    priority: Reverse<i32>,
    share: Score,
    past_share: RoundedScore,
    oldest_waiting: AppId,
}

impl QueueRank {
    pub fn with_request_priority(self, priority: i32) -> Self {
        Self { request_priority: Reverse(priority), ..self }
    }

    pub fn request_priority(self) -> i32 {
        self.request_priority.0
    }

    /// The priority that the queue's next request has in the rank of its parent. A request that a guarantee puts
    /// first has the highest, so a parent's next request is always one of its highest. Without that, the order of two
    /// requests could depend on a third that cannot start.
    pub fn priority_for_parent(self) -> i32 {
        if self.guarantee_used == Score::LAST { self.request_priority() } else { i32::MAX }
    }
}

impl Entitlement {
    pub fn new(queue: &QueueConfig, guarantee: Guarantee) -> Self {
        Self { guarantee, priority: queue.priority, weight: queue.weight }
    }

    pub fn queue_rank(
        &self,
        used: &Resources,
        capacity: &Capacity,
        past: PastShare,
        oldest: AppId,
    ) -> QueueRank {
        let present = capacity.dominant_share(used, &self.guarantee.amounts, self.weight);
        let (share, past_share) = past.blend(present, self.weight);
        QueueRank {
            guarantee_used: self.guarantee.part_used(used).unwrap_or(Score::LAST),
            request_priority: Reverse(0),
            priority: Reverse(self.priority),
            share,
            past_share,
            oldest_waiting: oldest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ResourceId;

    fn cpu(amount: i64) -> Resources {
        Resources::ZERO.with(ResourceId::CPU, amount)
    }

    fn queue_rank(
        guaranteed: i64,
        priority: i32,
        weight: f64,
        used: i64,
        oldest: u64,
    ) -> QueueRank {
        let amounts = cpu(guaranteed);
        let listed = amounts.iter().map(|(resource, _)| resource).collect();
        let queue = Entitlement {
            guarantee: Guarantee { amounts, listed, ..Guarantee::default() },
            priority,
            weight,
        };
        queue.queue_rank(&cpu(used), &Capacity::new(cpu(18)), PastShare::default(), AppId(oldest))
    }

    #[test]
    fn a_guarantee_beats_priority_until_it_is_met() {
        assert!(queue_rank(6, 0, 1.0, 5, 2) < queue_rank(0, 9, 1.0, 0, 1));
        assert!(queue_rank(6, 0, 1.0, 6, 1) > queue_rank(0, 9, 1.0, 8, 2));
    }

    #[test]
    fn equal_weighted_shares_fall_to_the_oldest_app() {
        assert!(queue_rank(0, 0, 3.0, 15, 1) < queue_rank(0, 0, 1.0, 5, 2));
        assert!(queue_rank(0, 0, 3.0, 15, 2) > queue_rank(0, 0, 1.0, 5, 1));
    }

    #[test]
    fn the_past_breaks_a_tie_before_age_does_and_outweighs_the_present_only_with_history() {
        let rank = |used, share, history, oldest| {
            let queue = Entitlement { guarantee: Guarantee::default(), priority: 0, weight: 1.0 };
            let (capacity, past) = (Capacity::new(cpu(10)), PastShare { share, history });
            queue.queue_rank(&cpu(used), &capacity, past, AppId(oldest))
        };
        assert!(rank(2, 0.1, 0.0, 2) < rank(2, 0.9, 0.0, 1));
        assert!(rank(3, 0.1, 0.0, 1) > rank(2, 0.9, 0.0, 2));
        assert!(rank(3, 0.1, 0.2, 2) < rank(2, 0.9, 0.2, 1));
    }

    #[test]
    fn unlimited_slots_give_no_share() {
        let capacity = Capacity::new(cpu(18).with(ResourceId::SLOTS, UNLIMITED));
        let used = Resources::ZERO.with(ResourceId::SLOTS, 7);
        assert_eq!(capacity.dominant_share(&used, &Resources::ZERO, 1.0), Score::FIRST);
    }
}
