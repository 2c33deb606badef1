//! Why apps wait whose tasks their queues withhold, and which no Partition therefore knows of.

use std::sync::Arc;

use super::Engine;
use crate::messages::{ToQueue, Withheld};
use crate::model::{App, Blocker, TaskId};
use crate::registry::PartitionNumber;

/// An app, and one of its tasks or else its next.
pub(super) type Subject = (PartitionNumber, Arc<App>, Option<TaskId>);

impl Engine {
    /// False for most apps, which then cost no question to their queue.
    pub(super) fn may_be_withheld(&self, app: &App) -> bool {
        app.request.max_running.is_some()
            || app.request.retry.retries > 0
            || self.until_start_of(app).is_some()
            || !self.registry.ineligibility(app).is_empty()
    }

    fn until_start_of(&self, app: &App) -> Option<Blocker> {
        let start = app.request.start_after.filter(|&start| self.now() < start)?;
        Some(Blocker::StartAfter { left: start.since(self.now()) })
    }

    /// For each subject, every reason why it is withheld. With none, its Partition can tell more.
    pub(super) fn withholding_blockers(&self, subjects: &[Subject]) -> Vec<Vec<Blocker>> {
        let mut blockers = vec![Vec::new(); subjects.len()];
        if subjects.is_empty() {
            return blockers;
        }
        let answers = self.actors.gather(|reply| {
            for (position, (partition, app, task)) in subjects.iter().enumerate() {
                let question =
                    ToQueue::Explain { app: app.id, task: *task, position, reply: reply.clone() };
                self.actors.router(*partition).to_queue(app.queue_id, question);
            }
        });
        for (position, Withheld { delay_end, is_at_max }) in answers {
            let app = &subjects[position].1;
            let own = &mut blockers[position];
            *own = self.registry.ineligibility(app);
            own.extend(self.until_start_of(app));
            own.extend(app.request.max_running.filter(|_| is_at_max).map(Blocker::MaxRunning));
            own.extend(delay_end.map(|end| Blocker::RetryDelay { left: end.since(self.now()) }));
        }
        blockers
    }
}
