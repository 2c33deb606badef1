//! Why an app's next request waits: one task, or a gang's minimum. The edges put it into words.

use std::sync::Arc;

use super::{LimitName, Locality, Obstacle, RESOURCES_MAX, Remaining, ResourceId, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The request would pass this maximum.
    Max { limit: LimitName, resource: ResourceId, asked: i64, used: i64, max: i64 },
    /// The app holds no room yet, and as many as may do so already.
    MaxApps { limit: LimitName, running: u32, max: u32 },
    /// There is room under this maximum, but it is held for a request further ahead.
    QuotaHeld { limit: LimitName, holder: Holder },
    /// No node fits the task. The census is left out where one question about many apps would
    /// take too long to count.
    NoNodeFits(Option<Box<NodeCensus>>),
    /// The nodes do not have room for the gang's minimum of `tasks` all at once. The other figures
    /// are for its scarcest kind: `fitting` may reach `needed` where only the kinds together do not fit.
    GangDoesNotFit { tasks: u32, needed: u32, fitting: u32, census: Box<NodeCensus> },
    /// There is room, but none in the tiers up to `open`. For a gang, it is about the first task
    /// that has a tier still to open.
    LocalityDelay { open: Locality, next: Locality, after: Remaining },
    /// Room is booked for it, and it starts when this many tasks have stopped there.
    Reclaiming { stopping: u32 },
    /// Its gang broke, and waits again when this many of its tasks have stopped.
    Regrouping { stopping: u32 },
}

/// A request that holds room or quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub app: Arc<str>,
    /// When it can start, if time limits tell.
    pub start: Option<Time>,
}

/// The partition's nodes, each counted under the first test that it fails.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeCensus {
    pub nodes: u32,
    /// Run no commands, where the task has one.
    pub managed: u32,
    /// Run commands, where the task has none.
    pub run_commands: u32,
    /// Have failed to start its command, its user's or anybody's.
    pub set_aside: u32,
    /// In the order first met.
    pub obstacles: Vec<(Obstacle, u32)>,
    pub drained: u32,
    /// By resource index: would lack it even when empty.
    pub too_small: [u32; RESOURCES_MAX],
    /// By resource index: lack it now.
    pub short: [u32; RESOURCES_MAX],
    /// Have the room, but hold it for these requests.
    pub held: Vec<(Holder, u32)>,
}
