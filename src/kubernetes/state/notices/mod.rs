//! The writes that tell others what Allotter does, and on which no decision waits: Events, the status
//! of PodGroups, and hints for autoscalers.

mod events;
mod group_statuses;
mod held_nodes;
mod pacer;
mod placeholder_pods;

use std::sync::Arc;

use allotter_actors::model::Time;

pub use self::events::{EventKind, Events, PodEvent};
pub use self::group_statuses::GroupStatuses;
pub use self::held_nodes::HeldNodes;
pub use self::placeholder_pods::{Missing, PlaceholderPods};
use super::group_pods::GroupPods;
use super::outbox::Outcome;
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{GroupStatus, Name};
use crate::kubernetes::options::Options;
use crate::kubernetes::translate::PlaceholderPod;

/// For Events, and again for all other notices.
const IN_FLIGHT_MAX: usize = 64;

#[derive(Debug)]
pub enum Notice {
    Event(PodEvent),
    GroupStatus {
        group: Name,
        uid: String,
        status: GroupStatus,
    },
    /// Sets these annotations of a node, or with `None` removes them.
    AnnotateNode {
        node: Name,
        annotations: Vec<(String, Option<String>)>,
    },
    Placeholder {
        namespace: Name,
        name: Name,
        action: PlaceholderAction,
    },
}

#[derive(Debug)]
pub enum PlaceholderAction {
    /// Marks the pod as unschedulable, and nominates it to the node that is held for its member.
    /// It is created first if it is given.
    Show {
        new: Option<Arc<PlaceholderPod>>,
        node: Option<Name>,
    },
    Delete,
}

#[derive(Debug)]
pub struct Notices {
    pub events: Events,
    pub group_statuses: GroupStatuses,
    pub held_nodes: HeldNodes,
    pub placeholder_pods: PlaceholderPods,
    /// Without it, the hints that an earlier leader has left stay as they are.
    gives_hints: bool,
    events_in_flight: usize,
    others_in_flight: usize,
}

impl Notices {
    /// `namespace` is Allotter's own.
    pub fn new(options: &Options, namespace: &str) -> Self {
        Self {
            events: Events::default(),
            group_statuses: GroupStatuses::new(options),
            held_nodes: HeldNodes::default(),
            placeholder_pods: PlaceholderPods::new(namespace),
            gives_hints: options.autoscaler_hints,
            events_in_flight: 0,
            others_in_flight: 0,
        }
    }

    /// While `binds_wait` for the API server, it gets one notice of each sort at a time.
    pub fn next(
        &mut self,
        cache: &ClusterCache,
        pods: &Pods,
        group_pods: &GroupPods,
        binds_wait: bool,
        now: Time,
    ) -> Option<Notice> {
        let most = if binds_wait { 1 } else { IN_FLIGHT_MAX };
        if self.others_in_flight < most
            && let Some(notice) = self
                .group_statuses
                .next(cache, pods, group_pods, now)
                .or_else(|| self.next_hint(cache, now))
        {
            self.others_in_flight += 1;
            return Some(notice);
        }
        let event = if self.events_in_flight < most { self.events.pop()? } else { return None };
        self.events_in_flight += 1;
        Some(Notice::Event(event))
    }

    fn next_hint(&mut self, cache: &ClusterCache, now: Time) -> Option<Notice> {
        if !self.gives_hints {
            return None;
        }
        self.held_nodes.next(cache, now).or_else(|| self.placeholder_pods.next(now))
    }

    pub fn gives_hints(&self) -> bool {
        self.gives_hints
    }

    pub fn finish(&mut self, notice: Notice, outcome: &Outcome, now: Time) {
        match notice {
            Notice::Event(event) => {
                self.events_in_flight -= 1;
                return self.events.finish(event, outcome);
            }
            Notice::GroupStatus { group, .. } => {
                self.group_statuses.pacer.finish(group, outcome, now)
            }
            Notice::AnnotateNode { node, .. } => self.held_nodes.pacer.finish(node, outcome, now),
            Notice::Placeholder { name, .. } => {
                self.placeholder_pods.pacer.finish(name, outcome, now)
            }
        }
        self.others_in_flight -= 1;
    }
}
