//! Which of an app's like tasks takes its turn.
//!
//! An app may have a task for each block of its input, each preferring other nodes. Taken strictly
//! in order, nearly all would run out their waits on room that a later one prefers.

use std::sync::Arc;

use super::Assignments;
use crate::partition::nodes::Assignment;
use crate::partition::pending::{ClassId, RequestClass, Sibling, Siblings};
use crate::partition::state::Partition;

/// Assignments that are looked at for a sibling. A cluster with more to spare is not busy, and a task's
/// preferred nodes then mostly have room.
const NODES_TRIED_MAX: usize = 32;

impl Partition {
    /// If `assignment` is on no preferred node of the class's first task, sets aside a later one that
    /// prefers a node with room, and returns its class. Both ask for the same, so no share changes.
    pub(super) fn local_sibling(
        &mut self,
        id: ClassId,
        assignment: &Assignment,
        binding: &[usize],
    ) -> Option<ClassId> {
        let class = &self.pending[id];
        let names = self.named_nodes(class)?;
        (!names.contains(&assignment.node.name)).then_some(())?;
        let siblings = self.pending.siblings(id)?;
        let run = self.find_sibling(siblings, assignment, binding)?;
        Some(self.pending.set_sibling_aside(siblings, run))
    }

    /// The nodes that the class's first request prefers, if it is one task and only their room counts.
    /// Under a rule, an assignment anywhere changes where the next may be.
    pub(super) fn named_nodes<'a>(&self, class: &'a RequestClass) -> Option<&'a [Arc<str>]> {
        let preference = class.first().preference()?;
        let is_simple =
            class.ask.gang.is_none() && !self.node_cache.affinity_index.binds(&preference.shape);
        Some(preference.nodes()).filter(|names| is_simple && !names.is_empty())
    }

    fn find_sibling(
        &mut self,
        siblings: Siblings,
        first: &Assignment,
        binding: &[usize],
    ) -> Option<Sibling> {
        let (mut tried, shape) = (Assignments::new(), Arc::clone(&first.shape));
        let mut run = self.pending.sibling_preferring(siblings, &first.node.name);
        while run.is_none()
            && tried.len() < NODES_TRIED_MAX
            && let Some(assignment) = self.node_cache.claim(&shape, &self.holds.spares(binding))
        {
            run = self.pending.sibling_preferring(siblings, &assignment.node.name);
            tried.push(assignment);
        }
        self.give_back(&tried);
        run
    }
}
