//! The opportunistic tasks whose nodes have guaranteed resources for them, by queue and app.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::accounting::Accounting;
use crate::model::{AppId, QueueId, RunningTaskId};

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Promotions {
    /// The oldest task of an app is last. No leaf or app is empty.
    by_leaf: FxHashMap<QueueId, BTreeMap<AppId, Vec<RunningTaskId>>>,
    /// Each queue's oldest app with such a task, here or below, as the round began.
    oldest: FxHashMap<QueueId, AppId>,
}

impl Promotions {
    pub fn new(mut tasks: Vec<RunningTaskId>, accounting: &Accounting) -> Self {
        let running = accounting.running();
        tasks.sort_unstable_by_key(|&id| Reverse((running[id].since, running[id].allocation.task)));
        let mut listed = Self::default();
        for id in tasks {
            let app = &running[id].allocation.app;
            listed.by_leaf.entry(app.queue_id).or_default().entry(app.id).or_default().push(id);
            for queue in accounting.tree().path(app.queue_id) {
                let oldest = listed.oldest.entry(queue).or_insert(app.id);
                *oldest = app.id.min(*oldest);
            }
        }
        listed
    }

    pub fn is_empty(&self) -> bool {
        self.by_leaf.is_empty()
    }

    pub fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.by_leaf.keys().copied()
    }

    pub fn any_in(&self, leaf: QueueId) -> bool {
        self.by_leaf.contains_key(&leaf)
    }

    pub fn apps(&self) -> impl Iterator<Item = AppId> {
        self.by_leaf.values().flat_map(BTreeMap::keys).copied()
    }

    pub fn apps_in(&self, leaf: QueueId) -> impl Iterator<Item = AppId> {
        self.by_leaf.get(&leaf).into_iter().flat_map(BTreeMap::keys).copied()
    }

    pub fn oldest(&self, queue: QueueId) -> Option<AppId> {
        self.oldest.get(&queue).copied()
    }

    /// Takes out the app's oldest task.
    pub fn pop(&mut self, leaf: QueueId, app: AppId) -> Option<RunningTaskId> {
        let apps = self.by_leaf.get_mut(&leaf)?;
        let task = apps.get_mut(&app)?.pop();
        if apps[&app].is_empty() {
            apps.remove(&app);
        }
        if apps.is_empty() {
            self.by_leaf.remove(&leaf);
        }
        task
    }
}
