//! The open nodes, grouped by state.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::model::NodeId;
use crate::policy::fragmentation::{Mix, State};

/// Numbers rise and are never reused, so a ranking can tell which groups are new to it.
pub(super) type GroupId = u64;

#[derive(Clone)]
pub(super) struct Group {
    pub state: State,
    pub worth: f64,
    pub nodes: BTreeSet<NodeId>,
}

#[derive(Clone, Default)]
pub(super) struct Groups {
    /// None is empty.
    groups: BTreeMap<GroupId, Group>,
    by_state: FxHashMap<State, GroupId>,
    by_node: Vec<Option<GroupId>>,
    made: GroupId,
}

impl Groups {
    /// A node without a state is closed or gone.
    pub fn file(&mut self, node: NodeId, state: Option<State>, mix: &Mix) {
        if self.by_node.len() <= node.index() {
            self.by_node.resize(node.index() + 1, None);
        }
        let new = state.map(|state| self.join(node, state, mix));
        let old = std::mem::replace(&mut self.by_node[node.index()], new);
        if let Some(old) = old.filter(|_| old != new) {
            self.leave(node, old);
        }
    }

    fn join(&mut self, node: NodeId, state: State, mix: &Mix) -> GroupId {
        let id = *self.by_state.entry(state.clone()).or_insert(self.made);
        let found = || {
            self.made += 1;
            Group { worth: mix.worth(&state), state, nodes: BTreeSet::new() }
        };
        self.groups.entry(id).or_insert_with(found).nodes.insert(node);
        id
    }

    fn leave(&mut self, node: NodeId, id: GroupId) {
        let group = self.groups.get_mut(&id).expect("the node was filed");
        group.nodes.remove(&node);
        if group.nodes.is_empty() {
            self.by_state.remove(&group.state);
            self.groups.remove(&id);
        }
    }

    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id)
    }

    pub fn of(&self, node: NodeId) -> Option<GroupId> {
        *self.by_node.get(node.index())?
    }

    pub fn since(&self, first: GroupId) -> impl Iterator<Item = (GroupId, &Group)> {
        self.groups.range(first..).map(|(&id, group)| (id, group))
    }
}
