//! Each app's present priority, time limit and queue, and the rules on how those may change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allotter_actors::model::*;

use crate::mirror::{Checked, Mirror, require};
use crate::past;

#[derive(Clone, Default)]
pub struct Terms {
    pub live: BTreeMap<AppId, Arc<App>>,
    /// Those that the scheduler still remembers.
    pub ended: BTreeMap<AppId, Arc<App>>,
    pub cancelled_tasks: BTreeSet<(AppId, TaskId)>,
    pub counts: ChangeCounts,
}

#[derive(Clone, Copy, Default)]
pub struct ChangeCounts {
    pub moves: usize,
    /// Updates of apps that had a task running.
    pub while_running: usize,
    pub cancelled_tasks: usize,
    pub reruns: usize,
    pub requeued_runs: usize,
    pub requeued_after_their_end: usize,
}

/// For an app that comes into its queue, as a new one or from another.
pub fn check_entry(mirror: &Mirror, app: &App) -> Checked {
    let bounds = || mirror.path(app).map(|queue| queue.bounds);
    let max_priority = bounds().find_map(|one| one.max_priority);
    require(max_priority.is_none_or(|max| app.request.priority <= max), "above max_priority")?;
    let max = bounds().find_map(|one| one.max_time_limit);
    let expected =
        match (app.request.own_time_limit(), bounds().find_map(|it| it.default_time_limit)) {
            (Some(limit), _) | (None, Some(limit)) => Some(max.map_or(limit, |max| limit.min(max))),
            (None, None) => max,
        };
    require(app.request.time_limit == expected, "the time limit is not the queue's, or is above it")
}

pub fn check_update(mirror: &Mirror, old: &App, new: &Arc<App>) -> Checked {
    if new.queue != old.queue {
        require(!mirror.has_started(old.id), "an app moved after its start")?;
        return check_entry(mirror, new);
    }
    let bounds = || mirror.path(new).map(|queue| queue.bounds);
    let (priority, limit) = (new.request.priority, new.request.time_limit);
    let max = bounds().find_map(|one| one.max_priority).unwrap_or(i32::MAX);
    require(priority <= max.max(old.request.priority), "raised above max_priority")?;
    let max = bounds().find_map(|one| one.max_time_limit);
    require(max.is_none() || limit <= max.max(old.request.time_limit), "above max_time_limit")?;
    match old.request.time_limit.zip(limit) {
        Some((old, limit)) if old < limit => past::check_extension(mirror, new, limit - old),
        _ => Ok(()),
    }
}

/// The shape that a task has once its app is in this leaf, as far as the model reads it.
pub fn in_leaf(shape: &Arc<Shape>, leaf: &QueuePath) -> Arc<Shape> {
    let all = |shapes: &[Arc<Shape>]| shapes.iter().map(|shape| in_leaf(shape, leaf)).collect();
    let affinity = |terms: &Arc<Numbered<Affinity>>| {
        let value = Affinity { leaf: leaf.clone(), ..terms.value.clone() };
        Arc::new(Numbered { number: terms.number, value })
    };
    let replica_set = |set: &Arc<Numbered<ReplicaSet>>| {
        let value = ReplicaSet { leaf: leaf.clone(), name: set.name.clone() };
        Arc::new(Numbered { number: set.number, value })
    };
    let preferring = |Preferring { plain, tiers, named_nodes }: &Preferring| {
        let tiers = match tiers {
            Tiers::Around(nodes) => Tiers::Around(nodes.clone()),
            Tiers::Listed(tiers) => {
                Tiers::Listed(tiers.iter().map(|(one, wait)| (in_leaf(one, leaf), *wait)).collect())
            }
        };
        Box::new(Preferring {
            plain: in_leaf(plain, leaf),
            tiers,
            named_nodes: named_nodes.clone(),
        })
    };
    Arc::new(Shape {
        demand: shape.demand.clone(),
        program: shape.program.clone(),
        require: shape.require.clone(),
        affinity_terms: shape.affinity_terms.as_ref().map(affinity),
        preferring: shape.preferring.as_deref().map(preferring),
        with_soft_rules: all(&shape.with_soft_rules),
        replica_set: shape.replica_set.as_ref().map(replica_set),
        compact: shape.compact.clone(),
        fallbacks: None,
        asked: shape.asked.as_ref().map(|asked| in_leaf(asked, leaf)),
        ..**shape
    })
}
