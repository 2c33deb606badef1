//! What runs are measured to use, and what becomes of the opportunistic ones.

use allotter_actors::model::Usage;

use super::{Run, Runs};
use crate::agent::final_usage::FinalUsage;
use crate::agent::folder::{RunSpec, SupervisorCommand};

impl Run {
    pub fn is_on_loan(&self) -> bool {
        self.is_opportunistic && self.ending.is_none()
    }

    /// Returns the peak if it is a new one.
    fn raise_peak(&mut self, used: Usage) -> Option<Usage> {
        let peak = self.peak.unwrap_or_default().max_each(used);
        (self.peak.replace(peak) != Some(peak)).then_some(peak)
    }
}

impl Runs {
    /// Takes up what an earlier agent knew of a run.
    pub(super) fn resume(&self, placement: u64, job: &RunSpec) {
        let folder = self.home.run(placement);
        self.table.lock().runs.entry(placement).and_modify(|run| run.peak = folder.peak());
        if job.task.loan_bytes.is_some() && !folder.is_on_loan(job) {
            // That agent may have died before it told the supervisor, or the run may have ended.
            let _ = folder.send_command(SupervisorCommand::Promote);
        }
    }

    pub fn note_use(&self, placement: u64, used: Usage) {
        // Under the lock, so that the folder is not being removed.
        let mut table = self.table.lock();
        let live = table.runs.get_mut(&placement).filter(|run| run.ending.is_none());
        if let Some(peak) = live.and_then(|run| run.raise_peak(used)) {
            // It is needed only after a restart.
            let _ = self.home.run(placement).note_peak(peak);
        }
    }

    pub(super) fn settle(&self, placement: u64, final_usage: FinalUsage) {
        let mut table = self.table.lock();
        table.departed.insert(placement, final_usage.cpu_time);
        if let Some(run) = table.runs.get_mut(&placement) {
            run.raise_peak(final_usage.peak);
            run.final_usage = Some(final_usage);
        }
    }

    /// Says whether this is news to its supervisor.
    pub fn evict(&self, placement: u64) -> bool {
        let mut table = self.table.lock();
        let run = table.runs.get_mut(&placement).filter(|run| run.is_on_loan() && !run.is_evicted);
        let told =
            run.filter(|_| self.home.run(placement).send_command(SupervisorCommand::Evict).is_ok());
        told.map(|run| (run.is_stopping, run.is_evicted) = (true, true)).is_some()
    }

    pub fn promote(&self, placement: u64) {
        let mut table = self.table.lock();
        let Some(run) = table.runs.get_mut(&placement).filter(|run| run.is_on_loan()) else {
            return;
        };
        let folder = self.home.run(placement);
        run.is_opportunistic = false;
        if let Err(error) = folder.note_promotion() {
            tracing::error!("cannot write in {}: {error}", folder.0.display());
        }
        // It may have ended since.
        let _ = folder.send_command(SupervisorCommand::Promote);
    }
}
