//! The limit that the actors are measured against: one thread that only picks a queue, claims a
//! node and charges, with no messages, names, tasks, constraints or log.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use allotter_actors::index::{Finder, NodeIndex, Search};
use allotter_actors::model::{AppId, Config, Demand, Devices, NodeId, NodeResources, Resources};
use allotter_actors::policy::guarantee::Guarantee;
use allotter_actors::policy::node_score;
use allotter_actors::policy::queue_order::{Capacity, Entitlement, PastShare};

use super::workload::{LoadPattern, Plan};

/// Placements a second, over the same tasks that the benchmark times.
pub(super) fn rate(plan: &Plan) -> f64 {
    let mut cluster = Cluster::new(plan);
    let all = plan.tasks.len();
    let (before, timed) = match plan.pattern {
        LoadPattern::Fill | LoadPattern::FillWithApps => (0, 0..all),
        LoadPattern::Churn { full } => (full, full..all),
        LoadPattern::Backlog { full, .. } => (full, all - 1..all),
    };
    cluster.place(0..before, false);
    let started = Instant::now();
    let placed = cluster.place(timed, matches!(plan.pattern, LoadPattern::Churn { .. }));
    placed as f64 / started.elapsed().as_secs_f64()
}

struct Cluster<'a> {
    plan: &'a Plan,
    finder: Finder,
    sizes: Vec<(Demand, Search)>,
    capacity: Capacity,
    used: Vec<Resources>,
    /// Each task's queue, size, node and devices, oldest first.
    running: VecDeque<(usize, usize, NodeId, Devices)>,
}

impl<'a> Cluster<'a> {
    fn new(plan: &'a Plan) -> Self {
        let Config { tuning, device_kinds, .. } = Config::default();
        let index = NodeIndex::new(tuning.shard_size, node_score::bucket_of(plan.policy));
        let (mut writer, mut finder) = (index.writer(), Finder::new(&index));
        for (id, &capacity) in (0..).map(NodeId).zip(&plan.nodes) {
            writer.insert(id, NodeResources::new(capacity, device_kinds));
            finder.freed(id);
        }
        let size = |&size| (Demand::new(size, device_kinds), finder.search(false));
        Self {
            plan,
            sizes: plan.sizes.iter().map(size).collect(),
            finder,
            capacity: Capacity::new(
                plan.nodes.iter().fold(Resources::ZERO, Resources::saturating_add),
            ),
            used: vec![Resources::ZERO; plan.queues],
            running: VecDeque::with_capacity(plan.tasks.len()),
        }
    }

    fn place(&mut self, tasks: Range<usize>, end_oldest: bool) -> usize {
        let mut waiting = vec![VecDeque::new(); self.plan.queues];
        for task in tasks {
            waiting[task % self.plan.apps % self.plan.queues]
                .push_back(usize::from(self.plan.tasks[task]));
        }
        let equal = Entitlement { guarantee: Guarantee::default(), priority: 0, weight: 1.0 };
        let turn = |this: &Self, queue: usize| {
            Reverse((
                equal.queue_rank(
                    &this.used[queue],
                    &this.capacity,
                    PastShare::default(),
                    AppId(queue as u64),
                ),
                queue,
            ))
        };
        let mut turns: BinaryHeap<_> =
            (0..self.plan.queues).map(|queue| turn(self, queue)).collect();
        let mut placed = 0;
        while let Some(mut first) = turns.peek_mut() {
            let queue = first.0.1;
            let Some(size) = waiting[queue].pop_front() else {
                std::collections::binary_heap::PeekMut::pop(first);
                continue;
            };
            if end_oldest {
                self.end_oldest();
            }
            placed += usize::from(self.claim(queue, size));
            *first = turn(self, queue);
        }
        placed
    }

    fn claim(&mut self, queue: usize, size: usize) -> bool {
        let (demand, search) = &mut self.sizes[size];
        let claimed = self.finder.claim(search, demand, |_, room| room.fit(demand).ok());
        let Some((node, devices)) = claimed else { return false };
        demand.add_to(&mut self.used[queue]);
        self.running.push_back((queue, size, node, devices));
        true
    }

    fn end_oldest(&mut self) {
        if let Some((queue, size, node, devices)) = self.running.pop_front() {
            self.finder.release(node, &self.sizes[size].0, &devices);
            self.sizes[size].0.take_from(&mut self.used[queue]);
        }
    }
}
