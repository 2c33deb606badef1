//! The users who wait in `fair` leaves.
//!
//! Classes are filed without their user's rank, and only a user's first class is in its leaf's order.
//! So a change of a user's share moves one entry, however much that user has waiting.

use std::collections::BTreeSet;

use super::{AdmissionTerms, ClassId, Pending, Place};
use crate::model::{AppId, QueueId};
use crate::partition::state::accounting::AccountId;
use crate::policy::app_order::{Rank, UserRank, UserShare};

/// An account's id may stand for another leaf's user while a reload is taken up.
pub(super) type UserKey = (QueueId, AccountId);

#[derive(Clone, Debug, Default)]
pub(super) struct WaitingUser {
    rank: UserRank,
    apps: BTreeSet<AppId>,
    /// The classes that are not parked.
    ready: BTreeSet<(Place, ClassId)>,
    /// The first of them, as it is filed in the leaf.
    filed: Option<(Place, ClassId)>,
}

impl AdmissionTerms {
    pub(super) fn user_key(self) -> Option<UserKey> {
        Some((self.leaf, self.user?))
    }
}

impl Pending {
    /// `None` unless that user waits in a `fair` leaf.
    pub fn user_rank(&self, terms: AdmissionTerms) -> Option<UserRank> {
        Some(self.users.get(&terms.user_key()?)?.rank)
    }

    #[inline]
    pub(super) fn with_user(&self, terms: AdmissionTerms, rank: Rank) -> Rank {
        self.user_rank(terms).map_or(rank, |user| rank.with_user(user))
    }

    pub(in crate::partition::state) fn has_user(&self, key: UserKey) -> bool {
        self.users.contains_key(&key)
    }

    pub fn user_shares(&self) -> impl Iterator<Item = (QueueId, AccountId, UserShare)> {
        self.users.iter().map(|(&(leaf, account), user)| (leaf, account, user.rank.share))
    }

    pub(in crate::partition::state) fn set_user_share(&mut self, key: UserKey, share: UserShare) {
        if self.users.get(&key).is_some_and(|user| user.rank.share != share) {
            self.change_user(key, |user| user.rank.share = share);
        }
    }

    pub(super) fn add_users_app(&mut self, key: UserKey, app: AppId, share: UserShare) {
        self.change_user(key, |user| {
            user.apps.insert(app);
            user.rank.share = share;
        });
    }

    pub(super) fn remove_users_app(&mut self, key: UserKey, app: AppId) {
        self.change_user(key, |user| _ = user.apps.remove(&app));
    }

    pub(super) fn refile_users_class(
        &mut self,
        key: UserKey,
        id: ClassId,
        [old, new]: [Option<Place>; 2],
    ) {
        self.change_user(key, |user| {
            old.inspect(|&old| _ = user.ready.remove(&(old, id)));
            user.ready.extend(new.map(|new| (new, id)));
        });
    }

    /// The place of the second class that is not parked, in the leaf of the first.
    pub fn rival_of(&self, first: ClassId) -> Option<Place> {
        let terms = self[first].terms;
        let user = terms.user_key().and_then(|key| self.users.get(&key));
        let own = user.and_then(|user| user.ready.iter().nth(1));
        let own = own.map(|&((rank, task), _)| (self.with_user(terms, rank), task));
        self.ready_in(terms.leaf).nth(1).map(|(place, _)| place).into_iter().chain(own).min()
    }

    fn change_user(&mut self, key: UserKey, change: impl FnOnce(&mut WaitingUser)) {
        let (user, (leaf, account)) = (self.users.entry(key).or_default(), key);
        let before = user.rank;
        change(user);
        user.rank.oldest = user.apps.first().map_or(user.rank.oldest, |app| app.0);
        let rank = user.rank;
        let first = user.ready.first().map(|&((own, task), id)| ((own.with_user(rank), task), id));
        let filed = std::mem::replace(&mut user.filed, first);
        if user.apps.is_empty() && user.ready.is_empty() {
            self.users.remove(&key);
        }
        self.replace_ready(leaf, filed, first);
        if rank != before {
            // The user's requests may have passed a holder of quota, or fallen behind one.
            self.parked.changes.chains.extend(self.parked.backlog.set_user_rank(account, rank));
        }
    }
}
