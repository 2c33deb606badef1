//! The running tasks, by node and by when their time limits end them.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;

use crate::model::{
    Allocation, AppId, NodeId, Pause, QueueId, ResourceSet, RunningTaskId, TaskId, Time,
};

/// A time limit that is noticed later than this shows that the scheduler has stood still.
const LATE: Duration = Duration::from_secs(1);

/// Agents then get this long to say which commands ended in time, or were paused.
const REPORT_WAIT: Duration = Duration::from_secs(5);

/// A task that has outlasted its external limit is expected to end within this time.
const OVERRUN_STEP: Duration = Duration::from_secs(1);
/// After an overrun this long a task's end is unknown, so that no hold waits for ever on a task
/// that its cluster fails to stop.
const OVERRUN_MAX: Duration = Duration::from_secs(60);

const CHANGES_KEPT_MIN: usize = 64;

#[derive(Clone, Debug)]
pub(in crate::partition) struct RunningTask {
    pub allocation: Arc<Allocation>,
    pub since: Time,
    pub stopping: bool,
    /// Those that it counts as asking for, as far as guarantees go.
    pub devices: ResourceSet,
    /// A copy of the allocation's, so that a task's end need not fetch the node.
    node: NodeId,
    /// In its node's list, if it is guaranteed.
    position: u32,
}

/// What puts off a task's time limit.
#[derive(Clone, Copy, Debug, Default)]
struct Extension {
    /// How long its node has had it paused.
    paused: Duration,
    /// It is not stopped for its time limit before this, once that has been put off.
    deferred_to: Option<Time>,
    /// The end that its cluster has stated.
    expected_end: Option<Time>,
}

/// A task has started, been told to stop, or ended.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct TaskChange {
    pub node: NodeId,
    pub leaf: QueueId,
}

#[derive(Clone, Debug, Default)]
struct NodeTasks {
    /// As many are inline as make the whole 64 bytes.
    running_tasks: SmallVec<[RunningTaskId; 12]>,
    stopping: u32,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct RunningTasks {
    running_tasks: Slab<RunningTask>,
    by_node: Vec<NodeTasks>,
    /// Of the tasks that have a time limit and have not been told to stop.
    ends: BTreeSet<(Time, RunningTaskId)>,
    nodes_with_stopping: FxHashSet<NodeId>,
    /// Few tasks have one, so they are kept apart.
    extensions: FxHashMap<RunningTaskId, Extension>,
    /// The ends that a cluster has stated for tasks that have yet to be adopted.
    expected_ends: FxHashMap<(AppId, TaskId), Time>,
    /// The nodes that are out of contact, each with its tasks whose time limits have passed since.
    suspended: FxHashMap<NodeId, BTreeSet<RunningTaskId>>,
    /// Those that a rule between tasks may count, and that a plan takes to be gone: the
    /// opportunistic ones, and those that have been told to stop.
    leaving_with_affinity: BTreeSet<RunningTaskId>,
    /// The opportunistic ones that have not been told to stop, by age and by node.
    loans: BTreeSet<(Time, RunningTaskId)>,
    loans_by_node: BTreeSet<(NodeId, RunningTaskId)>,
    /// The opportunistic ones that have been told to stop.
    stopping_loans: BTreeSet<(NodeId, RunningTaskId)>,
    /// All opportunistic ones, stopping or not.
    lent: usize,
    /// Kept from when it is first taken until it is longer than the list of tasks.
    changes: Option<Vec<TaskChange>>,
}

impl RunningTasks {
    pub(super) fn add(&mut self, allocation: Arc<Allocation>, now: Time) -> RunningTaskId {
        let node = allocation.node.id;
        let running_task = RunningTask {
            allocation,
            since: now,
            stopping: false,
            devices: ResourceSet::EMPTY,
            node,
            position: 0,
        };
        let id = RunningTaskId(self.running_tasks.insert(running_task) as u32);
        if !self.expected_ends.is_empty() {
            let Allocation { app, task, .. } = &*self[id].allocation;
            let key = (app.id, *task);
            if let Some(at) = self.expected_ends.remove(&key) {
                self.extensions.entry(id).or_default().expected_end = Some(at);
            }
        }
        self.file(id);
        id
    }

    pub(super) fn replace(&mut self, id: RunningTaskId, allocation: Arc<Allocation>) {
        self.unfile(id);
        self.running_tasks[id.0 as usize].allocation = allocation;
        self.file(id);
    }

    /// For a task whose time limit has been cut. If that has passed, the task is due now: it is not
    /// the scheduler that is late.
    pub(super) fn end_no_earlier_than(&mut self, id: RunningTaskId, now: Time) {
        if self.end(id).is_some_and(|end| end < now) {
            self.unfile(id);
            self.extensions.entry(id).or_default().deferred_to = Some(now);
            self.file(id);
        }
    }

    pub(super) fn set_devices(&mut self, id: RunningTaskId, devices: ResourceSet) {
        self.running_tasks[id.0 as usize].devices = devices;
    }

    pub(super) fn mark_stopping(&mut self, id: RunningTaskId) -> bool {
        if self[id].stopping {
            return false;
        }
        self.unfile(id);
        self.running_tasks[id.0 as usize].stopping = true;
        self.file(id);
        true
    }

    pub(super) fn remove(&mut self, id: RunningTaskId) -> RunningTask {
        self.log_change(id);
        self.unfile(id);
        if !self.extensions.is_empty() {
            self.extensions.remove(&id);
        }
        self.running_tasks.remove(id.0 as usize)
    }

    /// Returns the task's id, if it runs.
    pub(super) fn expect_end(
        &mut self,
        task: (AppId, TaskId),
        node: NodeId,
        at: Time,
    ) -> Option<RunningTaskId> {
        let is_it =
            |&id: &RunningTaskId| (self[id].allocation.app.id, self[id].allocation.task) == task;
        let found = self.on(node).map(|(id, _)| id).chain(self.loans_on(node)).find(is_it);
        let Some(id) = found else {
            self.expected_ends.insert(task, at);
            return None;
        };
        self.unfile(id);
        let extension = self.extensions.entry(id).or_default();
        (extension.expected_end, extension.deferred_to) = (Some(at), None);
        self.file(id);
        Some(id)
    }

    /// For a task that does not run.
    pub(super) fn forget_expected_end(&mut self, task: (AppId, TaskId)) {
        self.expected_ends.remove(&task);
    }

    /// For a task that still runs after its external end. Returns whether its end has become unknown.
    pub(super) fn note_overrun(&mut self, id: RunningTaskId, now: Time) -> bool {
        let is_unknown = self.external_end(id).is_none_or(|end| end + OVERRUN_MAX <= now);
        self.unfile(id);
        let end = if is_unknown { Time::NEVER } else { now + OVERRUN_STEP };
        self.extensions.entry(id).or_default().deferred_to = Some(end);
        self.file(id);
        is_unknown
    }

    #[inline]
    fn external_end(&self, id: RunningTaskId) -> Option<Time> {
        let RunningTask { allocation, since, .. } = &self[id];
        self.extension(id)
            .expected_end
            .or_else(|| Some(allocation.shape.external_limit?.end(*since)))
    }

    /// Whether the task has a time limit or an external one.
    #[inline]
    pub(super) fn is_timed(&self, id: RunningTaskId) -> bool {
        self[id].allocation.app.request.time_limit.is_some() || self.external_end(id).is_some()
    }

    /// The next task to stop for its time limit. On a suspended node that waits for the node's word,
    /// since the task may have ended in time or been paused.
    pub(super) fn next_overdue(&mut self, now: Time) -> Option<RunningTaskId> {
        loop {
            let &(end, id) = self.ends.first().filter(|&&(end, _)| end <= now)?;
            let task = &self.running_tasks[id.0 as usize];
            if let Some(overdue) = self.suspended.get_mut(&task.node) {
                overdue.insert(id);
                self.extensions.entry(id).or_default().deferred_to = Some(end);
            } else if end + LATE < now
                && task.allocation.shape.has_command
                && self.extension(id).deferred_to.is_none()
            {
                self.extensions.entry(id).or_default().deferred_to = Some(now + REPORT_WAIT);
                self.ends.insert((now + REPORT_WAIT, id));
            } else {
                return Some(id);
            }
            self.ends.remove(&(end, id));
        }
    }

    pub(super) fn suspend(&mut self, node: NodeId, suspended: bool) {
        if suspended {
            self.suspended.entry(node).or_default();
            return;
        }
        for id in self.suspended.remove(&node).unwrap_or_default() {
            self.ends.extend(self.end(id).map(|end| (end, id)));
        }
    }

    pub(super) fn extend_time_limits(&mut self, node: NodeId, pauses: &[Pause]) {
        let lengths: FxHashMap<_, _> =
            pauses.iter().map(|one| ((one.app, one.task), one.length)).collect();
        let tasks: Vec<_> = self.on(node).map(|(id, _)| id).chain(self.loans_on(node)).collect();
        for id in tasks {
            if let Some(&length) =
                lengths.get(&(self[id].allocation.app.id, self[id].allocation.task))
            {
                self.unfile(id);
                self.extensions.entry(id).or_default().paused = length;
                self.file(id);
            }
        }
    }

    fn extension(&self, id: RunningTaskId) -> Extension {
        self.extensions.get(&id).copied().unwrap_or_default()
    }

    /// When its time limit ends it, unless it has been told to stop.
    #[inline]
    fn end(&self, id: RunningTaskId) -> Option<Time> {
        let task = &self[id];
        if task.stopping {
            return None;
        }
        let Some(limit) = task.allocation.app.request.time_limit else {
            let end = self.external_end(id)?;
            return Some(self.extension(id).deferred_to.unwrap_or(end))
                .filter(|&it| it < Time::NEVER);
        };
        let Extension { paused, deferred_to, .. } = self.extension(id);
        Some((task.since + limit + paused).max(deferred_to.unwrap_or(Time::ZERO)))
    }

    /// Since the last call. `None` if that is not known.
    pub(super) fn take_changes(&mut self) -> Option<Vec<TaskChange>> {
        self.changes.replace(Vec::new())
    }

    #[inline]
    fn log_change(&mut self, id: RunningTaskId) {
        let Some(changes) = &mut self.changes else { return };
        let task = &self.running_tasks[id.0 as usize];
        changes.push(TaskChange { node: task.node, leaf: task.allocation.app.queue_id });
        if changes.len() > self.running_tasks.len() + CHANGES_KEPT_MIN {
            self.changes = None;
        }
    }

    fn file(&mut self, id: RunningTaskId) {
        self.log_change(id);
        if let Some(end) = self.end(id) {
            self.ends.insert((end, id));
        }
        let running_task = &mut self.running_tasks[id.0 as usize];
        let (node, lent) = (running_task.node, running_task.allocation.is_opportunistic());
        if (lent || running_task.stopping) && running_task.allocation.shape.affinity_terms.is_some()
        {
            self.leaving_with_affinity.insert(id);
        }
        if lent {
            self.lent += 1;
            self.stopping_loans.extend(running_task.stopping.then_some((node, id)));
            self.loans.extend((!running_task.stopping).then_some((running_task.since, id)));
            self.loans_by_node.extend((!running_task.stopping).then_some((node, id)));
            return;
        }
        if self.by_node.len() <= node.index() {
            self.by_node.resize_with(node.index() + 1, NodeTasks::default);
        }
        let on_node = &mut self.by_node[node.index()];
        running_task.position = on_node.running_tasks.len() as u32;
        on_node.running_tasks.push(id);
        if running_task.stopping {
            on_node.stopping += 1;
            self.nodes_with_stopping.insert(node);
        }
    }

    fn unfile(&mut self, id: RunningTaskId) {
        if let Some(end) = self.end(id) {
            self.ends.remove(&(end, id));
        }
        let running_task = &self.running_tasks[id.0 as usize];
        let (node, position) = (running_task.node, running_task.position);
        if let Some(overdue) = self.suspended.get_mut(&node) {
            overdue.remove(&id);
        }
        self.leaving_with_affinity.remove(&id);
        if running_task.allocation.is_opportunistic() {
            self.lent -= 1;
            self.stopping_loans.remove(&(node, id));
            self.loans.remove(&(running_task.since, id));
            self.loans_by_node.remove(&(node, id));
            return;
        }
        let on_node = &mut self.by_node[node.index()];
        if running_task.stopping {
            on_node.stopping -= 1;
            if on_node.stopping == 0 {
                self.nodes_with_stopping.remove(&node);
            }
        }
        on_node.running_tasks.swap_remove(position as usize);
        if let Some(moved) = on_node.running_tasks.get(position as usize) {
            self.running_tasks[moved.0 as usize].position = position;
        }
    }

    /// Whether any task is opportunistic.
    pub fn has_loans(&self) -> bool {
        self.lent > 0
    }

    /// Those that have not been told to stop, oldest first.
    pub fn loans(&self) -> impl DoubleEndedIterator<Item = RunningTaskId> {
        self.loans.iter().map(|&(_, id)| id)
    }

    pub fn loans_on(&self, node: NodeId) -> impl Iterator<Item = RunningTaskId> {
        let all = (node, RunningTaskId(0))..=(node, RunningTaskId(u32::MAX));
        self.loans_by_node.range(all).map(|&(_, id)| id)
    }

    pub fn stopping_loans_on(&self, node: NodeId) -> usize {
        self.stopping_loans
            .range((node, RunningTaskId(0))..=(node, RunningTaskId(u32::MAX)))
            .count()
    }

    /// Whether any opportunistic task is on the node, stopping or not.
    pub fn has_loans_on(&self, node: NodeId) -> bool {
        self.loans_on(node).next().is_some() || self.stopping_loans_on(node) > 0
    }

    /// Whether the node has more opportunistic tasks than this, the stopping ones included.
    pub fn has_more_loans_on(&self, node: NodeId, most: i64) -> bool {
        let most = most.max(0) as usize;
        most < self.lent && most < self.loans_on(node).count() + self.stopping_loans_on(node)
    }

    /// Whether the id still stands for this allocation.
    pub fn holds(&self, id: RunningTaskId, allocation: &Arc<Allocation>) -> bool {
        self.running_tasks
            .get(id.0 as usize)
            .is_some_and(|running_task| running_task.allocation.is_same_attempt(allocation))
    }

    /// The guaranteed ones.
    pub fn on(&self, node: NodeId) -> impl Iterator<Item = (RunningTaskId, &RunningTask)> {
        let ids = self.by_node.get(node.index()).map_or(&[][..], |on_node| &on_node.running_tasks);
        ids.iter().map(|&id| (id, &self[id]))
    }

    pub fn stopping_on(&self, node: NodeId) -> impl Iterator<Item = &RunningTask> {
        let count = self.by_node.get(node.index()).map_or(0, |on_node| on_node.stopping);
        self.on(node)
            .map(|(_, running_task)| running_task)
            .filter(|running_task| running_task.stopping)
            .take(count as usize)
    }

    /// Those with a guaranteed task that has been told to stop.
    pub fn nodes_with_stopping(&self) -> impl Iterator<Item = NodeId> {
        self.nodes_with_stopping.iter().copied()
    }

    /// Its entry among the [`RunningTasks::ends`], if it has one.
    pub fn end_of(&self, id: RunningTaskId) -> Option<(Time, RunningTaskId)> {
        let is_overdue =
            self.suspended.get(&self[id].node).is_some_and(|overdue| overdue.contains(&id));
        self.end(id).filter(|_| !is_overdue).map(|end| (end, id))
    }

    pub fn leaving_with_affinity(&self) -> impl Iterator<Item = &Allocation> {
        self.leaving_with_affinity.iter().map(|&id| &*self[id].allocation)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RunningTaskId, &RunningTask)> {
        self.running_tasks.iter().map(|(id, running_task)| (RunningTaskId(id as u32), running_task))
    }

    pub fn get(&self, id: RunningTaskId) -> Option<&RunningTask> {
        self.running_tasks.get(id.0 as usize)
    }

    /// Every id is below this.
    pub fn id_bound(&self) -> usize {
        self.running_tasks.capacity()
    }

    pub fn len(&self) -> usize {
        self.running_tasks.len()
    }

    /// Soonest first.
    pub fn ends(&self) -> std::collections::btree_set::Iter<'_, (Time, RunningTaskId)> {
        self.ends.iter()
    }
}

impl Index<RunningTaskId> for RunningTasks {
    type Output = RunningTask;

    fn index(&self, id: RunningTaskId) -> &RunningTask {
        &self.running_tasks[id.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cause;
    use crate::partition::state::fixture::{Nodes, Queues, queue, seconds, shape};

    #[test]
    fn a_task_that_outlasts_its_expected_end_is_not_stopped_and_at_last_has_no_end() {
        let (mut queues, mut nodes) = (Queues::with_leaves(vec![queue("root.a")]), Nodes::of(&[4]));
        let app = queues.open(1, |_| ());
        let id = queues.run(&app, nodes.occupy(0, shape(1)));
        let accounting = &mut queues.accounting;
        let task = (app.id, accounting.running()[id].allocation.task);
        accounting.expect_end(task, NodeId(0), seconds(10));
        for (now, end) in [(5, Some(10)), (10, Some(11)), (69, Some(70)), (70, None)] {
            assert_eq!(accounting.next_overdue(seconds(now)), None);
            assert_eq!(accounting.running().end_of(id), end.map(|end| (seconds(end), id)));
        }
    }

    #[test]
    fn a_pause_does_not_pass_to_the_next_task_with_the_same_id() {
        let (mut queues, mut nodes) = (Queues::with_leaves(vec![queue("root.a")]), Nodes::of(&[4]));
        let app = queues.open(1, |app| app.time_limit = Some(Duration::from_secs(10)));
        let ends =
            |queues: &Queues| queues.accounting.running().ends().copied().collect::<Vec<_>>();
        let id = queues.run(&app, nodes.occupy(0, shape(1)));
        let task = queues.accounting.running()[id].allocation.task;
        let pause = Pause { app: app.id, task, length: Duration::from_secs(5) };
        queues.accounting.extend_time_limits(NodeId(0), &[pause]);
        assert_eq!(ends(&queues), [(seconds(15), id)]);

        queues.accounting.end_task(id, Cause::Finished);
        queues.run(&app, nodes.occupy(0, shape(1)));
        assert_eq!(ends(&queues), [(seconds(10), id)]);
    }
}
