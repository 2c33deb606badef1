//! An app's status, and the counts that only users need.

use std::sync::Arc;

use allotter_actors::model::{App, AppOutcome, AppStatus, Resources, Seq, Time};

use super::evictions::Evicted;
use super::peaks::Peaks;
use crate::wire::AppState;

/// Everything about an app but its single tasks.
#[derive(Clone, Debug)]
pub struct AppSummary {
    pub app: Arc<App>,
    pub status: AppStatus,
    /// Running tasks that are opportunistic.
    pub opportunistic: u32,
    /// The last decision that started a task opportunistically.
    pub last_lent: Option<Seq>,
    pub last_promoted: Option<Seq>,
    /// Failed tasks that passed their time limit.
    pub timed_out: u32,
    /// Failed tasks in which the kernel killed a process.
    pub out_of_memory: u32,
    /// Attempts that ended through their node's fault.
    pub restarted: u64,
    /// Attempts that failed, and after which the task waited again.
    pub retried: u64,
    /// Attempts that a requeue ended, or whose end it undid.
    pub requeued: u64,
    pub last_placed: Option<Seq>,
    pub is_suspended: bool,
    /// The position in `after` of the dependency that cancelled the app, and how its app ended.
    pub broken_dependency: Option<(u32, AppOutcome)>,
    /// Attempts that were evicted.
    pub evicted: u64,
    /// The app's latest eviction. For a gang that an eviction broke, it is that one and not those
    /// that followed from it.
    pub last_eviction: Option<Evicted>,
    /// The requests of its running tasks, guaranteed and opportunistic.
    pub used: Resources,
    pub peaks: Peaks,
    pub ended_at: Option<Time>,
}

impl AppSummary {
    pub(super) fn new(app: Arc<App>) -> Self {
        Self {
            status: AppStatus::new(app.request.open),
            app,
            opportunistic: 0,
            last_lent: None,
            last_promoted: None,
            peaks: Peaks::default(),

            timed_out: 0,
            out_of_memory: 0,
            restarted: 0,
            retried: 0,
            requeued: 0,
            last_placed: None,
            is_suspended: false,
            broken_dependency: None,
            evicted: 0,
            last_eviction: None,
            used: Resources::ZERO,
            ended_at: None,
        }
    }

    pub fn waiting(&self) -> u32 {
        self.status.waiting()
    }

    pub fn state(&self) -> AppState {
        self.status.state().into()
    }
}
