//! The commands that each node has failed to start, and so does not take.

use std::collections::HashSet;

use rustc_hash::FxHashMap;

use crate::model::{LaunchScope, NodeId, Shape};

#[derive(Clone, Debug, Default)]
pub(super) struct SetAside(FxHashMap<NodeId, HashSet<LaunchScope>>);

impl SetAside {
    /// Returns whether that is a change.
    pub fn set(&mut self, node: NodeId, scope: LaunchScope, set_aside: bool) -> bool {
        let scopes = self.0.entry(node).or_default();
        let changed = if set_aside { scopes.insert(scope) } else { scopes.remove(&scope) };
        if scopes.is_empty() {
            self.0.remove(&node);
        }
        changed
    }

    pub fn forget(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    pub fn excludes(&self, shape: &Shape, node: NodeId) -> bool {
        shape.program.as_ref().is_some_and(|program| {
            let scopes = self.0.get(&node);
            scopes.is_some_and(|scopes| program.scopes().iter().any(|scope| scopes.contains(scope)))
        })
    }
}
