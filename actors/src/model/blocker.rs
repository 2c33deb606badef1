//! Why an app's next request waits: one task, or a gang's minimum. The edges put it into words.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Balance, Dependency, LimitName, Locality, Obstacle, RESOURCES_MAX, Remaining, ResourceId, Time,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// The request would pass this maximum.
    Max { limit: LimitName, resource: ResourceId, asked: i64, used: i64, max: i64 },
    /// The app runs nothing yet, and as many apps run as the limit allows.
    MaxApps { limit: LimitName, running: u32, max: u32 },
    /// Too little is left of a budget. `needed` is the request's amount times its time limit, and without a
    /// limit it needs only that anything is left. If that is more than the whole budget, no renewal helps.
    Budget { limit: LimitName, balance: Balance, needed: Option<f64> },
    /// The request fits under this maximum, but the quota is held for one further ahead.
    QuotaHeld { limit: LimitName, holder: Holder },
    /// No node fits the task. The census is left out where one question about many apps would
    /// take too long to count.
    NoNodeFits(Option<Box<NodeCensus>>),
    /// The gang's minimum of `tasks` does not fit on the nodes all at once. The other figures
    /// are for its scarcest kind: `fitting` may reach `needed` where only the kinds together do not fit.
    GangDoesNotFit { tasks: u32, needed: u32, fitting: u32, census: Box<NodeCensus> },
    /// Some node fits, but none in the tiers up to `open`. For a gang, this is about the first task
    /// that has a tier still to open.
    LocalityDelay { open: Locality, next: Locality, after: Remaining },
    /// The request is nominated, and starts when this many victims have stopped.
    Reclaiming { stopping: u32 },
    /// The gang broke, and is eligible again when this many of its tasks have stopped.
    Regrouping { stopping: u32 },
    /// The open gang has only `members` waiting, too few to ask for its minimum.
    TooFewMembers { members: u32, min: u32 },
    /// An open gang of its leaf has started, and has yet to find nodes for the rest of its minimum.
    BehindGang,
    /// The app is suspended.
    Suspended,
    /// The app awaits this dependency, and so many others.
    Dependency { first: Dependency, others: u32 },
    /// So much is left until the app's `start_after`.
    StartAfter { left: Duration },
    /// As many of the app's tasks run, or are in line, as this `max_running` allows.
    MaxRunning(u32),
    /// A task has failed, and so much is left of the pause before it runs again.
    RetryDelay { left: Duration },
}

/// Why an app's next request waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub blocker: Blocker,
    /// Whether another app's request of the same class comes first.
    pub is_behind: bool,
}

/// A request that has a backfill hold on nodes or quota.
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
    /// Nodes that run no commands, where the task has one.
    pub managed: u32,
    /// Nodes that run commands, where the task has none.
    pub run_commands: u32,
    /// Nodes that have failed to start the task's command, its user's or anybody's.
    pub set_aside: u32,
    /// Nodes that a selector or a rule excludes, for each obstacle in the order first met.
    pub obstacles: Vec<(Obstacle, u32)>,
    pub drained: u32,
    pub in_maintenance: u32,
    /// Nodes whose next maintenance window begins before the task's time limit would end it.
    pub due_for_maintenance: u32,
    /// For each resource, the nodes that would lack it even when empty.
    pub too_small: [u32; RESOURCES_MAX],
    /// For each resource, the nodes that lack it now.
    pub short: [u32; RESOURCES_MAX],
    /// For an exclusive task: the nodes that run another, and the empty ones of another size than it waits for.
    pub in_use: u32,
    pub other_size: u32,
    /// Nodes that fit, but are held for these requests.
    pub held: Vec<(Holder, u32)>,
}
