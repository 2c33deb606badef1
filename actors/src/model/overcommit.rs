//! Measured use, and the terms on which capacity that is allocated but idle is lent.

use std::sync::Arc;
use std::time::Duration;

use super::{ResourceId, Resources, Seq};

/// The resources that are measured, and so the only ones that are lent. None is below zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    pub cpu: i64,
    pub memory: i64,
}

impl Usage {
    pub fn of(amounts: &Resources) -> Self {
        Self { cpu: amounts[ResourceId::CPU], memory: amounts[ResourceId::MEMORY] }
    }

    pub fn resources(self) -> Resources {
        Resources::ZERO.with(ResourceId::CPU, self.cpu).with(ResourceId::MEMORY, self.memory)
    }

    pub fn max_each(self, other: Self) -> Self {
        self.zip(other, i64::max)
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }

    /// Stops at zero.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, |mine, theirs| (mine - theirs).max(0))
    }

    pub fn times(self, factor: f64) -> Self {
        self.zip(self, |amount, _| (amount as f64 * factor).round() as i64)
    }

    fn zip(self, other: Self, each: impl Fn(i64, i64) -> i64) -> Self {
        Self { cpu: each(self.cpu, other.cpu), memory: each(self.memory, other.memory) }
    }
}

/// What a node uses at one instant.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub node: Arc<str>,
    /// The use of the whole machine. It is taken to be at least that of the tasks.
    pub total: Usage,
    /// The use of each task, by the decision that placed it. Any may be left out.
    pub tasks: Vec<(Seq, Usage)>,
}

impl Measurement {
    /// Stands for the tasks that have ended, whose use `total` still has. No decision has this number.
    pub const ENDED: Seq = Seq(u64::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overcommit {
    /// The part of a node's capacity up to which opportunistic tasks start. At most `evict`.
    pub admit: f64,
    /// The part above which they are evicted.
    pub evict: f64,
    /// A younger task counts at its request.
    pub warm_up: Duration,
    /// How far back the prediction looks. With zero it is the last sample.
    pub window: Duration,
    /// A node whose last sample is older lends nothing.
    pub stale_after: Duration,
}

impl Default for Overcommit {
    fn default() -> Self {
        Self {
            admit: 0.75,
            evict: 0.9,
            warm_up: Duration::from_secs(60),
            window: Duration::from_secs(600),
            stale_after: Duration::from_secs(30),
        }
    }
}

/// Why a task that may be opportunistic has not been lent idle capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoLoan {
    QueueOptsOut,
    /// So many nodes have a fresh sample. None is idle enough, or a quota is in the way.
    NoIdleCapacity {
        measured: u32,
    },
}
