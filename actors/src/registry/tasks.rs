//! The commands that add tasks to apps and report their ends.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Registry;
use super::apps::Slot;
use super::shapes::{GroupContext, has_shape_of};
use super::user_limits::{UserTotals, bytes_of};
use crate::messages::Instruction;
use crate::model::{
    AcceptedGroup, AppPhase, Fault, Outcome, Receipt, Refusal, Shape, TaskEnd, TaskGroup, TaskId,
    TaskRequest, Time,
};

/// An app that would have more is refused.
pub const TASKS_PER_APP_MAX: u32 = 10_000_000;

pub(super) fn check_count(app: &Arc<str>, tasks: u64) -> Result<(), Fault> {
    if tasks > u64::from(TASKS_PER_APP_MAX) {
        return Err(Fault::TooManyTasks { app: Arc::clone(app), max: TASKS_PER_APP_MAX });
    }
    Ok(())
}

/// A number of tasks that are identical to those of the group.
type IdenticalTasks<'a> = (&'a TaskGroup, u32);

/// New tasks of one app: those of one request, and of the following requests for identical ones.
struct Addition<'a> {
    slot: Slot,
    group: &'a TaskGroup,
    shape: Arc<Shape>,
    tasks: Range<u32>,
}

impl Registry {
    pub(super) fn add_tasks(
        &mut self,
        requests: Vec<TaskRequest>,
        now: Time,
    ) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt::default();
        receipt.first_tasks.reserve(requests.len());
        let mut additions: Vec<Addition> = Vec::with_capacity(requests.len());
        // For each app, the position of its last addition.
        let mut latest: FxHashMap<Slot, usize> = FxHashMap::default();
        latest.reserve(requests.len());
        for (entry, request) in requests.iter().enumerate() {
            let slot = self.apps.find(&request.app).map_err(|fault| fault.at(entry))?;
            let last = latest.get(&slot).map(|&position| &mut additions[position]);
            let next =
                last.as_ref().map_or_else(|| self.apps[slot].task_count(), |last| last.tasks.end);
            let first = request.first.unwrap_or(TaskId(next));
            receipt.first_tasks.push(first);
            if let Some(last) = last.filter(|last| first.0 == next && *last.group == request.group)
            {
                let end = u64::from(next) + u64::from(request.group.count);
                check_count(&request.app, end).map_err(|fault| fault.at(entry))?;
                last.tasks.end = end as u32;
                continue;
            }
            match self.check_tasks(request, slot, next).map_err(|fault| fault.at(entry))? {
                Some(shape) => {
                    let (group, tasks) = (&request.group, next..next + request.group.count);
                    latest.insert(slot, additions.len());
                    additions.push(Addition { slot, group, shape, tasks });
                }
                None => receipt.repeated.push(entry),
            }
        }
        for Addition { slot, group, shape, tasks } in additions {
            self.extend(slot, (group, tasks.len() as u32), shape, now);
        }
        Ok(receipt)
    }

    /// `next` is the app's task count once the earlier requests are taken. Gives no shape for a repeat.
    fn check_tasks(
        &mut self,
        TaskRequest { app, first, group }: &TaskRequest,
        slot: Slot,
        next: u32,
    ) -> Result<Option<Arc<Shape>>, Fault> {
        let entry = &self.apps[slot];
        let context =
            GroupContext { app: &entry.app.request, leaf: &entry.app.queue, position: None };
        // Tasks mostly come one by one, each identical to the last.
        let shape = match entry.groups.last() {
            Some(last) if has_shape_of(group, last, context.app) => Arc::clone(&last.shape),
            _ => self.shapes.of(group, context),
        };
        if let Some(first) = first.filter(|first| first.0 != next) {
            let holder = entry.group_of(first);
            let same = holder.is_some_and(|known| {
                group.count <= known.tasks.end - first.0
                    && known.shape.id == shape.id
                    && known.launch == group.launch
            });
            let mismatch =
                Fault::TaskNumberMismatch { app: Arc::clone(app), first, next: TaskId(next) };
            return if same { Ok(None) } else { Err(mismatch) };
        }
        if entry.phase != AppPhase::Open {
            return Err(Fault::AppNotOpen(Arc::clone(app)));
        }
        self.apps.user_limits.check_bytes(&entry.app.request.owner.user)?;
        check_count(app, u64::from(next) + u64::from(group.count))?;
        self.partitions[entry.partition].check_added_tasks(&entry.app, &shape)?;
        Ok(Some(shape))
    }

    /// Adds tasks after the app's submission, and counts their bytes against its user.
    pub(super) fn extend(
        &mut self,
        slot: Slot,
        tasks: IdenticalTasks,
        shape: Arc<Shape>,
        at: Time,
    ) {
        let groups = self.apps[slot].groups.len();
        self.append(slot, tasks, shape, at);
        if self.apps[slot].groups.len() > groups {
            let (bytes, app) = (bytes_of(tasks.0), Arc::clone(&self.apps[slot].app));
            self.apps[slot].bytes += bytes;
            self.apps.user_limits.add(&app.request.owner.user, UserTotals { apps: 0, bytes });
        }
    }

    pub(super) fn append(
        &mut self,
        slot: Slot,
        tasks: IdenticalTasks,
        shape: Arc<Shape>,
        at: Time,
    ) {
        let group = self.number(slot, tasks, shape);
        let entry = &self.apps[slot];
        self.staged.add_tasks(entry.partition, &entry.app, at, group);
    }

    /// Gives the tasks the app's next numbers.
    pub(super) fn number(
        &mut self,
        slot: Slot,
        (tasks, count): IdenticalTasks,
        shape: Arc<Shape>,
    ) -> AcceptedGroup {
        let launch = tasks.launch.clone();
        assert!(count > 0, "the edges refuse empty groups");
        let entry = &mut self.apps[slot];
        let first = entry.task_count();
        let group = AcceptedGroup {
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
        for (TaskEnd { task, placement, outcome, exit_code, observed, .. }, slot) in
            ends.into_iter().zip(slots)
        {
            let entry = &self.apps[slot];
            // A failure may break a gang, which withdraws its waiting tasks from the Partition.
            self.staged.needs_exclusive |= entry.app.request.gang && outcome != Outcome::Finished;
            if entry.is_live() {
                let ended = Instruction::Ended {
                    task,
                    placement,
                    outcome,
                    exit_code,
                    observed: observed.map(Box::new),
                };
                self.staged.instruct(entry.partition, entry.app.id, ended);
            }
        }
        Ok(Receipt::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AppRequest, Command, Config, Constraints, Identity, Per, Resources, Rule};

    fn at_most(count: u32) -> TaskGroup {
        let rules = vec![Rule::AtMost { count, per: Per::Node }];
        let constraints = Some(Arc::new(Constraints { rules, ..Constraints::default() }));
        TaskGroup { constraints, ..TaskGroup::new(1, Resources::ZERO) }
    }

    /// For each task, the number of the first task that has the same shape.
    fn first_alike(submitted: Vec<TaskGroup>, added: Vec<TaskGroup>) -> Vec<usize> {
        let mut registry = Registry::new(Config::default());
        let owner = Arc::new(Identity { user: "user-a".into(), groups: Vec::new() });
        let request = AppRequest { open: true, ..AppRequest::new("a".into(), owner, submitted) };
        registry.execute(Command::Submit(vec![request]), Time::ZERO).unwrap();
        for group in added {
            let request = TaskRequest { app: "a".into(), first: None, group };
            registry.add_tasks(vec![request], Time::ZERO).unwrap();
        }
        let groups = &registry.apps[registry.apps.find("a").unwrap()].groups;
        let shapes: Vec<_> =
            groups.iter().flat_map(|group| group.tasks.clone().map(|_| group.shape.id)).collect();
        shapes.iter().filter_map(|shape| shapes.iter().position(|first| first == shape)).collect()
    }

    #[test]
    fn added_tasks_share_a_shape_only_if_their_constraints_are_equal() {
        let plain = TaskGroup::new(1, Resources::ZERO);
        let added = vec![at_most(1), at_most(1), at_most(2), plain, at_most(1)];
        assert_eq!(first_alike(Vec::new(), added), [0, 0, 2, 3, 0]);
    }

    #[test]
    fn added_tasks_join_the_first_identical_group_and_not_the_last() {
        assert_eq!(first_alike(vec![at_most(1), at_most(1)], vec![at_most(1)]), [0, 1, 0]);
    }
}
