//! The meters of a partition. They go by name, so they outlast accounts, queues and reloads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::AccountId;
use crate::model::{Calendar, FairShare, LimitName, Period, Reading, ResourceId, Resources, Time};
use crate::policy::meter::{Decayed, Meter, MeterClock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) struct MeterId(usize);

const CAPACITY: MeterId = MeterId(0);

#[derive(Clone, Debug)]
struct NamedMeter {
    name: Option<Arc<LimitName>>,
    meter: Meter,
    /// The accounts of that name. It counts what the first of them has.
    accounts: SmallVec<[AccountId; 2]>,
    /// An adopted task has not been counted since this time. That ends with the first release, after
    /// which the task may be one that has been counted and has come back.
    uncounted_since: Option<Time>,
    /// The time of its last reading, unless its totals as of then have changed.
    read_at: Option<Time>,
}

#[derive(Clone, Debug)]
pub(in crate::partition) struct Meters {
    all: Slab<NamedMeter>,
    by_name: HashMap<Arc<LimitName>, MeterId>,
    clock: MeterClock,
    rules: (FairShare, Calendar),
    /// Those whose accounts may have changed. One may come twice.
    stale: Vec<MeterId>,
    unread: Vec<MeterId>,
    dropped: Vec<Reading>,
}

impl Default for Meters {
    fn default() -> Self {
        let mut all = Slab::new();
        all.insert(NamedMeter::new(None));
        let (by_name, clock, rules, stale, unread, dropped) = Default::default();
        Self { all, by_name, clock, rules, stale, unread, dropped }
    }
}

impl NamedMeter {
    fn new(name: Option<Arc<LimitName>>) -> Self {
        let (meter, accounts, read_at) = Default::default();
        Self { name, meter, accounts, uncounted_since: Some(Time::ZERO), read_at }
    }

    fn reading(&self, clock: &MeterClock) -> Reading {
        let totals = self.meter.totals(clock).collect();
        Reading { name: self.name.clone(), at: clock.now(), totals }
    }
}

impl Meters {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn history(&self) -> f64 {
        self.rules.0.history
    }

    pub fn renewal(&self, period: Period) -> Time {
        self.clock.renewal(period)
    }

    pub fn spent(&self, id: MeterId, resource: ResourceId, period: Period) -> f64 {
        self.all[id.0].meter.spent(resource, period, &self.clock)
    }

    /// What past shares are measured against.
    pub fn capacity(&self) -> Decayed {
        self.all[CAPACITY.0].meter.decayed(&self.clock)
    }

    pub fn past_share(&self, id: MeterId, capacity: &Decayed) -> f32 {
        self.all[id.0].meter.past_share(capacity, &self.clock)
    }

    /// Above every position.
    pub fn bound(&self) -> usize {
        self.all.capacity()
    }

    /// Those at these positions, but that of the capacity, with their names and accounts.
    pub fn named_at(
        &self,
        positions: Range<usize>,
    ) -> impl Iterator<Item = (MeterId, &Arc<LimitName>, &[AccountId])> {
        let all = positions.filter_map(|id| Some((id, self.all.get(id)?)));
        all.filter_map(|(id, one)| Some((MeterId(id), one.name.as_ref()?, &one.accounts[..])))
    }

    pub fn readings(&self, positions: Range<usize>) -> Vec<Reading> {
        let readings = positions.filter_map(|id| Some(self.all.get(id)?.reading(&self.clock)));
        readings.filter(|reading| !reading.totals.is_empty()).collect()
    }

    /// For meters that have caught up with their accounts.
    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        if self.clock.advance(now) {
            self.drop_faded();
        }
    }

    fn drop_faded(&mut self) {
        self.all.retain(|_, one| {
            let has_faded = one.accounts.is_empty() && one.meter.has_faded(&self.clock);
            let Some(name) = one.name.clone().filter(|_| has_faded) else { return true };
            self.by_name.remove(&name);
            self.dropped.push(Reading {
                name: Some(name),
                at: self.clock.now(),
                totals: Vec::new(),
            });
            false
        });
    }

    /// The past keeps the decay that it has had.
    pub(super) fn set_rules(&mut self, fair_share: FairShare, calendar: Calendar) {
        if std::mem::replace(&mut self.rules, (fair_share, calendar)) == self.rules {
            return;
        }
        for id in self.all.iter().map(|(id, _)| MeterId(id)).collect::<Vec<_>>() {
            self.all[id.0].meter.advance(&self.clock);
            self.note_unread(id);
        }
        self.clock = MeterClock::new(fair_share.half_life, calendar, self.now());
    }

    pub(super) fn attach(&mut self, name: &LimitName, account: AccountId) -> MeterId {
        let id = self.named(name);
        self.all[id.0].accounts.push(account);
        id
    }

    pub(super) fn detach(&mut self, id: MeterId, account: AccountId) {
        self.all[id.0].accounts.retain(|other| *other != account);
        self.note_change(id);
    }

    fn named(&mut self, name: &LimitName) -> MeterId {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let name = Arc::new(name.clone());
            let id = MeterId(self.all.insert(NamedMeter::new(Some(Arc::clone(&name)))));
            self.by_name.insert(name, id);
            id
        })
    }

    pub(super) fn note_change(&mut self, id: MeterId) {
        self.stale.push(id);
    }

    /// `held` gives what an account's guaranteed and opportunistic tasks hold.
    pub(super) fn catch_up(&mut self, held: impl Fn(AccountId) -> (Resources, Resources)) {
        self.stale.sort_unstable_by_key(|id| id.0);
        self.stale.dedup();
        while let Some(id) = self.stale.pop() {
            let one = &mut self.all[id.0];
            let (guaranteed, lent) = one.accounts.first().map(|&id| held(id)).unwrap_or_default();
            let tasks = guaranteed[ResourceId::SLOTS] + lent[ResourceId::SLOTS];
            one.uncounted_since.take_if(|_| tasks < one.meter.held(ResourceId::SLOTS));
            if one.meter.hold(&guaranteed, &lent, &self.clock) {
                self.note_unread(id);
            }
        }
    }

    /// The first capacity after a restart counts from the last reading.
    pub(super) fn set_capacity(&mut self, shared: &Resources) {
        let one = &mut self.all[CAPACITY.0];
        if let Some(since) = one.uncounted_since.take().filter(|_| one.meter.has_totals()) {
            one.meter.backdate(shared, false, since, &self.clock);
            one.read_at = None;
        }
        if one.meter.hold(shared, &Resources::ZERO, &self.clock) {
            self.note_unread(CAPACITY);
        }
    }

    /// For a task that has run since before the Partition heard of it.
    pub(super) fn backdate(
        &mut self,
        id: MeterId,
        amounts: &Resources,
        is_lent: bool,
        since: Time,
    ) {
        let one = &mut self.all[id.0];
        let Some(from) = one.uncounted_since.map(|from| from.max(since)) else { return };
        one.meter.backdate(amounts, is_lent, from, &self.clock);
        one.read_at = None;
        self.note_change(id);
    }

    pub(super) fn restore(&mut self, readings: Vec<Reading>) {
        for Reading { name, at, totals } in readings {
            if totals.is_empty() {
                continue;
            }
            let id = name.map_or(CAPACITY, |name| self.named(&name));
            self.all[id.0].meter.restore(at, &totals, &self.clock);
            self.all[id.0].uncounted_since = Some(at);
            self.stale.extend((id != CAPACITY).then_some(id));
        }
    }

    /// What is held now does not alter the totals as of now, so one reading does for an instant.
    fn note_unread(&mut self, id: MeterId) {
        let now = Some(self.now());
        let one = &mut self.all[id.0];
        if one.meter.has_totals() && std::mem::replace(&mut one.read_at, now) != now {
            self.unread.push(id);
        }
    }

    /// Those that a restart needs, since this was last called.
    pub(super) fn take_readings(&mut self) -> Vec<Reading> {
        let mut readings = std::mem::take(&mut self.dropped);
        readings.extend(self.unread.drain(..).map(|id| self.all[id.0].reading(&self.clock)));
        readings
    }
}
