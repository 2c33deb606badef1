//! A blocker as a record: its sentence, and the same numbers for programs.

use std::collections::BTreeMap;

use allotter_actors::model::{
    Blocker, Holder, LimitName, NodeCensus, Obstacle, Remaining, Scope, Time,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::{BalanceRecord, Catalog, ConditionName, wording};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BlockerRecord {
    /// As a sentence.
    pub reason: String,
    #[serde(flatten)]
    pub numbers: BlockerNumbers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum BlockerNumbers {
    /// The request would pass this maximum.
    Max { limit: Maximum, resource: String, asked: i64, used: i64, max: i64 },
    /// As many apps run as may.
    MaxApps { limit: Maximum, running: u32, max: u32 },
    /// Too little is left of this budget. A request with a time limit has `needed` hours, and one
    /// without needs only that any are left.
    Budget { limit: Maximum, budget: BalanceRecord, needed: Option<f64>, renewal_helps: bool },
    /// What is left under this maximum is held for a request further ahead.
    QuotaHeld { limit: Maximum, holder: HolderRecord },
    /// The request's `tasks` do not fit. Of their scarcest kind the nodes have room for `fitting`
    /// of the `needed`, which may be enough where only a gang's kinds together do not fit.
    NoRoom { tasks: u32, needed: u32, fitting: u32, nodes: Option<Census> },
    /// There is room, but none in the tiers up to `open`. The `next` opens after so many seconds,
    /// or so many more turns declined. Tiers are named as a decision's `locality` is.
    HoldsOut { open: String, next: String, seconds: Option<f64>, turns: Option<u32> },
    /// Capacity is booked for it, and it starts when this many tasks have stopped there.
    Reclaiming { stopping: u32 },
    /// Its gang broke, and waits again when this many of its tasks have stopped.
    Regrouping { stopping: u32 },
    /// Its gang of pods has fewer members that can be scheduled than it needs to start.
    TooFewMembers { members: u32, min: u32 },
    /// A gang of pods in its queue has started, and has yet to find nodes for the rest of its minimum.
    BehindGang,
    /// It has been suspended.
    Suspended,
    /// It waits for `app`, as its `after` names it, and for so many `others`.
    Dependency { app: String, on: ConditionName, others: u32 },
    /// As many of its tasks run as may.
    MaxRunning { max: u32 },
    /// A task has failed, and is eligible again after so many seconds.
    RetryDelay { seconds: f64 },
    /// Its `start_after` comes in so many seconds.
    StartAfter { seconds: f64 },
}

/// A queue's own maximum or budget or, with `user` or `group`, its limit on them. With `namespace`, the quota
/// of a Kubernetes namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Maximum {
    pub queue: String,
    pub user: Option<String>,
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HolderRecord {
    pub app: String,
    /// When it can start, if time limits tell.
    pub start: Option<f64>,
}

/// The partition's nodes, each counted under the first test that it fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Census {
    pub all: u32,
    /// Run no commands, where the task has one.
    pub run_no_commands: u32,
    /// Run commands, where the task has none.
    pub run_only_commands: u32,
    /// Have failed to start its command, its user's or anybody's.
    #[serde(default)]
    pub set_aside: u32,
    /// Fail a constraint.
    pub excluded: Vec<ExcludedNodes>,
    pub drained: u32,
    #[serde(default)]
    pub in_maintenance: u32,
    /// Have a maintenance window that begins before the task's time limit would end it.
    #[serde(default)]
    pub due_for_maintenance: u32,
    /// By resource: would lack it even when empty.
    pub too_small: BTreeMap<String, u32>,
    /// By resource: lack it now.
    pub short: BTreeMap<String, u32>,
    /// Run a task, where this one is exclusive.
    #[serde(default)]
    pub in_use: u32,
    /// Are empty, but not of the size that an exclusive task waits for, as when its quota is too small for them.
    #[serde(default)]
    pub other_size: u32,
    /// Have the capacity, but hold it for another request.
    pub held: Vec<HeldNodes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HeldNodes {
    pub holder: HolderRecord,
    pub nodes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExcludedNodes {
    /// Such as `not in zone x`.
    pub reason: String,
    pub nodes: u32,
}

impl BlockerRecord {
    pub(super) fn new(blocker: &Blocker, catalog: &Catalog) -> Self {
        use BlockerNumbers as Numbers;
        let numbers = match *blocker {
            Blocker::Max { ref limit, resource, asked, used, max } => {
                let resource = catalog.name(resource).to_string();
                Numbers::Max { limit: limit.into(), resource, asked, used, max }
            }
            Blocker::MaxApps { ref limit, running, max } => {
                Numbers::MaxApps { limit: limit.into(), running, max }
            }
            Blocker::Budget { ref limit, ref balance, needed } => Numbers::Budget {
                limit: limit.into(),
                budget: BalanceRecord::new(balance, catalog),
                needed: needed.map(|needed| catalog.kind(balance.resource).hours(needed)),
                renewal_helps: wording::renewal_helps(balance, needed),
            },
            Blocker::QuotaHeld { ref limit, ref holder } => {
                Numbers::QuotaHeld { limit: limit.into(), holder: holder.into() }
            }
            Blocker::NoNodeFits(ref census) => {
                let nodes = census.as_ref().map(|census| Census::new(census, catalog));
                Numbers::NoRoom { tasks: 1, needed: 1, fitting: 0, nodes }
            }
            Blocker::GangDoesNotFit { tasks, needed, fitting, ref census } => Numbers::NoRoom {
                tasks,
                needed,
                fitting,
                nodes: Some(Census::new(census, catalog)),
            },
            Blocker::LocalityDelay { open, next, after } => {
                let (seconds, turns) = match after {
                    Remaining::Time(wait) => (Some(wait.as_secs_f64()), None),
                    Remaining::Turns(turns) => (None, Some(turns)),
                };
                let [open, next] = [open, next].map(wording::locality);
                Numbers::HoldsOut { open, next, seconds, turns }
            }
            Blocker::Reclaiming { stopping } => Numbers::Reclaiming { stopping },
            Blocker::Regrouping { stopping } => Numbers::Regrouping { stopping },
            Blocker::TooFewMembers { members, min } => Numbers::TooFewMembers { members, min },
            Blocker::BehindGang => Numbers::BehindGang,
            Blocker::Suspended => Numbers::Suspended,
            Blocker::Dependency { ref first, others } => {
                Numbers::Dependency { app: first.app.to_string(), on: first.on.into(), others }
            }
            Blocker::MaxRunning(max) => Numbers::MaxRunning { max },
            Blocker::StartAfter { left } => Numbers::StartAfter { seconds: left.as_secs_f64() },
            Blocker::RetryDelay { left } => Numbers::RetryDelay { seconds: left.as_secs_f64() },
        };
        Self { reason: wording::blocker(blocker, catalog), numbers }
    }
}

impl BlockerNumbers {
    /// Whether it keeps the app's tasks out of line, whatever room there is.
    pub(super) fn makes_ineligible(&self) -> bool {
        matches!(
            self,
            Self::Suspended
                | Self::Dependency { .. }
                | Self::MaxRunning { .. }
                | Self::StartAfter { .. }
                | Self::RetryDelay { .. }
        )
    }
}

impl From<&LimitName> for Maximum {
    fn from(LimitName { queue, scope }: &LimitName) -> Self {
        let own = Self { queue: queue.to_string(), user: None, group: None, namespace: None };
        match scope {
            Scope::Queue => own,
            Scope::User(user) => Self { user: Some(user.clone()), ..own },
            Scope::Group(group) => Self { group: Some(group.clone()), ..own },
            Scope::Namespace(namespace) => Self { namespace: Some(namespace.to_string()), ..own },
        }
    }
}

impl From<&Holder> for HolderRecord {
    fn from(holder: &Holder) -> Self {
        Self { app: holder.app.to_string(), start: holder.start.map(Time::as_secs_f64) }
    }
}

impl Census {
    fn new(census: &NodeCensus, catalog: &Catalog) -> Self {
        let by_name = |counts: &[u32]| {
            let named = catalog.ids().map(|id| (catalog.name(id).to_string(), counts[id.index()]));
            named.filter(|&(_, nodes)| nodes > 0).collect()
        };
        let held =
            |(holder, nodes): &(Holder, u32)| HeldNodes { holder: holder.into(), nodes: *nodes };
        let excluded = |(obstacle, nodes): &(Obstacle, u32)| ExcludedNodes {
            reason: wording::obstacle(obstacle, catalog),
            nodes: *nodes,
        };
        Self {
            all: census.nodes,
            run_no_commands: census.managed,
            run_only_commands: census.run_commands,
            excluded: census.obstacles.iter().map(excluded).collect(),
            set_aside: census.set_aside,
            drained: census.drained,
            in_use: census.in_use,
            other_size: census.other_size,
            in_maintenance: census.in_maintenance,
            due_for_maintenance: census.due_for_maintenance,
            too_small: by_name(&census.too_small),
            short: by_name(&census.short),
            held: census.held.iter().map(held).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_manual_names_the_kinds_as_they_are_sent() {
        let manual = include_str!("../../../docs/http.md");
        let (_, table) = manual.split_once("| `kind` | Numbers |").unwrap();
        let cells = table.lines().skip(2).map_while(|row| row.split('|').nth(1));
        let kinds: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        assert!(kinds.contains(&"too-few-members"));
        for kind in kinds {
            // A kind that has no numbers is whole as it is.
            if let Err(error) = serde_json::from_value::<BlockerNumbers>(json!({"kind": kind})) {
                assert!(error.to_string().starts_with("missing field"), "{kind}: {error}");
            }
        }
    }
}
