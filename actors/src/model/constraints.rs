//! Where a group's tasks may run, and where they would rather.

use std::sync::Arc;
use std::time::Duration;

use super::{DeviceSelection, Fallback, Labels, Selector, Time};

/// The label whose value is a node's rack.
pub const RACK: &str = "rack";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    /// On the node's labels.
    pub require: Option<Selector>,
    /// What other tasks' rules know these tasks by.
    pub labels: Labels,
    pub rules: Vec<Rule>,
    /// Rules that a placement obeys if it can at once, the most important first. The last is given
    /// up first, once no open tier of `preference` has a node. Nothing waits, holds or evicts for them, they
    /// bind no other task, and they are not stored. `AtMost` and `Within` have no effect here.
    pub soft_rules: Vec<Rule>,
    pub preference: Option<Preference>,
    /// The tasks of a leaf that have the same name here are replicas of each other, which the leaf may
    /// [spread](super::ReplicaSpread). It has no effect in a gang.
    pub replica_set: Option<Arc<str>>,
    /// Topology levels, the narrowest first, of which a gang's tasks span as few domains as they can. It is a
    /// preference, so nothing waits for it. The groups of one app that have the same levels are kept together.
    pub compact: Vec<Per>,
    /// How long each task runs at most, where a cluster with a life of its own stops it. Backfill plans by this as by
    /// a time limit, unless the app has one. No task is stopped for it, budgets ignore it, and it is not stored.
    pub external_limit: Option<ExternalLimit>,
    /// The described devices that each task needs. The group's resources count them. It is not for
    /// exclusive tasks, and is not stored.
    pub devices: Option<DeviceSelection>,
    /// Other sizes, each in place of the group's resources and `devices`. A task takes the first with which it
    /// can start. They have no effect on exclusive tasks, and are not stored.
    pub fallbacks: Vec<Fallback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExternalLimit {
    /// From the task's start.
    pub length: Duration,
    /// The task has been stopped by then, whenever it starts. It may be [`Time::NEVER`].
    pub deadline: Time,
}

impl ExternalLimit {
    #[inline]
    pub fn end(self, start: Time) -> Time {
        (start + self.length).min(self.deadline)
    }
}

/// The topology domain in which a rule counts tasks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Per {
    Node,
    /// The nodes that share a value of this label.
    Label(String),
}

/// A rule about other tasks. A node that lacks the label passes only `Repel`, and
/// `Avoid`, for which it is a domain by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// No matching task is there. While this one runs, none of its own leaf comes there either.
    Avoid { among: Selector, per: Per },
    /// A matching task is there. One that matches itself may go anywhere while no other runs.
    Near { among: Selector, per: Per },
    /// The domain has at most `count` tasks of this group, this one included. `count` is at least 1.
    AtMost { count: u32, per: Per },
    /// All of the group's running tasks are in one domain.
    Within(Per),
    /// As `Avoid`, but it binds new tasks of every leaf, and a node without the label is in no domain.
    Repel { among: Selector, per: Per },
    /// Matching tasks stay even over the label's values.
    Spread(Box<Spread>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub among: Selector,
    pub label: String,
    /// Only these nodes, and the tasks on them, count. The task runs on no other.
    pub nodes: Selector,
    /// With the task, its domain has at most this many more than the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest is taken to have none.
    pub min_domains: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Preference {
    /// These nodes, then their racks, then anywhere, as the app's [`Delay`] opens them.
    Nodes(Vec<Arc<str>>),
    /// From 1 to 256 tiers of nodes, best first. The task runs nowhere else.
    Tiers(Vec<Tier>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tier {
    pub require: Option<Selector>,
    /// How long after this tier the next one opens.
    pub wait: Duration,
    /// If above 0, the next tier opens after so many declined turns, in place of `wait`. It is not stored.
    pub turns: u32,
    /// Nodes that it is known to have. Where no tier waits, a node that frees goes first to a task whose
    /// first tier names it.
    pub named_nodes: Vec<Arc<str>>,
}

impl Tier {
    pub fn new(require: Option<Selector>, wait: Duration) -> Self {
        Self { require, wait, turns: 0, named_nodes: Vec::new() }
    }

    /// What must pass before the next tier opens.
    pub fn step(&self) -> Setting {
        if self.turns > 0 { Setting::Count(self.turns) } else { Setting::Span(self.wait) }
    }
}

/// One tier of a preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Locality {
    Node,
    Rack,
    Anywhere,
    /// A position in [`Preference::Tiers`], from 0.
    Tier(u8),
}

/// A policy of `policy::delay`, with a setting for each of its parameters in their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delay {
    pub policy: Arc<str>,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Span(Duration),
    Count(u32),
}

/// What must pass before a task's next tier opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remaining {
    /// A time above zero.
    Time(Duration),
    /// Turns on which the task declines a node that fits it. At least 1.
    Turns(u32),
}

/// Something that keeps a task off a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The part of its `require` that the node fails.
    Require(Selector),
    Rule(Rule),
    /// A task that is there avoids it.
    Avoided,
}
