//! Where one pod stands.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use allotter_actors::model::{TaskId, Time};

use super::asks::TaskSpec;
use super::gangs::GangKey;
use super::notices::Notice;
use super::wording::PodCondition;
use crate::kubernetes::objects::{Name, Pod};
use crate::kubernetes::volumes::VolumeBinding;

#[derive(Debug)]
pub(super) struct PodState {
    pub pod: Pod,
    pub app: Option<Name>,
    pub gang: Option<GangKey>,
    pub task: Option<Task>,
    pub place: Option<Place>,
    /// What it counts as in its namespace's quota.
    pub charged: Option<Arc<TaskSpec>>,
    /// Nothing but its gang's wait for room holds it back.
    pub waits_with_gang: bool,
    /// It has had its turn at the room that its gang holds.
    pub had_seat: bool,
    /// How many of its preferences about other pods it has given up, from the lightest.
    pub concessions: usize,
    /// Nodes on which its claims could not all have a volume.
    pub shunned: BTreeSet<Name>,
    /// It was refused, and is not tried again until then.
    pub ban: Option<Box<(PodCondition, Time)>>,
    pub notice: Option<Box<Notice>>,
    pub eviction: Option<EvictionState>,
    /// An eviction was refused, so no plan counts on another until then.
    pub spared_until: Time,
    /// A pod has one write in flight at most, which keeps its writes in order.
    pub is_writing: bool,
}

/// The pod, as the scheduler has it. It is in the entry's app.
#[derive(Debug)]
pub(super) struct Task {
    pub id: TaskId,
    pub ask: Arc<TaskSpec>,
    pub node: Option<Name>,
    pub is_shielded: bool,
    /// It must be replaced, even by its like.
    pub is_stale: bool,
}

#[derive(Debug)]
pub(super) struct Place {
    pub node: Name,
    pub stage: Stage,
}

#[derive(Debug)]
pub(super) enum Stage {
    /// By the scheduler. It has yet to be checked against the latest news.
    Chosen,
    /// Its claims are to be bound first.
    Providing {
        unwritten: Vec<VolumeBinding>,
        until: Time,
    },
    Ready,
    /// A bind had no clear answer. The pod keeps its room, and the bind is made again.
    Doubtful,
    /// The bind is in flight, or is done and the watch has yet to tell.
    Sent,
    /// It is bound, or another scheduler has nominated the node for it.
    Bound,
}

#[derive(Debug)]
pub(super) enum EvictionState {
    Decided { why: Box<str> },
    Evicted,
}

impl PodState {
    pub fn new(pod: Pod) -> Self {
        Self {
            pod,
            app: None,
            gang: None,
            task: None,
            place: None,
            charged: None,
            waits_with_gang: false,
            had_seat: false,
            concessions: 0,
            shunned: BTreeSet::new(),
            ban: None,
            notice: None,
            eviction: None,
            spared_until: Time::ZERO,
            is_writing: false,
        }
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.place.as_ref().map(|place| &place.stage)
    }

    /// Whether it has a node that can be taken back at no cost.
    pub fn is_tentative(&self) -> bool {
        matches!(self.stage(), Some(Stage::Chosen | Stage::Providing { .. } | Stage::Ready))
    }

    pub fn mark_stale(&mut self) {
        self.task.iter_mut().for_each(|task| task.is_stale = true);
    }

    /// Those that have a node come first, and then the most urgent and the oldest.
    pub fn turn(&self) -> impl Ord {
        let Pod { node, template, created, name, .. } = &self.pod;
        (node.is_none(), self.place.is_none(), Reverse(template.priority), created, name)
    }
}
