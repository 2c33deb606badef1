//! The fair order, worked out from nothing for every pick, in exact fractions.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use allotter_actors::model::*;

use crate::mirror::{Mirror, is_within};

/// The task that must be placed next, if any can run.
pub fn next_task(mirror: &Mirror, partition: &str) -> Option<(AppId, TaskId)> {
    let mut candidates: Vec<(&Arc<App>, TaskId)> = (mirror.waiting.iter())
        .filter(|(_, (app, shape))| {
            &*app.request.partition == partition && mirror.may_run(app, shape)
        })
        .map(|(&(_, task), (app, _))| (app, task))
        .collect();
    let mut parent = QueuePath::new("root");
    while let Some(first) = (mirror.queues(partition).iter())
        .filter(|queue| queue.path.parent().as_ref() == Some(&parent))
        .filter(|queue| candidates.iter().any(|(app, _)| is_within(&app.queue, &queue.path)))
        .min_by_key(|queue| standing(mirror, partition, queue))
    {
        parent = first.path.clone();
        candidates.retain(|(app, _)| is_within(&app.queue, &parent));
    }
    let first =
        candidates.iter().min_by_key(|(app, task)| (Reverse(app.request.priority), app.id, *task));
    first.map(|(app, task)| (app.id, *task))
}

fn standing(mirror: &Mirror, partition: &str, queue: &QueueConfig) -> impl Ord + use<> {
    let used = |resource| mirror.used(partition, &queue.path, resource);
    let capacity = |resource| mirror.capacity(partition, resource);
    let owed: Vec<_> =
        queue.guaranteed.bounds().map(|(r, bound)| (r, bound.resolve(capacity(r)))).collect();

    let counted = || owed.iter().filter(|&&(r, amount)| amount > 0 || used(r) > 0);
    let under = counted().count() > 0 && counted().all(|&(r, amount)| used(r) < amount);
    let part_used = counted().filter(|_| under).map(|&(r, amount)| Fraction(used(r), amount)).max();

    let share = |resource| {
        let floor = owed.iter().find(|&&(r, _)| r == resource).map_or(0, |&(_, amount)| amount);
        Fraction((used(resource) - floor).max(0), capacity(resource) * queue.weight as i64)
    };
    let shared = ResourceId::all()
        .take(ResourceId::BUILT_IN)
        .filter(|&r| (1..UNLIMITED).contains(&capacity(r)));
    let here = |app: &&Arc<App>| {
        &*app.request.partition == partition && is_within(&app.queue, &queue.path)
    };
    let oldest = mirror.waiting_apps().filter(here).map(|app| app.id).min();
    (!under, part_used, Reverse(queue.priority), shared.map(share).max(), oldest)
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
