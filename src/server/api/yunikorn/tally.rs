//! Apps in YuniKorn's states, and their totals by queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{QueuePath, Resources};

use crate::server::view::{AppSummary, QueueSummary, View};
use crate::wire::AppState;

pub const STATES: [&str; 6] = ["New", "Accepted", "Running", "Completing", "Completed", "Failed"];

pub fn state(app: &AppSummary) -> &'static str {
    match app.state() {
        AppState::Idle if app.status.total() == 0 => "New",
        AppState::Waiting => "Accepted",
        AppState::Running => "Running",
        AppState::Idle | AppState::Stopping => "Completing",
        AppState::Finished | AppState::Cancelled => "Completed",
        AppState::Failed => "Failed",
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The number of apps in each state.
    pub apps: BTreeMap<&'static str, u64>,
    pub pending: Resources,
}

impl Tally {
    pub fn count(&self, state: &str) -> u64 {
        self.apps.get(state).copied().unwrap_or(0)
    }
}

/// Each queue's tally, which includes the queues below it.
pub struct Tallies(HashMap<(Arc<str>, QueuePath), Tally>);

impl Tallies {
    pub fn new(view: &View) -> Self {
        let mut own = HashMap::<_, Tally>::new();
        view.each_app(|entry| {
            let app = &entry.summary().app;
            let tally = own.entry((app.request.partition.clone(), app.queue.clone())).or_default();
            *tally.apps.entry(state(entry.summary())).or_default() += 1;
            tally.pending = tally.pending.saturating_add(&entry.pending());
        });
        let mut all = own.clone();
        for ((partition, queue), tally) in own {
            for ancestor in queue.ancestors() {
                let sum = all.entry((partition.clone(), ancestor)).or_default();
                sum.pending = sum.pending.saturating_add(&tally.pending);
                for (state, apps) in &tally.apps {
                    *sum.apps.entry(state).or_default() += apps;
                }
            }
        }
        Self(all)
    }

    pub fn of(&self, queue: &QueueSummary) -> Tally {
        let key = (queue.partition.clone(), queue.config.path.clone());
        self.0.get(&key).cloned().unwrap_or_default()
    }
}
