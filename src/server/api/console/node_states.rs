//! The states by which the console shows and finds nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{LaunchScope, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::server::api::Api;
use crate::server::view::NodeEntry;
use crate::wire::Presence;

/// A node may be in several. It is `unhealthy` while its health check fails, `planned` while it has
/// a maintenance window that has yet to begin, and `open` if it takes at least some tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    Open,
    Drained,
    Unhealthy,
    Maintenance,
    Planned,
    SetAside,
    Silent,
    Lost,
}

/// What the agents know of nodes, read beforehand so that none of their locks is taken under the view's.
pub struct NodeStates {
    now: Time,
    absent: HashMap<Arc<str>, Presence>,
    aside_for_anyone: HashSet<Arc<str>>,
    aside_for_everyone: HashSet<Arc<str>>,
}

impl NodeStates {
    pub fn read(api: &Api, now: Time) -> Self {
        let absent = api.agents.iter().flat_map(|agents| agents.absent());
        let aside: Vec<_> = api.agents.iter().flat_map(|agents| agents.nodes_set_aside()).collect();
        let for_everyone = aside.iter().filter(|(_, scope)| *scope == LaunchScope::Everyone);
        Self {
            now,
            absent: absent.map(|(entry, presence)| (entry.node.name.clone(), presence)).collect(),
            aside_for_anyone: aside.iter().map(|(node, _)| node.clone()).collect(),
            aside_for_everyone: for_everyone.map(|(node, _)| node.clone()).collect(),
        }
    }

    /// There is at least one, and the first is the one that `allotter nodes` prints.
    pub fn of(&self, entry: &NodeEntry) -> impl Iterator<Item = NodeState> + Clone + use<> {
        let (name, availability, now) = (&entry.node.name, &entry.availability, self.now);
        let absence = self.absent.get(name);
        let is_open = absence.is_none()
            && availability.is_open(now)
            && !self.aside_for_everyone.contains(name);
        let states = [
            (NodeState::Lost, absence == Some(&Presence::Lost)),
            (NodeState::Silent, absence == Some(&Presence::Silent)),
            (NodeState::Drained, availability.is_drained()),
            (NodeState::Maintenance, availability.windows_after(now).any(|one| one.from <= now)),
            (NodeState::Open, is_open),
            (NodeState::SetAside, self.aside_for_anyone.contains(name)),
            (NodeState::Unhealthy, availability.failed_check.is_some()),
            (NodeState::Planned, availability.windows_after(now).any(|one| now < one.from)),
        ];
        states.into_iter().filter_map(|(state, holds)| holds.then_some(state))
    }
}
