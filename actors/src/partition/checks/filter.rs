//! The node filter: whether a task may run on a node. Claims, plans and `why` all ask here.
//!
//! Maintenance windows depend on when a task starts, so claims and overlays are told which ones bar it.
//!
//! A new test of the node itself goes in [`eligible`], with a variant of [`Unfit`] for its reason.
//! Whatever can turn its answer to yes must call `Partition::note_node_changed`.
//! If it reads a new field of [`Shape`], add that to `GroupKey`, by which gangs share their misses, and
//! to `Kind` in `state/nodes/free_domains.rs`, and keep such a shape from counting as plain in
//! `state/claims/searches.rs`. The `fragmentation` policy estimates demand by the tests in
//! `NodeView::admits`, which only affects its ranking.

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
#[inline(always)]
pub(in crate::partition) fn eligible(
    node_cache: &NodeCache,
    shape: &Shape,
    id: NodeId,
) -> Result<(), Unfit> {
    let cached = node_cache.cached(id).ok_or(Unfit::Resources(Misfit::Closed))?;
    let is_selected =
        |selector| node_cache.affinity_index().label_index().admits(selector, id, &cached.node);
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
    if shape.affinity_terms.is_none() {
        return Ok(());
    }
    tasks.check(node_cache.affinity_index(), shape, id)
}

/// Every test but that of resources.
#[inline(always)]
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        Affinity, LaunchScope, Node, Numbered, Per, Program, QueuePath, ResourceId, Rule, Selector,
    };
    use crate::partition::state::fixture::{Nodes, node, shape};

    fn test(nodes: &Nodes, shape: &Shape, id: u32) -> Result<(), Unfit> {
        let resources = nodes.cache.resources(NodeId(id)).expect("the node is there");
        fit(&nodes.cache, &AffinityOverlay::default(), shape, NodeId(id), &resources).map(drop)
    }

    fn command(user: &str) -> Shape {
        let program = Program { user: user.into(), directory: None, path: "true".into() };
        Shape { has_command: true, program: Some(Arc::new(program)), ..shape(1) }
    }

    #[test]
    fn a_busy_node_is_told_from_one_that_is_too_small() {
        let mut nodes = Nodes::of(&[4]);
        nodes.occupy(0, shape(3));
        assert_eq!(test(&nodes, &shape(1), 0), Ok(()));
        assert_eq!(
            test(&nodes, &shape(2), 0),
            Err(Unfit::Resources(Misfit::Short(ResourceId::CPU)))
        );
        assert_eq!(
            test(&nodes, &shape(5), 0),
            Err(Unfit::Resources(Misfit::TooSmall(ResourceId::CPU)))
        );
    }

    #[test]
    fn commands_and_managed_tasks_keep_to_their_own_nodes() {
        let mut nodes = Nodes::of(&[4]);
        nodes.add(Node { runs_commands: true, ..node(1) }, 4);
        assert_eq!(test(&nodes, &command("user-a"), 0), Err(Unfit::Managed));
        assert_eq!(test(&nodes, &command("user-a"), 1), Ok(()));
        assert_eq!(test(&nodes, &shape(1), 1), Err(Unfit::RunsCommands));
    }

    #[test]
    fn a_selector_rules_out_nodes_however_much_they_have() {
        let mut nodes = Nodes::of(&[4]);
        nodes.add(Node { labels: [("ssd".into(), "yes".into())].into(), ..node(1) }, 2);
        let require = Arc::new(Numbered { number: 1, value: Selector::Has("ssd".into()) });
        let task = Shape { require: Some(require), ..shape(1) };
        assert_eq!(test(&nodes, &task, 0), Err(Unfit::Unselected));
        let fitting = |id| copies(&nodes.cache, &task, id, &nodes.cache.resources(id).unwrap());
        assert_eq!([NodeId(0), NodeId(1)].map(fitting), [0, 2]);
    }

    #[test]
    fn a_node_set_aside_for_one_user_takes_anothers_commands() {
        let mut nodes = Nodes::of(&[]);
        nodes.add(Node { runs_commands: true, ..node(0) }, 4);
        nodes.cache.set_aside(NodeId(0), LaunchScope::User("user-a".into()), true);
        assert_eq!(test(&nodes, &command("user-a"), 0), Err(Unfit::SetAside));
        assert_eq!(test(&nodes, &command("user-b"), 0), Ok(()));
    }

    #[test]
    fn a_broken_affinity_rule_is_named_by_its_position() {
        let value = Affinity {
            labels: [("web".into(), "yes".into())].into(),
            rules: vec![Rule::Avoid { among: Selector::Has("web".into()), per: Per::Node }],
            leaf: QueuePath::default_leaf(),
            group: None,
        };
        let terms = Arc::new(Numbered { number: 1, value });
        let task = || Shape { affinity_terms: Some(Arc::clone(&terms)), ..shape(1) };
        let mut nodes = Nodes::of(&[4, 4]);
        nodes.occupy(0, task());
        assert_eq!(test(&nodes, &task(), 0), Err(Unfit::Affinity(Violation(Some(0)))));
        assert_eq!(test(&nodes, &task(), 1), Ok(()));
    }
}
