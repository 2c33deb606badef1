//! A hold on quota stands from round to round. It is planned again only when its account changes, when a
//! request under that account has a turn, or when it may lapse.

use rustc_hash::FxHashSet;

use crate::model::{QueueId, Scope, Time};
use crate::partition::state::{AccountId, ChainId, Partition, Walk};

/// The accounts whose holds one round plans anew.
#[derive(Default)]
pub(super) struct OpenAccounts {
    open: FxHashSet<AccountId>,
    /// Those of them under which a parked request may now hold.
    pub to_search: Vec<AccountId>,
}

impl OpenAccounts {
    /// Opens the accounts that have changed since the last round began.
    pub fn at_start(state: &mut Partition, now: Time) -> Self {
        let changes = state.pending.take_changes();
        let mut stale: Vec<usize> =
            changes.holders.iter().flat_map(|&id| state.holds.of_class(id)).copied().collect();
        stale.extend(state.holds.to_judge(now));
        stale.sort_unstable();
        stale.dedup();
        for number in stale {
            state.release_hold(number);
        }
        state.holds.note_time(now);
        let mut accounts = Self::default();
        while let Some(leaf) = state.holds.next_changed_ban(now) {
            state.pending.backlog_mut().note_change(leaf);
            for chain in chains_in(state, leaf) {
                accounts.open_chain(state, chain);
            }
        }
        for chain in changes.chains {
            accounts.open_chain(state, chain);
        }
        accounts.open_due(state);
        accounts
    }

    /// Returns whether any was not open yet.
    pub fn open_chain(&mut self, state: &mut Partition, chain: ChainId) -> bool {
        let closed =
            state.accounting.accounts().maximums_of(chain).filter(|id| !self.open.contains(id));
        let closed: Vec<_> = closed.collect();
        if closed.is_empty() {
            return false;
        }
        // What has changed in this round is for the next.
        let for_next_round = state.holds.take_due();
        state.holds.note_due(closed);
        self.open_due(state);
        state.holds.note_due(for_next_round);
        true
    }

    /// A hold that is given up makes its other accounts due too.
    fn open_due(&mut self, state: &mut Partition) {
        let mut due = state.holds.take_due();
        while !due.is_empty() {
            for id in due {
                self.open(state, id);
            }
            due = state.holds.take_due();
        }
    }

    fn open(&mut self, state: &mut Partition, id: AccountId) {
        if !self.open.insert(id) {
            return;
        }
        let earlier = state
            .holds
            .on_account(id)
            .iter()
            .filter(|&&number| !state.holds.is_of_this_round(number));
        for number in earlier.copied().collect::<Vec<_>>() {
            state.release_hold(number);
        }
        let Some(account) = state.accounting.accounts().get(id) else { return };
        if account.name.scope == Scope::Queue {
            state.pending.backlog_mut().admit_in(account.queue);
        } else {
            state.pending.backlog_mut().admit_under(id);
        }
        self.to_search.push(id);
    }

    /// A turn may have used up headroom, or left an account to the next request that lacks it.
    pub fn note_turn(&mut self, state: &Partition, chain: ChainId) {
        self.to_search.extend(state.accounting.accounts().maximums_of(chain));
    }

    /// For a round in which some request that would hold has not had the chance.
    pub fn carry_over(self, state: &mut Partition) {
        let unheld = self.open.into_iter().filter(|&id| state.holds.on_account(id).is_empty());
        state.holds.note_due(unheld.collect::<Vec<_>>());
    }
}

fn chains_in(state: &Partition, leaf: QueueId) -> Vec<ChainId> {
    let mut chains = Vec::new();
    if let Some(queue) = state.pending.backlog().queue(leaf) {
        queue.chains.walk(&|_| true, &mut |&(_, chain), _| {
            chains.push(chain);
            Walk::Continue
        });
    }
    chains
}
