//! The shares by which queues, and the users of a `fair` leaf, are ordered.
//!
//! Past shares drift with time, and ranks must not. So they are all worked out at once, at intervals.

use std::time::Duration;

use super::{AccountId, Accounting, QuotaAccount};
use crate::model::{Calendar, FairShare, Reading, Resources, RunningTaskId, Time};
use crate::policy::app_order::UserShare;
use crate::policy::queue_order::PastShare;

/// The interval has a second for each so many waiting queues and users, which bounds the work in a second.
const SHARES_PER_SECOND: usize = 32;

/// Passing over so many queues costs about as much as one share.
const IDLE_QUEUES_PER_SHARE: usize = 64;

impl Accounting {
    /// Comes before anything else that happens at this time.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.accounts.meters_mut().advance(now);
    }

    pub fn set_fair_share(&mut self, fair_share: FairShare, calendar: Calendar) {
        self.accounts.meters_mut().set_rules(fair_share, calendar);
    }

    pub fn restore_meters(&mut self, readings: Vec<Reading>) {
        self.accounts.meters_mut().restore(readings);
        self.shares_due = Time::ZERO;
    }

    /// For a task that ran before the Partition heard of it.
    pub fn backdate(&mut self, id: RunningTaskId) {
        let task = &self.running[id];
        if task.since < self.accounts.meters().now() {
            let chain = self.apps[&task.allocation.app.id].chain;
            self.accounts.backdate(chain, &task.allocation, task.since);
        }
    }

    /// Brings the meters up to date with what has started and ended, and returns those that a restart needs.
    pub fn take_readings(&mut self) -> Vec<Reading> {
        self.accounts.catch_up_meters();
        self.accounts.meters_mut().take_readings()
    }

    /// Works out anew the past shares of these users and of the queues with waiting work, if that is due, and
    /// returns whether it was. Otherwise it does so only for the queues in which work has begun to wait since.
    pub fn refresh_past_shares(&mut self, users: impl Iterator<Item = AccountId>) -> bool {
        let (now, tree) = (self.accounts.meters().now(), &self.tree);
        let is_due = self.shares_due <= now;
        let mut queues: Vec<_> = if is_due {
            tree.queues().map(|(id, _)| id).filter(|&id| !tree[id].waiting.is_empty()).collect()
        } else {
            let changed =
                tree.changed.iter().filter(|&&id| tree.contains(id)).flat_map(|&id| tree.path(id));
            changed
                .filter(|&id| tree[id].share_due <= now && !tree[id].waiting.is_empty())
                .collect()
        };
        if !is_due && queues.is_empty() {
            return false;
        }
        let (capacity, mut count) = (self.accounts.meters().capacity(), queues.len());
        if is_due {
            for user in users {
                self.accounts.refresh_past_share(user, &capacity);
                count += 1;
            }
            let interval =
                1 + ((count + tree.id_bound() / IDLE_QUEUES_PER_SHARE) / SHARES_PER_SECOND) as u64;
            let intervals = now.since(Time::ZERO).as_secs() / interval + 1;
            self.shares_due = Time::ZERO + Duration::from_secs(intervals * interval);
        }
        queues.dedup();
        for queue in queues {
            self.tree[queue].share_due = self.shares_due;
            self.accounts.refresh_past_share(self.tree[queue].account, &capacity);
        }
        is_due
    }

    /// For a user of a `fair` leaf who begins to wait.
    pub fn refresh_users_past_share(&mut self, user: AccountId) {
        self.accounts.refresh_past_share(user, &self.accounts.meters().capacity());
    }

    /// As of the last [`Accounting::refresh_past_shares`], or of when the account was opened.
    pub fn past_share(&self, account: AccountId) -> PastShare {
        PastShare {
            share: self.accounts[account].past_share,
            history: self.accounts.meters().history(),
        }
    }

    pub fn past_share_now(&self, account: &QuotaAccount) -> f64 {
        let meters = self.accounts.meters();
        account.meter.map_or(0.0, |id| meters.past_share(id, &meters.capacity()).into())
    }

    /// For a user's account in a `fair` leaf, with `more` beside what it is charged.
    pub fn user_share(&self, user: AccountId, more: &Resources) -> UserShare {
        let used = self.accounts[user].used.saturating_add(more);
        UserShare::new(
            self.capacity.dominant_share(&used, &Resources::ZERO, 1.0),
            self.past_share(user),
        )
    }
}
