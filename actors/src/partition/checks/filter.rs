//! The node filter: whether a task may run on a node. Claims, plans and `why` all ask here.
//!
//! A new test of the node itself goes in [`eligible`], with a variant of [`Unfit`] for its reason.
//! Whatever can turn its answer to yes must call `Partition::note_node_changed`.

use crate::model::{Devices, Misfit, NodeId, NodeResources, Shape};
use crate::partition::state::{AffinityOverlay, NodeCache, Violation};

/// Why a node does not take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Unfit {
    /// The task has a command, and a resource manager looks after the node.
    Managed,
    /// The task has no command, and the node runs only commands.
    RunsCommands,
    /// The node's labels fail the task's selector.
    Unselected,
    /// The node has failed to start such a command.
    SetAside,
    Affinity(Violation),
    Resources(Misfit),
}

/// The tests that no task's start or end can change the answer to.
#[inline]
pub(in crate::partition) fn eligible(
    node_cache: &NodeCache,
    shape: &Shape,
    id: NodeId,
) -> Result<(), Unfit> {
    let cached = node_cache.cached(id).ok_or(Unfit::Resources(Misfit::Closed))?;
    let is_selected =
        |selector| node_cache.affinity_index().label_index().admits(selector, &cached.node);
    match (shape.has_command, cached.runs_commands) {
        (true, false) => Err(Unfit::Managed),
        (false, true) => Err(Unfit::RunsCommands),
        _ if !shape.require.as_deref().is_none_or(is_selected) => Err(Unfit::Unselected),
        _ if node_cache.is_set_aside_for(shape, id) => Err(Unfit::SetAside),
        _ => Ok(()),
    }
}

/// The tests against other tasks. `tasks` has them as they are, or as a plan imagines them.
#[inline]
pub(in crate::partition) fn affinity(
    node_cache: &NodeCache,
    tasks: &AffinityOverlay,
    shape: &Shape,
    id: NodeId,
) -> Result<(), Violation> {
    tasks.check(node_cache.affinity_index(), shape, id)
}

/// Every test but that of resources.
#[inline]
pub(in crate::partition) fn filter(
    node_cache: &NodeCache,
    tasks: &AffinityOverlay,
    shape: &Shape,
    id: NodeId,
) -> Result<(), Unfit> {
    eligible(node_cache, shape, id)?;
    affinity(node_cache, tasks, shape, id).map_err(Unfit::Affinity)
}

/// The whole test, if the node had these resources. Gives the devices that the task would take.
pub(in crate::partition) fn fit(
    node_cache: &NodeCache,
    tasks: &AffinityOverlay,
    shape: &Shape,
    id: NodeId,
    resources: &NodeResources,
) -> Result<Devices, Unfit> {
    filter(node_cache, tasks, shape, id)?;
    resources.fit(&shape.demand).map_err(Unfit::Resources)
}

/// As [`fit`], whichever other tasks run there.
pub(in crate::partition) fn fit_ignoring_affinity(
    node_cache: &NodeCache,
    shape: &Shape,
    id: NodeId,
    resources: &NodeResources,
) -> Result<Devices, Unfit> {
    eligible(node_cache, shape, id)?;
    resources.fit(&shape.demand).map_err(Unfit::Resources)
}

/// How many tasks of the shape fit in these resources, whichever other tasks run there.
pub(in crate::partition) fn copies(
    node_cache: &NodeCache,
    shape: &Shape,
    id: NodeId,
    resources: &NodeResources,
) -> u32 {
    eligible(node_cache, shape, id).map_or(0, |()| resources.copies(&shape.demand))
}
