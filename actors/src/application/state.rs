//! An app's tasks, from waiting to ended.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::audit::AppAccount;
use crate::model::{
    App, AppOutcome, Cause, DecisionKind, Group, ManagedTasks, Outcome, Seq, TaskId, Tenancies,
    Tenancy,
};
use crate::queue::Change;

/// What the engine passes on from the app's owner, or from whoever runs its tasks.
#[derive(Debug)]
pub(crate) enum Instruction {
    Add(Group),
    Close,
    Cancel(ManagedTasks),
    Ended { task: TaskId, placement: Option<Seq>, outcome: Outcome, exit_code: Option<i32> },
}

/// What the actor must send once the state has moved, in this order.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub decisions: Vec<DecisionKind>,
    pub outcome: Option<AppOutcome>,
    pub released: Tenancies,
    pub changes: SmallVec<[Change; 1]>,
}

#[derive(Debug)]
pub(crate) struct Application {
    pub app: Arc<App>,
    phase: Phase,
    waiting: u32,
    running: FxHashMap<TaskId, Run>,
    any_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Open,
    Closed,
    Cancelled,
    Ended,
}

#[derive(Debug)]
struct Run {
    tenancy: Tenancy,
    /// Why it was told to stop. That is then the cause of its release, however it ends.
    stopping: Option<Cause>,
}

impl Application {
    pub fn new(app: Arc<App>) -> Self {
        let phase = if app.request.open { Phase::Open } else { Phase::Closed };
        Self { app, phase, waiting: 0, running: FxHashMap::default(), any_failed: false }
    }

    pub fn instruct(&mut self, instructions: impl IntoIterator<Item = Instruction>) -> Effects {
        let mut effects = Effects::default();
        for instruction in instructions {
            match instruction {
                Instruction::Add(group) => {
                    self.waiting += group.tasks.len() as u32;
                    effects.changes.push(Change::Wants(group.shape, group.tasks));
                }
                Instruction::Close => self.phase = Phase::Closed,
                Instruction::Cancel(managed) => self.cancel(managed, &mut effects),
                Instruction::Ended { task, placement, outcome, exit_code } => {
                    let cause = match outcome {
                        Outcome::Finished => Cause::Finished,
                        Outcome::Failed => Cause::Failed,
                    };
                    self.release(task, placement, cause, exit_code, &mut effects);
                }
            }
        }
        self.end_if_done(&mut effects);
        effects
    }

    pub fn grant(&mut self, granted: Tenancies) {
        self.waiting -= granted.len() as u32;
        let run = |tenancy: Tenancy| (tenancy.task, Run { tenancy, stopping: None });
        self.running.extend(granted.into_iter().map(run));
    }

    pub fn lose(&mut self, lost: &[Tenancy]) -> Effects {
        let mut effects = Effects::default();
        for tenancy in lost {
            self.release(
                tenancy.task,
                Some(tenancy.placement),
                Cause::NodeLost,
                None,
                &mut effects,
            );
        }
        self.end_if_done(&mut effects);
        effects
    }

    pub fn account(&self) -> AppAccount {
        let mut running: Vec<Seq> =
            self.running.values().map(|run| run.tenancy.placement).collect();
        running.sort_unstable();
        AppAccount { app: Arc::clone(&self.app), waiting: self.waiting.into(), running }
    }

    fn cancel(&mut self, managed: ManagedTasks, effects: &mut Effects) {
        self.phase = Phase::Cancelled;
        effects.changes.push(Change::Withdrew(std::mem::take(&mut self.waiting)));
        let mut tasks: Vec<TaskId> = self.running.keys().copied().collect();
        tasks.sort_unstable();
        for task in tasks {
            if managed == ManagedTasks::ReleaseNow && !self.running[&task].tenancy.shape.has_command
            {
                self.release(task, None, Cause::Cancelled, None, effects);
            } else {
                self.stop(task, Cause::Cancelled, effects);
            }
        }
    }

    fn stop(&mut self, task: TaskId, cause: Cause, effects: &mut Effects) {
        if let Some(run) = self.running.get_mut(&task)
            && run.stopping.is_none()
        {
            run.stopping = Some(cause);
            let Tenancy { placement, allocation } = run.tenancy.clone();
            effects.decisions.push(DecisionKind::Stopping { allocation, placement, cause });
        }
    }

    /// Does nothing if the task holds no room, or holds it by another placement than `only`.
    fn release(
        &mut self,
        task: TaskId,
        only: Option<Seq>,
        cause: Cause,
        exit_code: Option<i32>,
        effects: &mut Effects,
    ) {
        use std::collections::hash_map::Entry;
        let Entry::Occupied(entry) = self.running.entry(task) else { return };
        if only.is_some_and(|placement| placement != entry.get().tenancy.placement) {
            return;
        }
        let Run { tenancy, stopping } = entry.remove();
        let cause = stopping.unwrap_or(cause);
        self.any_failed |= cause == Cause::Failed;
        effects.changes.push(Change::Released(Arc::clone(&tenancy.shape)));
        if cause.requeues() && self.phase != Phase::Cancelled {
            self.waiting += 1;
            effects.changes.push(Change::Wants(Arc::clone(&tenancy.shape), task.0..task.0 + 1));
        }
        let Tenancy { placement, allocation } = tenancy.clone();
        effects.decisions.push(DecisionKind::Released { allocation, placement, cause, exit_code });
        effects.released.push(tenancy);
    }

    fn end_if_done(&mut self, effects: &mut Effects) {
        if self.waiting > 0 || !self.running.is_empty() {
            return;
        }
        effects.outcome = Some(match self.phase {
            Phase::Open | Phase::Ended => return,
            Phase::Cancelled => AppOutcome::Cancelled,
            Phase::Closed if self.any_failed => AppOutcome::Failed,
            Phase::Closed => AppOutcome::Finished,
        });
        self.phase = Phase::Ended;
        effects.changes.push(Change::Left);
    }
}
