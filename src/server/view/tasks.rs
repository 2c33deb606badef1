//! One app's tasks. A task takes memory of its own only once it has been placed or dropped.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use allotter_actors::model::{
    AcceptedGroup, Allocation, Cause, EarlierTask, FinishedRun, Node, Observed, Resources, Seq,
    Shape, TaskId, TaskOutcome, Time,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug)]
pub enum Progress {
    Waiting {
        since: Time,
    },
    Placed {
        node: Arc<Node>,
        placement: Seq,
        since: Time,
        opportunistic: bool,
        /// Why it has been told to stop.
        stopping: Option<Cause>,
    },
    Ended {
        node: Arc<Node>,
        placement: Seq,
        cause: Cause,
        outcome: TaskOutcome,
        exit_code: Option<i32>,
        since: Time,
        until: Time,
    },
    /// The task would wait, but it or its app was cancelled, its gang failed or its pod went.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct TaskSummary {
    pub id: TaskId,
    pub shape: Arc<Shape>,
    pub progress: Progress,
    /// How often it has been placed.
    pub starts: u32,
    pub arrived_at: Time,
}

impl TaskSummary {
    pub(super) fn waits(&self) -> bool {
        matches!(self.progress, Progress::Waiting { .. })
    }
}

/// The run after which a task has ended or was dropped.
#[derive(Clone, Debug)]
pub struct LastRun {
    pub node: Arc<Node>,
    pub cause: Cause,
    pub exit_code: Option<i32>,
    pub since: Time,
    pub until: Time,
    pub measures: Measures,
}

/// What a node has reported of a run at its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measures {
    pub observed: Option<Observed>,
    pub ran_out_of_memory: bool,
}

/// Kept apart, so that tasks whose ends come with nothing more take no memory for it.
#[derive(Debug, Default)]
struct Endings {
    measures: FxHashMap<TaskId, Measures>,
    dropped_runs: FxHashMap<TaskId, LastRun>,
}

/// The tasks that have progress of their own, in order. Those that start in order take no memory here.
#[derive(Debug, Default)]
struct Touched {
    /// Every task before this one is touched.
    first_untouched: u32,
    later: BTreeSet<u32>,
}

impl Touched {
    /// For a task that is untouched so far.
    fn insert(&mut self, task: u32) {
        if task != self.first_untouched {
            self.later.insert(task);
            return;
        }
        self.first_untouched += 1;
        while self.later.remove(&self.first_untouched) {
            self.first_untouched += 1;
        }
    }

    fn first_from(&self, task: u32) -> Option<u32> {
        if task < self.first_untouched {
            Some(task)
        } else {
            self.later.range(task..).next().copied()
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    groups: Vec<AcceptedGroup>,
    /// How many of each group wait, unless the app has given up.
    waiting: Vec<u32>,
    /// The first task that came at each time, in order.
    ready: Vec<(TaskId, Time)>,
    /// With the number of starts.
    placed: FxHashMap<TaskId, (Progress, u32)>,
    /// What each exclusive task was last given.
    whole_nodes: FxHashMap<TaskId, Arc<Shape>>,
    /// The keys of `placed`.
    touched: Touched,
    endings: Option<Box<Endings>>,
}

impl Tasks {
    pub fn add(&mut self, group: AcceptedGroup, at: Time) {
        if self.ready.last().is_none_or(|&(_, last)| last != at) {
            self.ready.push((TaskId(group.tasks.start), at));
        }
        let count = group.tasks.end - group.tasks.start;
        if self.groups.last_mut().is_some_and(|last| last.absorb(&group)) {
            self.waiting[self.groups.len() - 1] += count;
        } else {
            self.groups.push(group);
            self.waiting.push(count);
        }
    }

    pub fn group(&self, task: TaskId) -> Option<&AcceptedGroup> {
        self.groups.get(self.position(task))
    }

    pub fn pending(&self) -> Resources {
        let mut total = Resources::ZERO;
        for (group, waiting) in self.groups_that_wait(0) {
            for (id, amount) in group.shape.demand.amounts() {
                total[id] = total[id].saturating_add(amount.saturating_mul(waiting.into()));
            }
        }
        total
    }

    /// The tasks from this one on, but for groups in which none waits.
    pub fn maybe_waiting(&self, from: u32) -> impl Iterator<Item = TaskId> {
        let groups = self.groups_that_wait(self.position(TaskId(from)));
        groups.flat_map(move |(group, _)| group.tasks.start.max(from)..group.tasks.end).map(TaskId)
    }

    pub fn get(&self, id: TaskId, given_up: bool) -> Option<TaskSummary> {
        let shape = &self.group(id)?.shape;
        let arrived_at = self.arrived_at(id);
        let unplaced = || (Progress::Waiting { since: arrived_at }, 0);
        let (progress, starts) = match self.placed.get(&id).cloned().unwrap_or_else(unplaced) {
            (Progress::Waiting { .. }, starts) if given_up => (Progress::Dropped, starts),
            known => known,
        };
        let was_given = matches!(progress, Progress::Placed { .. } | Progress::Ended { .. });
        let shape = self.whole_nodes.get(&id).filter(|_| was_given).unwrap_or(shape).clone();
        Some(TaskSummary { id, shape, progress, starts, arrived_at })
    }

    /// How many tasks of its group there are from this one on, before the next that is in `placed`.
    pub fn untouched_from(&self, task: TaskId) -> u32 {
        let touched = self.touched.first_from(task.0).unwrap_or(u32::MAX);
        self.group(task).map_or(0, |group| group.tasks.end.min(touched) - task.0)
    }

    pub fn last_run(&self, task: &TaskSummary) -> Option<LastRun> {
        let endings = self.endings.as_deref();
        match task.progress {
            Progress::Ended { ref node, cause, exit_code, since, until, .. } => {
                let measures = endings.and_then(|all| all.measures.get(&task.id));
                let (node, measures) = (node.clone(), measures.copied().unwrap_or_default());
                Some(LastRun { node, cause, exit_code, since, until, measures })
            }
            Progress::Dropped => endings?.dropped_runs.get(&task.id).cloned(),
            Progress::Waiting { .. } | Progress::Placed { .. } => None,
        }
    }

    pub fn measure(&mut self, task: TaskId, measures: Measures) {
        if measures != Measures::default() {
            self.endings.get_or_insert_default().measures.insert(task, measures);
        }
    }

    pub fn keep_dropped_run(&mut self, task: TaskId, run: LastRun) {
        self.endings.get_or_insert_default().dropped_runs.insert(task, run);
    }

    /// Has a task that had ended wait again, with nothing left of that end.
    pub fn requeue(&mut self, task: TaskId, since: Time) {
        if let Some(endings) = &mut self.endings {
            endings.measures.remove(&task);
            endings.dropped_runs.remove(&task);
        }
        self.set(task, Progress::Waiting { since });
    }

    /// Returns when the task became ready.
    pub fn place(&mut self, allocation: &Allocation, placement: Seq, since: Time) -> Time {
        let (task, node) = (allocation.task, allocation.node.clone());
        if allocation.shape.demand.is_whole_node() {
            self.whole_nodes.insert(task, allocation.shape.clone());
        }
        let opportunistic = allocation.is_opportunistic();
        let placed = Progress::Placed { node, placement, since, opportunistic, stopping: None };
        let (before, starts) = self.replace(task, placed);
        *starts = allocation.attempt;
        match before {
            Some(Progress::Waiting { since }) => since,
            _ => self.arrived_at(task),
        }
    }

    /// The tasks that have ever been placed, in no order.
    pub fn as_earlier(&self, keeps_finished: bool) -> Vec<EarlierTask> {
        let earlier = |(&task, (progress, attempts)): (&TaskId, &(Progress, u32))| {
            let finished = match *progress {
                Progress::Ended {
                    outcome: TaskOutcome::Finished,
                    ref node,
                    placement,
                    exit_code,
                    since,
                    until,
                    ..
                } if keeps_finished => Some(FinishedRun {
                    node: node.name.clone(),
                    placement,
                    exit_code,
                    since,
                    until,
                }),
                _ => None,
            };
            (*attempts > 0).then_some(EarlierTask { task, attempts: *attempts, finished })
        };
        self.placed.iter().filter_map(earlier).collect()
    }

    /// For a rerun. The nodes of finished tasks may have gone, so each gets a stand-in.
    pub fn inherit(&mut self, earlier: &[EarlierTask], partition: &Arc<str>) {
        let mut nodes = FxHashMap::default();
        let stand_in =
            |name: &Arc<str>| Arc::new(Node::stand_in(name.clone(), partition.clone(), false));
        for EarlierTask { task, attempts, finished } in earlier.iter().cloned() {
            let progress = match finished {
                Some(FinishedRun { node, placement, exit_code, since, until }) => Progress::Ended {
                    node: nodes.entry(node).or_insert_with_key(stand_in).clone(),
                    placement,
                    cause: Cause::Finished,
                    outcome: TaskOutcome::Finished,
                    exit_code,
                    since,
                    until,
                },
                None => Progress::Waiting { since: self.arrived_at(task) },
            };
            *self.replace(task, progress).1 = attempts;
        }
    }

    pub fn running_since(&self, task: TaskId) -> Option<Time> {
        match self.placed.get(&task)? {
            (Progress::Placed { since, .. }, _) => Some(*since),
            _ => None,
        }
    }

    /// The node and the placement of each running task that has a command, or of `only` that task.
    pub fn running_commands(&self, only: Option<TaskId>) -> Vec<(Arc<Node>, Seq)> {
        let run = |(&task, (progress, _)): (&TaskId, &(Progress, u32))| match progress {
            Progress::Placed { node, placement, .. } if self.group(task)?.shape.has_command => {
                Some((node.clone(), *placement))
            }
            _ => None,
        };
        match only {
            Some(task) => self.placed.get_key_value(&task).and_then(run).into_iter().collect(),
            None => self.placed.iter().filter_map(run).collect(),
        }
    }

    pub fn promote(&mut self, task: TaskId) {
        if let Some((Progress::Placed { opportunistic, .. }, _)) = self.placed.get_mut(&task) {
            *opportunistic = false;
        }
    }

    pub fn stop(&mut self, task: TaskId, cause: Cause) {
        if let Some((Progress::Placed { stopping, .. }, _)) = self.placed.get_mut(&task) {
            *stopping = Some(cause);
        }
    }

    pub fn set(&mut self, task: TaskId, progress: Progress) {
        self.replace(task, progress);
    }

    /// Returns any progress that the task had of its own, and its number of starts.
    fn replace(&mut self, task: TaskId, progress: Progress) -> (Option<Progress>, &mut u32) {
        let waits = |progress: &Progress| matches!(progress, Progress::Waiting { .. });
        let (position, will_wait) = (self.position(task), waits(&progress));
        let (before, starts) = match self.placed.entry(task) {
            Entry::Vacant(entry) => {
                self.touched.insert(task.0);
                (None, &mut entry.insert((progress, 0)).1)
            }
            Entry::Occupied(entry) => {
                let (known, starts) = entry.into_mut();
                (Some(std::mem::replace(known, progress)), starts)
            }
        };
        if let Some(waiting) = self.waiting.get_mut(position) {
            *waiting += u32::from(will_wait);
            *waiting -= u32::from(before.as_ref().is_none_or(waits));
        }
        (before, starts)
    }

    /// The position of the task's group in its app.
    fn position(&self, task: TaskId) -> usize {
        self.groups.partition_point(|group| group.tasks.end <= task.0)
    }

    fn groups_that_wait(&self, from: usize) -> impl Iterator<Item = (&AcceptedGroup, u32)> {
        let counted = self.groups[from..].iter().zip(self.waiting[from..].iter().copied());
        counted.filter(|&(_, waiting)| waiting > 0)
    }

    fn arrived_at(&self, task: TaskId) -> Time {
        let so_far = &self.ready[..self.ready.partition_point(|&(first, _)| first <= task)];
        so_far.last().map_or(Time::ZERO, |&(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::Touched;

    #[test]
    fn the_next_touched_task_is_found_in_whatever_order_they_came() {
        let mut touched = Touched::default();
        [999_999, 2, 0, 1, 7].into_iter().for_each(|task| touched.insert(task));
        let found = [0, 2, 3, 7, 8, 1_000_000].map(|task| touched.first_from(task));
        assert_eq!(found, [Some(0), Some(2), Some(7), Some(7), Some(999_999), None]);
        assert_eq!(touched.later.len(), 2);
    }
}
