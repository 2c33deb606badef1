//! The fair order, worked out from nothing for every pick, in exact fractions.

use std::cmp::{Ordering, Reverse};

use allotter_actors::model::*;

use crate::fit::{Cluster, is_within};
use crate::mirror::{Mirror, Request};

/// The request that must be placed next, if any can run.
pub fn next_request(mirror: &Mirror, partition: &str) -> Option<Request> {
    let cluster = mirror.cluster();
    let mut candidates = mirror.requests();
    candidates.retain(|request| &*request.app.request.partition == partition);
    let waiting: Vec<_> = candidates.iter().map(|request| request.app.clone()).collect();
    let oldest = |queue: &QueueConfig| {
        waiting.iter().filter(|app| is_within(&app.queue, &queue.path)).map(|app| app.id).min()
    };
    candidates.retain(|request| cluster.may_start(request));
    let mut parent = QueuePath::new("root");
    while let Some(first) = (candidates.iter())
        .flat_map(|request| mirror.path(&request.app))
        .filter(|queue| queue.path.parent().as_ref() == Some(&parent))
        .min_by_key(|queue| (rank(&cluster, partition, queue), oldest(queue)))
    {
        parent = first.path.clone();
        candidates.retain(|request| is_within(&request.app.queue, &parent));
    }
    candidates.into_iter().min_by_key(|Request { app, tasks }| {
        let fair = mirror.path(app).find_map(|queue| queue.order) == Some(AppOrder::Fair);
        let share =
            |r| Fraction(cluster.sum(r, |t| t.app.id == app.id), cluster.capacity(partition, r));
        let share = shared(&cluster, partition).filter(|_| fair).map(share).max();
        (Reverse(app.request.priority), share, app.id, tasks[0].0)
    })
}

/// The resources that a share can be had of.
fn shared(cluster: &Cluster, partition: &str) -> impl Iterator<Item = ResourceId> {
    let built_in = ResourceId::all().take(ResourceId::BUILT_IN);
    built_in.filter(move |&r| (1..UNLIMITED).contains(&cluster.capacity(partition, r)))
}

fn rank(cluster: &Cluster, partition: &str, queue: &QueueConfig) -> impl Ord + use<> {
    let used = |resource| cluster.used(partition, &queue.path, resource);
    let owed = cluster.guarantee(partition, queue);

    let counted = || owed.iter().filter(|&&(r, amount)| amount > 0 || used(r) > 0);
    let under = counted().count() > 0 && counted().all(|&(r, amount)| used(r) < amount);
    let part_used = counted().filter(|_| under).map(|&(r, amount)| Fraction(used(r), amount)).max();

    let share = |resource| {
        let floor = owed.iter().find(|&&(r, _)| r == resource).map_or(0, |&(_, amount)| amount);
        let whole = cluster.capacity(partition, resource) * queue.weight as i64;
        Fraction((used(resource) - floor).max(0), whole)
    };
    (!under, part_used, Reverse(queue.priority), shared(cluster, partition).map(share).max())
}

#[derive(Clone, Copy)]
struct Fraction(i64, i64);

impl Ord for Fraction {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0 * other.1).cmp(&(other.0 * self.1))
    }
}

impl PartialOrd for Fraction {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Fraction {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Fraction {}
