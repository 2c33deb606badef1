//! What a cluster with a life of its own, such as Kubernetes, tells of single tasks.

use std::sync::Arc;

use super::round::Pass;
use super::state::Partition;
use crate::model::{Allocation, App, AppId, Devices, Node, Shape, TaskId, Time};

/// A task that runs already, although no round placed it.
#[derive(Clone, Debug)]
pub(crate) struct Stray {
    pub task: TaskId,
    pub shape: Arc<Shape>,
    pub node: Arc<Node>,
    pub since: Time,
}

impl Partition {
    /// At the start of a round, when the news of their nodes has come. No quota or rule is checked.
    pub(super) fn take_in_strays(&mut self, pass: &mut Pass) {
        for (app, predicted, Stray { task, shape, node, since }) in std::mem::take(&mut self.strays)
        {
            self.books.open(&app, predicted);
            let is_there = self.fleet.node(node.id).is_some_and(|known| Arc::ptr_eq(known, &node));
            let Some(room) = self.fleet.room(node.id).filter(|_| is_there) else {
                self.queue_tasks(&app, (shape, task.0..task.0 + 1), (pass.now, None), pass.now);
                continue;
            };
            let devices: Devices =
                room.fit(&shape.demand).unwrap_or_else(|_| room.nearest_fit(&shape.demand));
            let allocation = Arc::new(Allocation {
                app,
                task,
                node,
                shape,
                devices,
                locality: None,
                loan: None,
            });
            let tenant = self.house(&allocation, since);
            self.review(allocation.app.id, pass.now);
            pass.decided.placed.push((tenant, allocation));
            // It may be in the room of a reservation, or be what a parked lane must be near.
            self.news.intruded = true;
            self.preemptions.note_change();
        }
    }

    /// A task that is not a gang's and does not run is gone.
    pub(super) fn drop_waiting(&mut self, app: &App, task: TaskId, now: Time) {
        let stray =
            self.strays.iter().rposition(|(own, _, stray)| (own.id, stray.task) == (app.id, task));
        if let Some(position) = stray {
            self.strays.remove(position);
        } else if self.drop_reservation_for(app.id, task)
            || self.line.remove_task(&mut self.books.tree, app.id, task)
        {
            self.review(app.id, now);
        }
    }

    pub(super) fn shield(&mut self, task: (AppId, TaskId), shielded: bool) {
        _ = if shielded {
            self.books.shielded.insert(task)
        } else {
            self.books.shielded.remove(&task)
        };
        // A plan that failed for it may now succeed, and one that counted on it needs another.
        self.preemptions.forgive();
        self.stir();
    }
}
