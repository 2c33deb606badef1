//! The most that an app's ended tasks used, for each request that it made.

use std::time::Duration;

use allotter_actors::model::{Cause, Usage};

use crate::spec::Peak;

/// The distinct requests whose peaks are kept for each app. Tasks with yet another are left out.
const REQUESTS_KEPT: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Peaks(Vec<Peak>);

impl Peaks {
    pub fn iter(&self) -> impl Iterator<Item = &Peak> {
        self.0.iter()
    }

    pub(super) fn count(&mut self, requested: Usage, peak: Usage, ran: Duration, cause: Cause) {
        let all_finished = cause == Cause::Finished;
        if let Some(known) = self.0.iter_mut().find(|known| known.requested == requested) {
            known.peak = known.peak.max_each(peak);
            known.tasks += 1;
            known.longest_run = known.longest_run.max(ran);
            known.all_finished &= all_finished;
        } else if self.0.len() < REQUESTS_KEPT {
            self.0.push(Peak { requested, peak, tasks: 1, longest_run: ran, all_finished });
        }
    }
}
