//! Whether a gang has its minimum, and what it asks for when it has not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::messages::{GangOffer, TaskRange};
use crate::model::{App, Cause, Shape, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is not in line, and joins it when none of its tasks holds room.
    Gathering,
    Offered,
    Running,
}

#[derive(Clone, Debug)]
pub(super) struct Gang {
    pub stage: Stage,
    groups: Vec<GangGroup>,
    /// Runs of waiting tasks by their first, so that a gang costs nothing for each task until it starts.
    waiting: BTreeMap<u32, TaskRange>,
    /// The task whose loss first took the gang below its minimum.
    pub broken_by: Option<(TaskId, Cause)>,
}

#[derive(Clone, Debug)]
struct GangGroup {
    /// The number after its last task.
    end: u32,
    min: u32,
    /// Its tasks that have finished, or run and have not been told to stop.
    counted: u32,
    /// Its tasks that have not failed for good.
    possible: u32,
}

impl Gang {
    pub fn new(app: &App) -> Self {
        let mut end = 0;
        let groups = app.request.groups.iter().map(|group| {
            end += group.count;
            GangGroup { end, min: group.min, counted: 0, possible: group.count }
        });
        Self {
            stage: Stage::Gathering,
            groups: groups.collect(),
            waiting: BTreeMap::new(),
            broken_by: None,
        }
    }

    pub fn add(&mut self, run: &TaskRange) {
        if !run.1.is_empty() {
            self.waiting.insert(run.1.start, run.clone());
        }
    }

    /// A task ended for good before a restart.
    pub fn recall(&mut self, task: TaskId, cause: Cause) {
        let group = self.group_of(task);
        if cause == Cause::Finished {
            group.counted += 1;
        } else {
            group.possible -= 1;
        }
    }

    /// After a restart. If it had broken, the rest had been told to stop then.
    pub fn recount(&mut self) {
        let stands = self.groups.iter().all(|group| group.counted >= group.min);
        (self.stage, self.broken_by) =
            (if stands { Stage::Running } else { Stage::Gathering }, None);
    }

    pub fn start(&mut self, task: TaskId) {
        self.stage = Stage::Running;
        if let Some((&first, (shape, tasks))) = self.waiting.range_mut(..=task.0).next_back()
            && tasks.contains(&task.0)
        {
            let after = (Arc::clone(shape), task.0 + 1..tasks.end);
            tasks.end = task.0;
            if first == task.0 {
                self.waiting.remove(&first);
            }
            self.add(&after);
        }
        self.group_of(task).counted += 1;
    }

    /// A running task is told to stop, or ends without finishing.
    pub fn lose(&mut self, task: TaskId, cause: Cause) {
        let group = self.group_of(task);
        group.counted -= 1;
        group.possible -= u32::from(!cause.requeues());
        if group.counted < group.min && self.stage == Stage::Running {
            self.broken_by.get_or_insert((task, cause));
        }
    }

    /// Failed tasks are not run again, so enough of them put the minimum out of reach.
    pub fn cannot_reach_minimum(&self) -> bool {
        self.groups.iter().any(|group| group.possible < group.min)
    }

    /// The lowest waiting tasks of each group make up its minimum.
    pub fn offer(&self) -> GangOffer {
        let mut offer = GangOffer { core: Vec::new(), elastic: Vec::new() };
        let mut start = 0;
        for group in &self.groups {
            let mut needed = group.min.saturating_sub(group.counted);
            // A run may reach over from an earlier group of the same shape.
            let earlier = self.waiting.range(..start).next_back();
            for (_, (shape, tasks)) in
                earlier.into_iter().chain(self.waiting.range(start..group.end))
            {
                let own = tasks.start.max(start)..tasks.end.min(group.end);
                let taken = needed.min(own.len() as u32);
                needed -= taken;
                extend(&mut offer.core, own.start..own.start + taken, shape);
                extend(&mut offer.elastic, own.start + taken..own.end, shape);
            }
            start = group.end;
        }
        offer
    }

    fn group_of(&mut self, task: TaskId) -> &mut GangGroup {
        let position = self.groups.partition_point(|group| group.end <= task.0);
        &mut self.groups[position]
    }
}

fn extend(runs: &mut Vec<TaskRange>, more: Range<u32>, shape: &Arc<Shape>) {
    match runs.last_mut() {
        _ if more.is_empty() => {}
        Some((last, tasks)) if last.id == shape.id && tasks.end == more.start => {
            tasks.end = more.end
        }
        _ => runs.push((Arc::clone(shape), more)),
    }
}
