//! What overcommit promises. That opportunistic work keeps no guaranteed work waiting is checked
//! with all other waits, since a [`Cluster`](crate::fit::Cluster) leaves it out.

use allotter_actors::model::*;

use crate::mirror::{Checked, Mirror, Request, require};

pub fn check_loan(mirror: &Mirror, task: &Allocation) -> Checked {
    let opts_out = |app: &App| mirror.path(app).find_map(|queue| queue.overcommit) == Some(false);
    let mut beside = mirror
        .running
        .values()
        .map(|run| &run.task)
        .filter(|other| other.node.name == task.node.name && !other.is_opportunistic());
    require(task.shape.opportunistic && !task.app.request.gang, "lent to a task that may not be")?;
    require(task.shape.demand.resources()[ResourceId::GPU] == 0, "lent a device")?;
    require(
        task.node.overcommit && !mirror.nodes[&task.node.name].is_drained(),
        "a closed node lent",
    )?;
    require(
        !beside.clone().any(|other| other.app.request.exclusive),
        "lent beside an exclusive task",
    )?;
    require(
        !opts_out(&task.app) && !beside.any(|other| opts_out(&other.app)),
        "an opt-out was ignored",
    )
}

/// Each reason is for one kind of task, so none that is guaranteed goes for an opportunistic one.
pub fn check_eviction(task: &Allocation, reason: &Eviction) -> Checked {
    let of_a_loan = matches!(reason, Eviction::Pressure { .. } | Eviction::Recalled { .. });
    require(of_a_loan == task.is_opportunistic(), "evicted for a reason of the other kind")
}

/// An app with an opportunistic task that has guaranteed resources where it is.
pub fn promotable(mirror: &Mirror) -> impl Iterator<Item = &App> {
    let cluster = mirror.cluster();
    let staying = mirror.running.values().filter(|run| !run.stopping).map(|run| &run.task);
    let fits = move |task: &&std::sync::Arc<Allocation>| {
        task.is_opportunistic() && cluster.fits_on_its_node(task)
    };
    staying.filter(fits).map(|task| &*task.app)
}

/// Whether a request could start. One that may be opportunistic evicts no opportunistic task.
pub fn may_start(mirror: &Mirror, request: &Request) -> bool {
    let cluster = mirror.cluster();
    if !request.tasks[0].1.opportunistic {
        return cluster.may_start(request);
    }
    // Whether it may start under a `max_apps` that loans fill depends on who is ahead in its class.
    let counts_apps = |queue: &QueueConfig| {
        queue.max_apps.is_some() || queue.limits.iter().any(|limit| limit.max_apps.is_some())
    };
    let any_lent = mirror.running.values().any(|run| run.task.is_opportunistic());
    !(any_lent && mirror.path(&request.app).any(counts_apps))
        && cluster.may_start(request)
        && cluster.with_loans().may_start(request)
}
