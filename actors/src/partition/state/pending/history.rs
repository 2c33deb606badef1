//! What a pending request remembers of its earlier tries, from one round to the next.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{AppId, NodeId, Time};
use crate::partition::state::nodes::{Overlap, Stamp};
use crate::policy::patience::HoldTimeout;

/// What is known of a whole class. It is forgotten with the class.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct ClassHistory {
    /// The round in which its first request last missed, or 0, and how many holds that round had taken by then.
    pub turn: (u64, usize),
    /// The round in which it found no nodes, if only a node that has gained resources since could help.
    pub missed_in: Option<u64>,
    /// The same for idle resources, by the passes of lending.
    pub missed_loan_in: Option<u64>,
    pub has_held: bool,
    /// Whether its last turn found that a whole budget would not cover it.
    pub is_over_budget: bool,
    /// Whether its last turn found that maintenance windows keep it off every node that it fits.
    pub awaits_maintenance: bool,
    /// The affinity counters' stamp when it last failed to start.
    pub tried: Stamp,
    /// Their stamp when its affinity was last found to keep it off the nodes, however empty.
    pub shut_out: Option<Stamp>,
    /// After how many changes of the nodes it was last found to fit them if they were empty, and the
    /// maintenance windows that it would have run into then.
    pub viable_at: Option<(u64, Overlap)>,
    pub plans: PlanHistory,
}

/// A class's failed plans to preempt.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct PlanHistory {
    pub last: Option<FailedPlan>,
    pub backoff: Duration,
    pub not_before: Time,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct FailedPlan {
    /// The version of the Partition's state in which it failed.
    pub version: u64,
    pub app: AppId,
    /// When a task that it had to spare passes its `min_runtime`.
    pub evictable_at: Time,
}

/// One request's earlier backfill holds.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct HoldHistory {
    pub timeout: HoldTimeout,
    /// The round of its last hold, and the time.
    pub last: Option<(u64, Time)>,
    /// By node, how many of its holds lapsed without the resources freeing there.
    pub waited_in_vain: FxHashMap<NodeId, u32>,
}
