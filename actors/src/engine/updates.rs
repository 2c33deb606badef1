//! Takes an update or a requeue of an app. Whether it is allowed may depend on what runs, which only the actors know.

use std::sync::Arc;

use super::Engine;
use crate::messages::Instruction;
use crate::model::{Fault, Requeue, UpdateRequest};
use crate::partition::Extension;

impl Engine {
    pub(super) fn requeue(&mut self, requeue: &Requeue) -> Result<(), Fault> {
        self.deliver_input();
        let (partition, app, tasks) = self.registry.check_requeue(requeue)?;
        self.actors.check_requeue(partition, app, &tasks)?;
        if requeue.suspend {
            self.registry.suspend(&requeue.app, true, self.now())?;
        }
        self.registry.staged.instruct(partition, app, Instruction::Requeue(tasks));
        // A later report or cancellation must come after it in the log too.
        self.deliver_input();
        Ok(())
    }

    pub(super) fn update(&mut self, request: UpdateRequest) -> Result<(), Fault> {
        let UpdateRequest { app, change, may_delay_holds } = request;
        // A priority depends on nothing that runs, so thousands of them are delivered together.
        if change.queue.is_some() || change.time_limit.is_some() {
            self.deliver_input();
        }
        let Some(update) = self.registry.check_update(&app, &change)? else { return Ok(()) };
        let (partition, app) = (update.partition, Arc::clone(&update.app));
        if update.moves() {
            if self.actors.progress_of(partition, app.id).has_started {
                return Err(Fault::AppHasStarted(Arc::clone(app.name())));
            }
            // The Partition must have let go of the app's requests before its new Queue offers them.
            self.registry.staged.instruct(partition, app.id, Instruction::LeaveQueue);
            self.deliver_input();
        } else if let Some((old, new)) = app.request.time_limit.zip(update.terms.time_limit)
            && old < new
        {
            let running = self.actors.progress_of(partition, app.id).running;
            let extension = Extension { app, running, by: new - old, may_delay_holds };
            self.actors.ask(partition, move |state, now| extension.check(state, now))?;
        }
        self.registry.update(update);
        Ok(())
    }
}
