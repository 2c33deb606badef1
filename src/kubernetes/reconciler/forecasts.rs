//! The expected starts of waiting pods.

use std::time::Duration;

use allotter_actors::model::{TaskId, Time};

use super::Reconciler;
use crate::kubernetes::objects::Name;
use crate::kubernetes::state::Forecasts;

impl Reconciler {
    /// The next pod whose start is to be forecast now, with its app and task.
    pub fn pod_to_forecast(&mut self) -> Option<(Name, Name, TaskId)> {
        loop {
            let uid = self.forecasts.next_due()?;
            if let Some(state) = self.pods.get(&uid).filter(|state| state.assignment.is_none())
                && let Some((app, task)) = state.app.as_ref().zip(state.task.as_ref())
            {
                return Some((uid, app.clone(), task.id));
            }
        }
    }

    pub fn apply_forecast(&mut self, uid: &Name, start: Option<Time>, took: Duration) {
        self.forecasts.note_answered(took);
        let Some(state) = self.pods.get_mut(uid) else { return };
        let start = Forecasts::settle(state.expected_start, start, self.now);
        if std::mem::replace(&mut state.expected_start, start) != start {
            self.reviews.add(uid);
        }
    }
}
