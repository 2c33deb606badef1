//! The size of each app's logs, and whose are cut when all of them together are too large.

use std::collections::{BTreeMap, VecDeque};

use allotter_actors::model::AppId;

#[derive(Debug, Default)]
pub(super) struct LogUsage {
    /// The owner and the size of each app that has log files.
    apps: BTreeMap<AppId, (String, u64)>,
    total: u64,
}

impl LogUsage {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn enter(&mut self, app: AppId, owner: &str) {
        self.apps.entry(app).or_insert_with(|| (owner.into(), 0));
    }

    /// Does nothing for an app that has been removed.
    pub fn change(&mut self, app: AppId, change: impl FnOnce(u64) -> u64) {
        if let Some((_, bytes)) = self.apps.get_mut(&app) {
            self.total -= *bytes;
            *bytes = change(*bytes);
            self.total += *bytes;
        }
    }

    pub fn pass_on(&mut self, earlier: AppId, rerun: AppId) {
        if let Some(entry) = self.apps.remove(&earlier) {
            self.apps.insert(rerun, entry);
        }
    }

    /// Says whether it was there.
    pub fn remove(&mut self, app: AppId) -> bool {
        self.change(app, |_| 0);
        self.apps.remove(&app).is_some()
    }

    /// What each app must give for the total to be `target`. The oldest app of whoever has most
    /// goes first, so that one user's flood does not wash away what the others have.
    pub fn cuts(&self, target: u64, is_spared: impl Fn(AppId) -> bool) -> Vec<(AppId, u64)> {
        let mut users = BTreeMap::<&str, (u64, VecDeque<_>)>::new();
        for (&app, (owner, bytes)) in
            self.apps.iter().filter(|&(&app, (_, bytes))| *bytes > 0 && !is_spared(app))
        {
            let (sum, apps) = users.entry(owner).or_default();
            *sum += bytes;
            apps.push_back((app, *bytes));
        }
        let mut excess = self.total.saturating_sub(target);
        let next = || {
            let (sum, apps) = users.values_mut().max_by_key(|(sum, _)| *sum)?;
            let (app, bytes) = apps.pop_front().filter(|_| excess > 0)?;
            let cut = bytes.min(excess);
            (*sum, excess) = (*sum - cut, excess - cut);
            Some((app, cut))
        };
        std::iter::from_fn(next).collect()
    }
}
