//! Takes on tasks that are running already.

use std::sync::Arc;

use super::nodes::{Assignment, Occupancy};
use super::state::Partition;
use crate::messages::{Adoptee, Adoption};
use crate::model::{Allocation, RunningTaskId, TaskAttempt, Time};

impl Partition {
    /// No quota or rule is checked: what runs is counted, whatever the limits now are.
    pub fn adopt(
        &mut self,
        Adoption { app, predicted, tasks, finished }: Adoption,
    ) -> Vec<TaskAttempt> {
        self.accounting.open(&app, predicted);
        let staying = tasks.iter().filter(|task| !task.stopping).map(|task| task.allocation.task);
        let counted: Vec<_> = staying.chain(finished).filter(|_| app.request.gang).collect();
        let attempts = tasks.into_iter().map(|task| self.adopt_task(task)).collect();
        self.accounting.recount_gang(&app, &counted);
        attempts
    }

    fn adopt_task(
        &mut self,
        Adoptee { allocation, placement, since, stopping }: Adoptee,
    ) -> TaskAttempt {
        let running_task = self.book_running(&allocation, since);
        if stopping {
            self.accounting.mark_stopping(running_task);
        }
        TaskAttempt { placement, running_task, allocation }
    }

    /// Books and charges for a task that has not claimed guaranteed room. Its app has a entry.
    pub(super) fn book_running(
        &mut self,
        allocation: &Arc<Allocation>,
        since: Time,
    ) -> RunningTaskId {
        let Allocation { app, node, shape, devices, .. } = &**allocation;
        shape
            .affinity_terms
            .iter()
            .for_each(|affinity_terms| self.node_cache.affinity_index.register(affinity_terms));
        if allocation.is_opportunistic() {
            self.node_cache.arrive(shape, node.id, Occupancy::Lent);
            // A hold may be all that keeps it from guaranteed room.
            self.lending.promising.insert(node.id);
            return self.accounting.lend(Arc::clone(allocation), since);
        }
        let assignment = Assignment {
            node: Arc::clone(node),
            shape: Arc::clone(shape),
            devices: devices.clone(),
        };
        self.node_cache.book(&assignment, Occupancy::Placed);
        self.node_cache.note_if_overdrawn(node.id);
        self.accounting.charge(app.id, &shape.demand, 1);
        self.accounting.start_task(Arc::clone(allocation), since, false)
    }
}
