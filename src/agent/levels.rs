//! How full a node is, when it need not be the whole of its machine.
//!
//! Its tasks fill the node itself. Everything fills what the node lies in: the machine, and any
//! cgroup with a limit. The node is as full as the fullest of these.

use allotter_actors::model::{Overcommit, Usage};
use allotter_actors::policy::pressure::Pressure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemoryLevel {
    pub used: i64,
    pub size: i64,
}

impl MemoryLevel {
    /// This level as a node of `capacity` sees it. Other processes fill the rest of the machine
    /// first, up to the threshold, so the node passes `evict` just when the machine does, and is
    /// empty if there is plenty.
    pub fn seen_by(self, capacity: i64, evict: f64) -> Self {
        let size = self.size.min(capacity);
        let elsewhere = ((self.size - size) as f64 * evict) as i64;
        Self { used: (self.used - elsewhere).max(0), size }
    }

    fn usages(self) -> [Usage; 2] {
        [self.used, self.size].map(|memory| Usage { cpu: 0, memory })
    }
}

/// A node's memory.
#[derive(Clone, Debug)]
pub(super) struct MemoryLevels {
    own: MemoryLevel,
    around: Vec<MemoryLevel>,
    terms: Overcommit,
}

impl MemoryLevels {
    pub fn new(own: MemoryLevel, around: &[MemoryLevel], terms: Overcommit) -> Self {
        let around = around.iter().map(|level| level.seen_by(own.size, terms.evict)).collect();
        Self { own, around, terms }
    }

    /// The node's use as the scheduler is told it. The scheduler knows only the node's capacity, so
    /// if that is more than the machine has, the machine's use is scaled up to match. Otherwise
    /// memory would be lent that is not there.
    pub fn total(&self) -> i64 {
        let capacity = self.own.size;
        let stretched = |level: &MemoryLevel| match level.size {
            size if size == capacity => level.used,
            size => {
                let scaled = level.used as f64 * capacity as f64 / size as f64;
                // Requests are not stretched, so no more may look idle than the machine can lend.
                scaled.max(level.used as f64 + (capacity - size) as f64 * self.terms.admit) as i64
            }
        };
        self.around.iter().map(|level| stretched(level).min(capacity)).fold(self.own.used, i64::max)
    }

    /// What opportunistic tasks must give back.
    pub fn excess(&self) -> i64 {
        let of = |[used, size]: [Usage; 2]| Pressure::default().judge(used, size, &self.terms);
        self.all().map(|level| of(level.usages()).memory).max().unwrap_or(0)
    }

    /// Counts a task in, unless the node has nothing to lend or the task would only be evicted.
    /// This is laxer than the scheduler, so that the two do not differ over a trifle.
    pub fn admit(&mut self, bytes: i64) -> bool {
        let fits = |MemoryLevel { used, size }: MemoryLevel| {
            used as f64 <= size as f64 * self.terms.admit
                && used.saturating_add(bytes) as f64 <= size as f64 * self.terms.evict
        };
        let is_admitted = self.all().all(fits);
        if is_admitted {
            let all = self.around.iter_mut().chain([&mut self.own]);
            all.for_each(|level| level.used = level.used.saturating_add(bytes));
        }
        is_admitted
    }

    fn all(&self) -> impl Iterator<Item = MemoryLevel> {
        self.around.iter().copied().chain([self.own])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node on a machine with 1,000 bytes.
    fn node(capacity: i64, of_tasks: i64, of_machine: i64) -> MemoryLevels {
        let machine = MemoryLevel { used: of_machine, size: 1000 };
        MemoryLevels::new(
            MemoryLevel { used: of_tasks, size: capacity },
            &[machine],
            Overcommit::default(),
        )
    }

    fn seen(levels: MemoryLevels) -> (i64, i64) {
        (levels.total(), levels.excess())
    }

    #[test]
    fn a_whole_machine_counts_other_processes() {
        assert_eq!(seen(node(1000, 10, 600)), (600, 0));
        assert_eq!(seen(node(1000, 10, 910)), (910, 160));
    }

    #[test]
    fn a_small_node_counts_its_tasks_until_the_machine_runs_short() {
        assert_eq!(seen(node(100, 10, 800)), (10, 0));
        assert_eq!(seen(node(100, 95, 200)), (95, 20));
        assert_eq!(seen(node(100, 10, 900)), (90, 0));
        assert_eq!(seen(node(100, 10, 990)), (100, 105));
    }

    #[test]
    fn a_node_that_claims_more_than_its_machine_is_full_when_that_is() {
        assert_eq!(seen(node(4000, 10, 100)), (2350, 0));
        assert_eq!(seen(node(4000, 10, 950)), (3800, 200));
    }

    #[test]
    fn tasks_that_start_together_are_counted_together() {
        let mut levels = node(100, 30, 200);
        assert_eq!(
            [70, 40, 30, 10, 1].map(|bytes| levels.admit(bytes)),
            [false, true, false, true, false]
        );
        assert!(!node(100, 0, 890).admit(1));
    }
}
