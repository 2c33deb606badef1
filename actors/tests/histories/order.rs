//! The fair order, worked out from nothing for every pick.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use allotter_actors::model::*;

use crate::fit::{Cluster, is_within};
use crate::mirror::{Mirror, Request};

/// The request that must be placed next, if any can run.
pub fn next_request(mirror: &Mirror, partition: &Arc<str>) -> Option<Request> {
    let cluster = mirror.cluster();
    let mut candidates = mirror.requests();
    candidates.retain(|request| request.app.request.partition == *partition);
    let waiting: Vec<_> = candidates.iter().map(|request| request.app.clone()).collect();
    let oldest = |queue: &QueueConfig| {
        waiting.iter().filter(|app| is_within(&app.queue, &queue.path)).map(|app| app.id).min()
    };
    candidates.retain(|request| cluster.may_start(request));
    let mut parent = QueuePath::new("root");
    while let Some(first) = (candidates.iter())
        .flat_map(|request| mirror.path(&request.app).map(|queue| (queue, &*request.app)))
        .filter(|(queue, _)| queue.path.parent().as_ref() == Some(&parent))
        .min_by_key(|&(queue, app)| {
            let (under, rest) = rank(mirror, &cluster, partition, queue);
            (under, Reverse(shared_priority(mirror, &cluster, queue, app)), rest, oldest(queue))
        })
    {
        parent = first.0.path.clone();
        candidates.retain(|request| is_within(&request.app.queue, &parent));
    }
    candidates.into_iter().min_by_key(|Request { app, tasks }| {
        let share = |counts: &dyn Fn(&App) -> bool| {
            let share =
                |r| Fraction(cluster.sum(r, |t| counts(&t.app)), cluster.capacity(partition, r));
            cluster.shared(partition).map(share).max()
        };
        let in_fair_leaf = mirror.is_fair(app).then(|| {
            let user = &app.request.owner.user;
            let is_users = |other: &App| {
                (&other.request.partition, &other.queue, &other.request.owner.user)
                    == (partition, &app.queue, user)
            };
            let past = mirror.past_use.share(partition, &app.queue, &Scope::User(user.clone()));
            let (blended, past) = blend(mirror, partition, share(&is_users), past);
            let oldest = waiting.iter().filter(|other| is_users(other)).map(|other| other.id).min();
            (rounded(blended), past, oldest, share(&|other| other.id == app.id))
        });
        (Reverse(app.request.priority), in_fair_leaf, app.id, tasks[0].0)
    })
}

/// Floats that are not negative sort as their bits do.
fn rounded(share: f64) -> u32 {
    (share as f32).to_bits()
}

/// The share to go by, and the past share that breaks a tie. Both have been divided by any weight.
fn blend(mirror: &Mirror, partition: &str, present: Option<Fraction>, past: f64) -> (f64, u32) {
    let history = mirror.past_use.fair_share(partition).history;
    let present = present.map_or(0.0, |Fraction(part, whole)| part as f64 / whole as f64);
    ((1.0 - history) * present + history * past, rounded(past))
}

/// What the app's priority counts as between the queue and its siblings.
fn shared_priority(mirror: &Mirror, cluster: &Cluster, queue: &QueueConfig, app: &App) -> i32 {
    let partition = &app.request.partition;
    let shares = |path: &QueuePath| mirror.shares_priorities(partition, path);
    if !shares(&queue.path) || !queue.path.parent().is_some_and(|parent| shares(&parent)) {
        return 0;
    }
    match mirror.path(app).find(|below| below.path.parent().as_ref() == Some(&queue.path)) {
        Some(child) if part_used(cluster, partition, child).is_some() => i32::MAX,
        Some(child) => shared_priority(mirror, cluster, child, app),
        None => app.request.priority,
    }
}

/// Of the guarantee, if the queue is under it.
fn part_used(cluster: &Cluster, partition: &str, queue: &QueueConfig) -> Option<Fraction> {
    let used = |resource| cluster.used(partition, &queue.path, resource);
    let owed = cluster.guarantee(partition, queue);
    let counted = || owed.iter().filter(|&&(r, amount)| amount > 0 || used(r) > 0);
    let under = counted().all(|&(r, amount)| used(r) < amount);
    counted().filter(|_| under).map(|&(r, amount)| Fraction(used(r), amount)).max()
}

/// The parts that count before a shared priority, and after it.
fn rank(
    mirror: &Mirror,
    cluster: &Cluster,
    partition: &Arc<str>,
    queue: &QueueConfig,
) -> (impl Ord + use<>, impl Ord + use<>) {
    let used = |resource| cluster.used(partition, &queue.path, resource);
    let (owed, part_used) =
        (cluster.guarantee(partition, queue), part_used(cluster, partition, queue));
    let share = |resource| {
        let floor = owed.iter().find(|&&(r, _)| r == resource).map_or(0, |&(_, amount)| amount);
        let whole = cluster.capacity(partition, resource) * queue.weight as i64;
        Fraction((used(resource) - floor).max(0), whole)
    };
    let past = mirror.past_use.share(partition, &queue.path, &Scope::Queue) / queue.weight;
    let (blended, past) =
        blend(mirror, partition, cluster.shared(partition).map(share).max(), past);
    ((part_used.is_none(), part_used), (Reverse(queue.priority), blended.to_bits(), past))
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
