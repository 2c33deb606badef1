//! The queue trees. Each queue has the usage of its own apps, and parents are summed when somebody
//! asks.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppBounds, Config, QueueConfig, QueueOrigin, QueuePath, QueueUsage, Resources, Usage,
};

use super::walks::SLICE;
use super::{Measured, View};

/// A partition and a path. In this order, each queue comes just before those below it.
pub type QueueKey = (Arc<str>, QueuePath);

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub partition: Arc<str>,
    pub config: Arc<QueueConfig>,
    pub origin: QueueOrigin,
    pub leaf: bool,
    /// With those that it inherits.
    pub bounds: AppBounds,
    /// The queue's usage, including that of all the queues below it.
    pub usage: QueueUsage,
    /// What those tasks use, if any has a fresh sample.
    pub measured: Option<Usage>,
    /// The partition's, which percentages are of.
    pub capacity: Resources,
}

#[derive(Clone, Debug)]
struct Entry {
    config: Arc<QueueConfig>,
    origin: QueueOrigin,
    usage: QueueUsage,
}

#[derive(Debug, Default)]
pub struct Queues {
    entries: BTreeMap<QueueKey, Entry>,
    /// The configuration's partitions. A recovery also tells of any that only its history has.
    partitions: Vec<Arc<str>>,
}

impl Queues {
    /// A reader may come before the scheduler's first events do.
    pub(super) fn new(config: &Config) -> Self {
        let mut queues = Self::default();
        queues.keep_partitions_of(config);
        for partition in &config.partitions {
            for queue in partition.queues() {
                let config = Arc::new(queue.clone());
                queues.configure(partition.name.clone(), config, QueueOrigin::Declared);
            }
        }
        queues
    }

    pub(super) fn configure(
        &mut self,
        partition: Arc<str>,
        config: Arc<QueueConfig>,
        origin: QueueOrigin,
    ) {
        if !self.partitions.contains(&partition) {
            return;
        }
        let key = (partition, config.path.clone());
        let usage = self.entries.remove(&key).map(|entry| entry.usage).unwrap_or_default();
        self.entries.insert(key, Entry { config, origin, usage });
    }

    /// What the queue inherits, for one whose ancestors are on an earlier page.
    fn bounds_above(&self, queue: &QueueSummary) -> AppBounds {
        let above = std::iter::successors(queue.config.path.parent(), QueuePath::parent);
        let entries = above.filter_map(|path| self.entries.get(&(queue.partition.clone(), path)));
        entries.map(|entry| entry.config.bounds).fold(AppBounds::default(), AppBounds::inherit)
    }

    /// The queue's own, or else that of its nearest ancestor that has one.
    pub fn max_stop_grace(&self, partition: &Arc<str>, queue: &QueuePath) -> Option<Duration> {
        let own = |path| self.entries.get(&(partition.clone(), path))?.config.bounds.max_stop_grace;
        std::iter::successors(Some(queue.clone()), QueuePath::parent).find_map(own)
    }

    pub(super) fn remove(&mut self, partition: Arc<str>, queue: QueuePath) {
        self.entries.remove(&(partition, queue));
    }

    /// The queues of a partition that is left out get no events of their own.
    pub(super) fn keep_partitions_of(&mut self, config: &Config) {
        self.partitions = config.partitions.iter().map(|kept| kept.name.clone()).collect();
        self.entries.retain(|(name, _), _| self.partitions.contains(name));
    }

    pub(super) fn change(&mut self, partition: Arc<str>, queue: QueuePath, usage: QueueUsage) {
        if let Some(entry) = self.entries.get_mut(&(partition, queue)) {
            entry.usage = usage;
        }
    }
}

impl QueueSummary {
    pub fn key(&self) -> QueueKey {
        (self.partition.clone(), self.config.path.clone())
    }

    fn is_above(&self, other: &Self) -> bool {
        let rest = other.config.path.as_str().strip_prefix(self.config.path.as_str());
        rest.is_some_and(|rest| rest.starts_with('.')) && self.partition == other.partition
    }

    fn count_child(&mut self, child: &Self) {
        self.usage.add(&child.usage);
        self.measured = self.measured.into_iter().chain(child.measured).reduce(Usage::plus);
        // A parent that a reload has made a leaf takes apps while its old children drain.
        self.leaf &= child.origin == QueueOrigin::Draining && self.origin != QueueOrigin::Draining;
    }
}

impl View {
    /// Partition by partition, each queue before its children.
    pub fn queues(&self) -> Vec<QueueSummary> {
        self.queues_with(&HashMap::new())
    }

    /// The same, with their parts of what [`View::measured`] gave.
    pub fn queues_with(&self, measured: &HashMap<Arc<str>, Measured>) -> Vec<QueueSummary> {
        self.page_of_queues(measured, None, usize::MAX).0
    }

    /// The same, from one queue on, and the queue at which the rest starts. It reads only the page and
    /// the queues below those in it.
    pub fn page_of_queues(
        &self,
        measured: &HashMap<Arc<str>, Measured>,
        from: Option<QueueKey>,
        limit: usize,
    ) -> (Vec<QueueSummary>, Option<QueueKey>) {
        let mut capacities = HashMap::new();
        let mut queues = Vec::<QueueSummary>::new();
        // The position of each queue's parent, and those of the last queue and the ones above it.
        let (mut parents, mut path) = (Vec::new(), Vec::<usize>::new());
        self.each_queue(from, |partition, Entry { config, origin, usage }| {
            let capacity = *capacities
                .entry(partition.clone())
                .or_insert_with(|| self.read().nodes.totals(&partition).capacity());
            // A sample outlasts the tasks in it by a few seconds.
            let sums = measured.get(&partition).filter(|_| usage.running > 0);
            let measured = sums.and_then(|sums| sums.queues.get(&config.path)).copied();
            let leaf = config.template.is_none();
            let bounds = config.bounds;
            let mut queue =
                QueueSummary { partition, config, origin, leaf, bounds, usage, measured, capacity };
            while path.pop_if(|above| !queues[*above].is_above(&queue)).is_some() {}
            queue.bounds = bounds.inherit(match path.last() {
                Some(&parent) => queues[parent].bounds,
                None => self.read().queues.bounds_above(&queue),
            });
            let is_needed = queues.len() < limit || !path.is_empty();
            parents.push(path.last().copied());
            path.push(queues.len());
            queues.push(queue);
            if is_needed { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        for (position, parent) in parents.into_iter().enumerate().rev() {
            if let Some(parent) = parent {
                let (before, rest) = queues.split_at_mut(position);
                before[parent].count_child(&rest[0]);
            }
        }
        let next = queues.get(limit).map(QueueSummary::key);
        queues.truncate(limit);
        (queues, next)
    }

    /// Visits each queue's own usage, without the queues below it.
    pub(super) fn each_queue_usage(&self, mut visit: impl FnMut(&QueueUsage)) {
        self.each_queue(None, |_, entry| {
            visit(&entry.usage);
            ControlFlow::Continue(())
        });
    }

    /// Copies the queues in order, a slice at a time. `visit` runs outside the lock.
    fn each_queue(
        &self,
        from: Option<QueueKey>,
        mut visit: impl FnMut(Arc<str>, Entry) -> ControlFlow<()>,
    ) {
        let mut start = from.map_or(Bound::Unbounded, Bound::Included);
        loop {
            let state = self.read();
            let entries = state.queues.entries.range((start, Bound::Unbounded)).take(SLICE);
            let slice: Vec<_> =
                entries.map(|(key, entry)| (key.0.clone(), entry.clone())).collect();
            drop(state);
            let Some((partition, last)) = slice.last() else { return };
            start = Bound::Excluded((partition.clone(), last.config.path.clone()));
            if slice.into_iter().any(|(partition, entry)| visit(partition, entry).is_break()) {
                return;
            }
        }
    }
}
