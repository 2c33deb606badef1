//! What a cluster with a life of its own, such as Kubernetes, tells of single tasks.

use std::sync::Arc;

use super::round::Round;
use super::state::Partition;
use crate::messages::ExternalTask;
use crate::model::{Allocation, App, AppId, Devices, TaskId, Time};

impl Partition {
    /// At the start of a round, when the news of their nodes has come. No quota or rule is checked.
    pub(super) fn adopt_external_tasks(&mut self, round: &mut Round) {
        for (app, predicted, ExternalTask { task, shape, node, since }) in
            std::mem::take(&mut self.external_tasks)
        {
            self.accounting.open(&app, predicted);
            let is_there =
                self.node_cache.node(node.id).is_some_and(|known| Arc::ptr_eq(known, &node));
            let Some(resources) = self.node_cache.resources(node.id).filter(|_| is_there) else {
                self.queue_tasks(&app, (shape, task.0..task.0 + 1), (round.now, None), round.now);
                continue;
            };
            let devices: Devices = resources
                .fit(&shape.demand)
                .unwrap_or_else(|_| resources.nearest_fit(&shape.demand));
            let allocation = Arc::new(Allocation {
                app,
                task,
                node,
                shape,
                devices,
                locality: None,
                loan: None,
            });
            let running_task = self.book_running(&allocation, since);
            self.review(allocation.app.id, round.now);
            round.decided.placed.push((running_task, allocation));
            // It may be in the room of a nomination, or be what a parked class must be near.
            self.news.intruded = true;
            self.preemptions.note_change();
        }
    }

    /// A task that is not a gang's and does not run is gone.
    pub(super) fn drop_waiting(&mut self, app: &App, task: TaskId, now: Time) {
        let external = self
            .external_tasks
            .iter()
            .rposition(|(own, _, external)| (own.id, external.task) == (app.id, task));
        if let Some(position) = external {
            self.external_tasks.remove(position);
        } else if self.drop_nomination_for(app.id, task)
            || self.pending.remove_task(&mut self.accounting.tree, app.id, task)
        {
            self.review(app.id, now);
        }
    }

    pub(super) fn shield(&mut self, task: (AppId, TaskId), shielded: bool) {
        _ = if shielded {
            self.accounting.shielded.insert(task)
        } else {
            self.accounting.shielded.remove(&task)
        };
        // A plan that failed for it may now succeed, and one that counted on it needs another.
        self.preemptions.allow_all_to_evict();
        self.stir();
    }
}
