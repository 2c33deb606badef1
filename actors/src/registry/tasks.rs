//! The commands that add tasks to apps and report their ends.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Registry;
use super::admission::check_size;
use super::allowances::{Holdings, bytes_of};
use super::apps::{Phase, Slot};
use super::shapes::{Origin, is_plainly};
use crate::application::Instruction;
use crate::model::{
    Fault, Group, Outcome, Receipt, Refusal, Shape, TaskEnd, TaskGroup, TaskId, TaskRequest, Time,
};

/// An app that would have more is refused.
pub const TASKS_PER_APP_MAX: u32 = 10_000_000;

pub(super) fn check_count(app: &Arc<str>, tasks: u64) -> Result<(), Fault> {
    if tasks > u64::from(TASKS_PER_APP_MAX) {
        return Err(Fault::TooManyTasks { app: Arc::clone(app), max: TASKS_PER_APP_MAX });
    }
    Ok(())
}

/// Each app's task count, as it will be once the earlier entries of a batch are taken.
type Counts = FxHashMap<Slot, u32>;

enum Verdict {
    New(Slot, Arc<Shape>),
    Repeated,
}

impl Registry {
    pub(super) fn add_tasks(
        &mut self,
        requests: Vec<TaskRequest>,
        now: Time,
    ) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt::default();
        let mut counts = Counts::default();
        let mut verdicts = Vec::with_capacity(requests.len());
        for (entry, request) in requests.iter().enumerate() {
            let (first, verdict) =
                self.check_tasks(request, &mut counts).map_err(|fault| fault.at(entry))?;
            receipt.first_tasks.push(first);
            verdicts.push(verdict);
        }
        for (entry, (request, verdict)) in requests.into_iter().zip(verdicts).enumerate() {
            match verdict {
                Verdict::New(slot, shape) => self.extend(slot, &request.group, shape, now),
                Verdict::Repeated => receipt.repeated.push(entry),
            }
        }
        Ok(receipt)
    }

    fn check_tasks(
        &mut self,
        request: &TaskRequest,
        counts: &mut Counts,
    ) -> Result<(TaskId, Verdict), Fault> {
        let TaskRequest { app, first, group } = request;
        let slot = self.apps.find(app)?;
        let entry = &self.apps[slot];
        let origin = Origin { app: &entry.app.request, leaf: &entry.app.queue, position: None };
        // Tasks mostly come one by one, each like the last.
        let last =
            entry.groups.last().map(|last| &last.shape).filter(|last| is_plainly(last, group));
        let shape = last.cloned().unwrap_or_else(|| self.shapes.of(group, origin));
        let next = counts.entry(slot).or_insert_with(|| entry.task_count());
        if let Some(first) = first.filter(|first| first.0 != *next) {
            let holder = entry.group_of(first);
            let same = holder.is_some_and(|known| {
                group.count <= known.tasks.end - first.0
                    && known.shape.id == shape.id
                    && known.launch == group.launch
            });
            let mismatch =
                Fault::TaskNumberMismatch { app: Arc::clone(app), first, next: TaskId(*next) };
            return if same { Ok((first, Verdict::Repeated)) } else { Err(mismatch) };
        }
        if entry.phase != Phase::Open {
            return Err(Fault::AppNotOpen(Arc::clone(app)));
        }
        self.apps.allowances.check_bytes(&entry.app.request.owner.user)?;
        check_count(app, u64::from(*next) + u64::from(group.count))?;
        let path = self.partitions[entry.partition].path(entry.app.queue_id);
        check_size(path, &entry.app.request.owner, shape.demand.resources(), Some(0))?;
        let first = TaskId(*next);
        *next += group.count;
        Ok((first, Verdict::New(slot, shape)))
    }

    /// Adds tasks after the app's submission.
    pub(super) fn extend(&mut self, slot: Slot, tasks: &TaskGroup, shape: Arc<Shape>, at: Time) {
        let groups = self.apps[slot].groups.len();
        self.append(slot, tasks, shape, at);
        if self.apps[slot].groups.len() > groups {
            let (bytes, app) = (bytes_of(tasks), Arc::clone(&self.apps[slot].app));
            self.apps[slot].bytes += bytes;
            self.apps.allowances.add(&app.request.owner.user, Holdings { apps: 0, bytes });
        }
    }

    pub(super) fn append(&mut self, slot: Slot, tasks: &TaskGroup, shape: Arc<Shape>, at: Time) {
        let group = self.number(slot, tasks, shape);
        let entry = &self.apps[slot];
        self.staged.add_tasks(entry.partition, &entry.app, at, group);
    }

    /// Gives the tasks the app's next numbers.
    pub(super) fn number(&mut self, slot: Slot, tasks: &TaskGroup, shape: Arc<Shape>) -> Group {
        let (count, launch) = (tasks.count, tasks.launch.clone());
        assert!(count > 0, "the edges refuse empty groups");
        let entry = &mut self.apps[slot];
        let first = entry.task_count();
        let group = Group {
            tasks: first..first + count,
            shape,
            launch,
            constraints: tasks.constraints.clone(),
        };
        if !entry.groups.last_mut().is_some_and(|last| last.absorb(&group)) {
            entry.groups.push(group.clone());
        }
        group
    }

    pub(super) fn report(&mut self, ends: Vec<TaskEnd>) -> Result<Receipt, Refusal> {
        let check = |(entry, end): (usize, &TaskEnd)| {
            self.slot_with(&end.app, end.task).map_err(|fault| fault.at(entry))
        };
        let slots = ends.iter().enumerate().map(check).collect::<Result<Vec<_>, _>>()?;
        for (TaskEnd { task, placement, outcome, exit_code, peak, .. }, slot) in
            ends.into_iter().zip(slots)
        {
            let entry = &self.apps[slot];
            // A failure may break a gang, which takes its waiting tasks out of the line.
            self.staged.needs_calm |= entry.app.request.gang && outcome != Outcome::Finished;
            if entry.is_live() {
                let ended = Instruction::Ended {
                    task,
                    placement,
                    outcome,
                    exit_code,
                    peak: peak.map(Box::new),
                };
                self.staged.instruct(entry.partition, entry.app.id, ended);
            }
        }
        Ok(Receipt::default())
    }
}
