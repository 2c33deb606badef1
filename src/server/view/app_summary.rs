//! An app's counts, and the state that follows from them.

use std::sync::Arc;

use allotter_actors::model::{App, AppOutcome, Resources, Seq, Time};

use super::evictions::Evicted;
use super::peaks::Peaks;
use crate::wire::AppState;

/// Everything about an app but its single tasks.
#[derive(Clone, Debug)]
pub struct AppSummary {
    pub app: Arc<App>,
    pub open: bool,
    pub total: u32,
    pub running: u32,
    /// Of those that run.
    pub opportunistic: u32,
    /// The last decision that started a task opportunistically.
    pub last_lent: Option<Seq>,
    pub last_promoted: Option<Seq>,
    pub finished: u32,
    /// Those that passed their time limit among them.
    pub failed: u32,
    pub timed_out: u32,
    /// Those that the kernel killed a process of, among the failed.
    pub out_of_memory: u32,
    /// Runs that ended through their node's fault.
    pub restarted: u64,
    /// A task counts each time.
    pub evicted: u64,
    /// Of a gang that an eviction broke, that eviction.
    pub last_eviction: Option<Evicted>,
    /// The requests of its tasks of both kinds.
    pub used: Resources,
    pub peaks: Peaks,
    /// Its first placement, or after a restart the first that is still on record.
    pub started_at: Option<Time>,
    pub ended: Option<(Time, AppOutcome)>,
    pub(super) cancelled: bool,
    /// Tasks that went while they waited.
    pub(super) dropped: u32,
}

impl AppSummary {
    pub(super) fn new(app: Arc<App>) -> Self {
        Self {
            open: app.request.open,
            app,
            total: 0,
            running: 0,
            opportunistic: 0,
            last_lent: None,
            last_promoted: None,
            peaks: Peaks::default(),
            finished: 0,
            failed: 0,
            timed_out: 0,
            out_of_memory: 0,
            restarted: 0,
            evicted: 0,
            last_eviction: None,
            used: Resources::ZERO,
            started_at: None,
            ended: None,
            cancelled: false,
            dropped: 0,
        }
    }

    pub fn waiting(&self) -> u32 {
        if self.has_given_up() {
            0
        } else {
            self.total - self.running - self.finished - self.failed - self.dropped
        }
    }

    /// A gang that has failed leaves tasks that never ran, as a cancelled app does.
    pub(super) fn has_given_up(&self) -> bool {
        self.cancelled || self.ended.is_some()
    }

    pub fn state(&self) -> AppState {
        match self.ended {
            Some((_, AppOutcome::Finished)) => AppState::Finished,
            Some((_, AppOutcome::Failed)) => AppState::Failed,
            Some((_, AppOutcome::Cancelled)) => AppState::Cancelled,
            None if self.cancelled => AppState::Stopping,
            None if self.running > 0 => AppState::Running,
            // Its tasks are about to be added, or it is about to end.
            None if self.waiting() == 0 && self.open => AppState::Idle,
            None if self.waiting() == 0 && self.total > 0 => AppState::Running,
            None => AppState::Waiting,
        }
    }
}
