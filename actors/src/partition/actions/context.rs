//! What the actions of one round share, and the steps by which they record their decisions.

use std::sync::Arc;

use crate::messages::Decided;
use crate::model::{Allocation, App, AppOrder, RunningTaskId, Stop, TaskId, Time};
use crate::partition::placement::tiers;
use crate::partition::state::{Assignment, Assignments, ClassId, Partition, Request, Wait};
use crate::policy::app_order::Rank;

#[derive(Debug)]
pub(in crate::partition) struct Round {
    pub now: Time,
    pub decided: Decided,
    /// How many tasks have been placed, promoted or nominated.
    pub picks: usize,
    pub failed_plans: usize,
    /// Whether an open gang has stopped placeholders whose resources its own tasks are to get in the next round.
    pub has_freed_for_a_gang: bool,
}

impl Round {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            decided: Decided::default(),
            picks: 0,
            failed_plans: 0,
            has_freed_for_a_gang: false,
        }
    }

    /// Takes a request out of its class, as [`Partition::pop`] does, and charges for it.
    pub fn take(&mut self, state: &mut Partition, id: ClassId, rank: Option<Rank>) -> Request {
        let terms = state.pending[id].terms;
        state.pending.history_mut(id).turn = (0, 0);
        let request = state.pop(id, rank);
        state.holds.debit_quota(&state.accounting, terms, &request.ask.total, self.now);
        let info = state.accounting.charge(request.app.id, &request.ask.total, request.ask.tasks);
        if terms.adds_an_app || info.order == AppOrder::Fair {
            state.refresh_pending(request.app.id);
        }
        if request.ask.is_opportunistic() {
            state.accounting.drop_floor(request.app.id, request.task);
        }
        self.picks += request.ask.tasks as usize;
        state.preemptions.note_change();
        request
    }

    /// Places a request that has been charged for, on nodes that are booked.
    pub fn start(&mut self, state: &mut Partition, request: Request, assignments: Assignments) {
        let wait = Wait::of(&request);
        let Request { app, ask, task, preference, .. } = request;
        let Some(gang) = &ask.gang else {
            let assignment = assignments.into_iter().next().expect("the task has a node");
            let shape = preference.map_or(assignment.shape, |preference| preference.shape);
            return self.start_task(state, app, task, Assignment { shape, ..assignment }, false);
        };
        let mut members: Vec<_> = ask.core_tasks().zip(assignments).collect();
        members.sort_by_key(|&((task, _), _)| task);
        for ((task, shape), assignment) in members {
            self.start_task(
                state,
                Arc::clone(&app),
                task,
                Assignment { shape: Arc::clone(shape), ..assignment },
                true,
            );
        }
        for tasks in &gang.elastic {
            state.queue_tasks(&app, tasks.clone(), wait);
        }
    }

    /// `is_core` says whether the task is part of a gang's minimum.
    #[inline(always)]
    pub fn start_task(
        &mut self,
        state: &mut Partition,
        app: Arc<App>,
        task: TaskId,
        Assignment { node, shape, devices }: Assignment,
        is_core: bool,
    ) {
        let locality = tiers::locality(&state.node_cache, &shape, &node);
        let attempt = state.accounting.take_attempt(app.id, task);
        let allocation =
            Arc::new(Allocation { app, task, attempt, node, shape, devices, locality, loan: None });
        let id = state.accounting.start_task(Arc::clone(&allocation), self.now, is_core);
        self.decided.place(id, allocation);
    }

    /// Tells a running task to stop, unless it has been told.
    pub fn stop(&mut self, state: &mut Partition, task: RunningTaskId, stop: Stop) {
        if state.accounting.mark_stopping(task) {
            self.decided
                .stops
                .push((Arc::clone(&state.accounting.running()[task].allocation), stop));
            state.preemptions.note_change();
        }
    }
}
