//! Counters of what each queue's own tasks have held over time, since the server started.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{QueuePath, QueueUsage, RESOURCES_MAX, ResourceId, Resources, Time};

use super::View;
use super::queues::QueueKey;
use super::walks::SLICE;

/// A queue that a rule created goes with its last app. Its counter stays for this long, so that a
/// scrape sees its last hours.
const KEPT_AFTER_REMOVAL: Duration = Duration::from_secs(3600);

/// Base units by seconds, for each resource.
pub type Held = [f64; RESOURCES_MAX];

#[derive(Clone, Debug, Default)]
struct Counter {
    /// The total until `since`, from when the queue has held `holds`.
    held: Held,
    since: Time,
    holds: Resources,
    removed_at: Option<Time>,
}

impl Counter {
    fn advance(&mut self, now: Time) {
        let seconds = now.since(self.since).as_secs_f64();
        for (resource, amount) in self.holds.iter() {
            self.held[resource.index()] += amount as f64 * seconds;
        }
        self.since = self.since.max(now);
    }
}

#[derive(Debug, Default)]
pub(super) struct ResourceSeconds {
    counters: BTreeMap<QueueKey, Counter>,
    swept_at: Time,
}

impl ResourceSeconds {
    pub fn change(&mut self, queue: QueueKey, usage: &QueueUsage, now: Time) {
        let counter = self.counters.entry(queue).or_default();
        counter.advance(now);
        counter.holds = usage.used.saturating_add(&usage.lent).with(ResourceId::SLOTS, 0);
        counter.removed_at = None;
    }

    pub fn remove(&mut self, queue: &QueueKey, now: Time) {
        if let Some(counter) = self.counters.get_mut(queue) {
            counter.advance(now);
            (counter.holds, counter.removed_at) = (Resources::ZERO, Some(now));
        }
        if now.since(self.swept_at) > KEPT_AFTER_REMOVAL {
            self.swept_at = now;
            let is_kept = |at| now.since(at) <= KEPT_AFTER_REMOVAL;
            self.counters.retain(|_, counter| counter.removed_at.is_none_or(is_kept));
        }
    }
}

impl View {
    /// Each queue that has had tasks, with its partition. A parent does not count its children,
    /// since its total would then fall when one of them goes.
    pub fn resource_seconds(&self) -> Vec<(Arc<str>, QueuePath, Held)> {
        let mut all = Vec::<(Arc<str>, QueuePath, Held)>::new();
        loop {
            let last = all.last().map(|(partition, queue, _)| (partition.clone(), queue.clone()));
            let (state, before) = (self.read(), all.len());
            // Read under the lock, so that no later change is dated before it and lowers a total.
            let now = Time::wall_clock();
            let rest = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            for ((partition, queue), counter) in
                state.resource_seconds.counters.range(rest).take(SLICE)
            {
                let mut counter = counter.clone();
                counter.advance(now);
                all.push((partition.clone(), queue.clone(), counter.held));
            }
            if all.len() == before {
                return all;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_adds_up_guaranteed_and_lent_requests_and_outlasts_its_queue_for_a_while() {
        let at = |seconds| Time::ZERO + Duration::from_secs(seconds);
        let cpu = |amount| Resources::ZERO.with(ResourceId::CPU, amount);
        let [queue, other] = ["a", "b"].map(|name| (Arc::from("default"), QueuePath::new(name)));
        let mut all = ResourceSeconds::default();
        all.change(
            queue.clone(),
            &QueueUsage { used: cpu(2), lent: cpu(1), ..Default::default() },
            at(10),
        );
        all.change(queue.clone(), &QueueUsage { used: cpu(1), ..Default::default() }, at(20));
        all.remove(&queue, at(25));
        all.remove(&other, at(3610));
        assert_eq!(all.counters[&queue].held[ResourceId::CPU.index()], 35.0);
        all.remove(&other, at(7300));
        assert!(all.counters.is_empty());
    }
}
