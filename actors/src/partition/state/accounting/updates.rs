//! Moves what is counted for an app from its old priority and time limit to its new ones.

use std::sync::Arc;
use std::time::Duration;

use super::Accounting;
use crate::model::{App, RunningTaskId, Time};

impl Accounting {
    /// For an app that is open here. Each running task and nomination is counted under the terms that it
    /// carries, so those are moved one by one.
    pub fn update_app(&mut self, app: &Arc<App>, predicted: Duration) {
        let info = self.apps.get_mut(&app.id).expect("the app is open");
        let old = std::mem::replace(&mut info.app, Arc::clone(app));
        info.predicted = predicted;
        if info.charged > 0 {
            self.tree.count_priority(&old, -1);
            self.tree.count_priority(app, 1);
        }
        if info.is_elastic {
            self.tree.count_elastic(&old, -1);
            self.tree.count_elastic(app, 1);
        }
        // What these accounts have denied or held was judged by the old terms.
        self.accounts.update(info.chain, |_| ());
    }

    pub fn update_task(&mut self, id: RunningTaskId, app: &Arc<App>, now: Time) {
        let task = &self.running[id];
        let (allocation, stays) = (task.allocation.with_app(app), !task.stopping);
        let is_timed = !allocation.is_opportunistic() && app.request.time_limit.is_some();
        if stays {
            self.commit_to_limit(id, -1);
        }
        self.running.replace(id, allocation);
        self.running.end_no_earlier_than(id, now);
        if stays {
            self.commit_to_limit(id, 1);
        }
        // An app in one queue never loses its time limit.
        if is_timed {
            self.note_timed(id);
        }
    }
}
