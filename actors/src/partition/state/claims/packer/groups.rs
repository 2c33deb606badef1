//! The open nodes, grouped by state.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::shortlists::{Shortlists, StateId};
use crate::model::NodeId;
use crate::policy::fragmentation::{Mix, State};

#[derive(Clone)]
pub(super) struct EqualNodes {
    pub state: State,
    pub worth: f64,
    pub nodes: BTreeSet<NodeId>,
}

#[derive(Clone, Default)]
pub(super) struct NodeStates {
    /// None is empty.
    groups: FxHashMap<StateId, EqualNodes>,
    shortlists: Shortlists,
    by_state: FxHashMap<State, StateId>,
    by_node: Vec<Option<StateId>>,
    made: StateId,
}

impl NodeStates {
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

    fn join(&mut self, node: NodeId, state: State, mix: &Mix) -> StateId {
        let id = *self.by_state.entry(state.clone()).or_insert(self.made);
        let found = || {
            self.made += 1;
            let worth = mix.worth(&state);
            self.shortlists.insert(id, &state, worth);
            EqualNodes { worth, state, nodes: BTreeSet::new() }
        };
        self.groups.entry(id).or_insert_with(found).nodes.insert(node);
        id
    }

    fn leave(&mut self, node: NodeId, id: StateId) {
        let group = self.groups.get_mut(&id).expect("the node was filed");
        group.nodes.remove(&node);
        if group.nodes.is_empty() {
            self.by_state.remove(&group.state);
            self.shortlists.remove(id, &group.state, group.worth);
            self.groups.remove(&id);
        }
    }

    pub fn get(&self, id: StateId) -> &EqualNodes {
        &self.groups[&id]
    }

    pub fn of(&self, node: NodeId) -> Option<StateId> {
        *self.by_node.get(node.index())?
    }

    pub fn shortlists(&self) -> &Shortlists {
        &self.shortlists
    }
}
