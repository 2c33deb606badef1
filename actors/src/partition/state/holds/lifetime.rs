//! When holds are taken and given up, and what the next round must look at because of that.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{BackfillHold, BackfillHolds, HoldTurn, Taken};
use crate::model::{NodeId, QueueId, Time};
use crate::partition::state::accounting::AccountId;

impl BackfillHolds {
    /// Gives up the holds on nodes. A hold on quota stays only under the maximums where it came first, or
    /// a change of one that many lack would have them all planned again.
    pub fn next_round(&mut self, now: Time) {
        let last_round = std::mem::take(&mut self.of_this_round);
        let accounts = last_round.iter().flat_map(|&number| &self.all[number].spare_quota);
        for account in accounts.map(|&(account, _)| account).collect::<Vec<_>>() {
            for later in self.by_account.get_mut(&account).expect("the hold is listed").drain(1..) {
                self.all[later].spare_quota.retain(|&(held, _)| held != account);
            }
        }
        if std::mem::take(&mut self.has_met_a_miss) {
            self.nodes_to_retry.extend(
                self.on_nodes.iter().flat_map(|&number| self.all[number].spare_by_node.keys()),
            );
        }
        let further = self.anti_affinity.drain(..).map(|further| further.number);
        for number in self.on_nodes.drain(..).chain(further).collect::<Vec<_>>() {
            self.release(number);
        }
        self.debited.clear();
        self.lapsed = false;
        self.round += 1;
        self.round_times = [self.round_times[1], now];
    }

    pub(in crate::partition::state) fn clear(&mut self) {
        let bans = std::mem::take(&mut self.bans);
        *self = Self { bans, round: self.round, round_times: self.round_times, ..Self::default() };
    }

    pub(super) fn push(&mut self, hold: BackfillHold, turn: HoldTurn) -> usize {
        let number = self.taken.insert(Taken {
            turn,
            round: self.round,
            position: self.of_this_round.len(),
        });
        self.of_this_round.push(number);
        self.on_nodes.extend((!hold.assignments.is_empty()).then_some(number));
        for &(account, _) in &hold.spare_quota {
            self.by_account.entry(account).or_default().push(number);
        }
        self.by_class.entry(turn.class).or_default().push(number);
        self.by_time_to_judge.insert((turn.judge_at, number));
        assert_eq!(self.all.insert(hold), number, "both slabs have the same history");
        number
    }

    /// Gives up a hold. Its accounts become due.
    pub(in crate::partition::state) fn release(&mut self, number: usize) {
        let (hold, Taken { turn, round, .. }) =
            (self.all.remove(number), self.taken.remove(number));
        for (account, _) in hold.spare_quota {
            unlist(&mut self.by_account, account, number);
            self.due.insert(account);
        }
        unlist(&mut self.by_class, turn.class, number);
        self.by_time_to_judge.remove(&(turn.judge_at, number));
        self.in_the_way.remove(&number);
        if round == self.round && !self.of_this_round.is_empty() {
            self.nodes_to_retry.extend(hold.spare_by_node.keys());
            self.of_this_round.retain(|&other| other != number);
            self.on_nodes.retain(|&other| other != number);
            self.anti_affinity.retain(|further| further.number != number);
        }
    }

    /// For a queue that has been removed. Returns whether it had any.
    pub fn release_all_in(&mut self, leaf: QueueId) -> bool {
        let own: Vec<_> = self
            .iter()
            .filter(|(_, hold)| hold.terms.leaf == leaf)
            .map(|(number, _)| number)
            .collect();
        own.iter().for_each(|&number| self.release(number));
        !own.is_empty()
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    /// The round before this one, and when it ran.
    pub fn last_round(&self) -> (u64, Time) {
        (self.round - 1, self.round_times[0])
    }

    pub fn this_round(&self) -> (u64, Time) {
        (self.round, self.round_times[1])
    }

    pub fn of_this_round(&self) -> &[usize] {
        &self.of_this_round
    }

    pub fn is_of_this_round(&self, number: usize) -> bool {
        self.taken[number].round == self.round
    }

    pub fn turn_of(&self, number: usize) -> HoldTurn {
        self.taken[number].turn
    }

    /// Whether the hold was taken before a turn, given as its round and the holds that this had taken by then.
    /// `None` if they were in different rounds.
    pub fn was_taken_before(&self, number: usize, (round, holds): (u64, usize)) -> Option<bool> {
        let taken = &self.taken[number];
        (taken.round == round).then_some(taken.position < holds)
    }

    pub fn to_judge(&self, now: Time) -> impl Iterator<Item = usize> {
        self.by_time_to_judge
            .iter()
            .take_while(move |&&(at, _)| at <= now)
            .map(|&(_, number)| number)
    }

    /// When a hold may lapse, or a leaf may hold again.
    pub fn next_timer(&self) -> Time {
        let judge = self.by_time_to_judge.first().map(|&(at, _)| at);
        judge.into_iter().chain(self.bans.first().map(|&(at, _)| at)).min().unwrap_or(Time::NEVER)
    }

    pub fn has_lapsed(&self) -> bool {
        self.lapsed
    }

    /// No request of the leaf holds from `now` until then.
    pub fn note_lapse(&mut self, leaf: QueueId, now: Time, until: Time) {
        self.lapsed = true;
        self.bans.extend([(now, leaf), (until, leaf)]);
    }

    /// Takes out a leaf whose ban has begun or ended.
    pub fn next_changed_ban(&mut self, now: Time) -> Option<QueueId> {
        self.bans.first().filter(|&&(at, _)| at <= now)?;
        self.bans.pop_first().map(|(_, leaf)| leaf)
    }

    pub fn note_in_the_way(&mut self, numbers: impl IntoIterator<Item = usize>) {
        self.in_the_way.extend(numbers);
    }

    pub fn is_in_the_way(&self, number: usize) -> bool {
        self.in_the_way.contains(&number)
    }

    pub fn is_any_in_the_way(&self) -> bool {
        !self.in_the_way.is_empty()
    }

    pub fn note_due(&mut self, accounts: impl IntoIterator<Item = AccountId>) {
        self.due.extend(accounts);
    }

    pub fn note_due_from(&mut self, time: Time, hold: usize) {
        self.due_later
            .extend(self.all[hold].spare_quota.iter().map(|&(account, _)| (time, account)));
    }

    pub fn note_time(&mut self, now: Time) {
        while self.due_later.first().is_some_and(|&(time, _)| time <= now) {
            self.due.extend(self.due_later.pop_first().map(|(_, account)| account));
        }
    }

    pub fn note_due_in_the_way(&mut self) {
        let accounts = self.in_the_way.iter().flat_map(|&number| &self.all[number].spare_quota);
        self.due.extend(accounts.map(|&(account, _)| account));
    }

    pub fn take_due(&mut self) -> FxHashSet<AccountId> {
        std::mem::take(&mut self.due)
    }

    /// A request has found no nodes. Those that are held must count as freed once they no longer are.
    pub fn note_miss(&mut self) {
        self.has_met_a_miss |= !self.on_nodes.is_empty();
    }

    pub fn take_nodes_to_retry(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.nodes_to_retry)
    }
}

fn unlist<K: Eq + Hash>(lists: &mut FxHashMap<K, SmallVec<[usize; 1]>>, key: K, number: usize) {
    let list = lists.get_mut(&key).expect("the hold is listed");
    list.retain(|other| *other != number);
    if list.is_empty() {
        lists.remove(&key);
    }
}
