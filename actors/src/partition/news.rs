//! What has happened since the last round, and which parked classes it can help.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nodes::Domain;
use super::pending::{BlockedOn, ClassId, RequestClass, WakeEvent};
use super::state::Partition;
use crate::model::{AppOrder, NodeId, NodeResources, ShapeId, Time};

/// `responsive` ranks drift with time. They are worked out again no more often than this.
const RERANK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(super) struct News {
    pub freed: FxHashSet<NodeId>,
    /// The nodes or the rules have changed.
    pub upheaval: bool,
    /// A task that no round placed has been taken in.
    pub intruded: bool,
    /// Something else that a parked class or a nomination may care about.
    pub stirred: bool,
}

impl Partition {
    pub fn wants_round(&self) -> bool {
        self.wants_first_pass() || self.lending.stirred && self.pending.has_parked()
    }

    pub(super) fn wants_first_pass(&self) -> bool {
        self.pending.has_ready()
            || self.news.upheaval
            || self.news.stirred
            || !self.external_tasks.is_empty()
    }

    /// Whether a round may have to plan, which needs the index and the books to agree.
    pub fn is_contended(&self) -> bool {
        self.pending.has_parked()
            || self.preemptions.any_nominated()
            || !self.lending.promising.is_empty()
    }

    pub(super) fn stir(&mut self) {
        self.preemptions.note_change();
        self.news.stirred |= self.is_contended();
    }

    pub(super) fn note_node_freed(&mut self, node: NodeId) {
        self.node_cache.freed(node);
        self.note_lendable(node);
        self.stir();
        if self.is_contended() {
            self.news.freed.insert(node);
        }
    }

    /// Brings quotas and ranks up to date.
    pub(super) fn catch_up(&mut self, now: Time) {
        let upheaval = self.news.upheaval;
        if upheaval {
            self.accounting.set_capacity(self.node_cache.capacity());
            self.pending.wake_all();
            self.preemptions.allow_all_to_evict();
            // A plan that failed under the old rules may succeed under the new.
            self.preemptions.note_change();
        }
        if upheaval || now.since(self.ranked_at) >= RERANK_INTERVAL {
            self.ranked_at = now;
            self.review_all(now, |info| match info.order {
                AppOrder::Fifo => false,
                AppOrder::Fair => upheaval,
                AppOrder::Responsive => true,
            });
        }
    }

    /// Wakes the classes that the news can help, and those that have waited long enough to hold or
    /// to evict, since each round weighs that anew in its turn.
    pub(super) fn wake(&mut self, now: Time) {
        let news = std::mem::take(&mut self.news);
        let mut freed =
            Freed { ids: &news.freed, node_resources: None, helps: FxHashMap::default() };
        let mut woken: Vec<ClassId> = Vec::new();
        let mut alarm = self.alarm;
        for (id, class) in self.pending.parked() {
            let accounts = &self.accounting.accounts;
            let wakes = match class.blocked_on().expect("the lane is parked") {
                BlockedOn::Never | BlockedOn::HoldsOut => false,
                BlockedOn::Held | BlockedOn::Lent => true,
                BlockedOn::Apps(account) => accounts[account].admits_an_app(),
                BlockedOn::Quota(account) => {
                    self.delay_elapsed(class, now, &mut alarm)
                        || accounts[account].admits(&class.ask.total)
                }
                BlockedOn::Resources => {
                    self.delay_elapsed(class, now, &mut alarm) || freed.helps(self, class)
                }
            };
            woken.extend(wakes.then_some(id));
        }
        self.alarm = alarm;
        let locality_waiters = &self.pending.locality_waiters;
        if !locality_waiters.is_empty() {
            woken.extend(
                locality_waiters.timers().take_while(|&(at, _)| at <= now).map(|(_, id)| id),
            );
            let around = |&node: &NodeId| {
                [Domain::Node(node)].into_iter().chain(self.node_cache.rack_of(node))
            };
            let wake_events: BTreeSet<_> =
                news.freed.iter().flat_map(around).map(WakeEvent::Freed).collect();
            let cued = wake_events
                .into_iter()
                .chain([WakeEvent::Anywhere])
                .flat_map(|wake_event| locality_waiters.awaiting(wake_event));
            woken.extend(cued.filter(|&id| freed.helps(self, &self.pending[id])));
        }
        woken.into_iter().for_each(|id| self.pending.wake(id));
    }

    /// Wakes the classes that may be near a task which has just started. Returns whether there were any.
    pub(super) fn wake_followers(&mut self) -> bool {
        let lacking_resources = self.pending.parked().filter(|(_, class)| {
            matches!(class.blocked_on(), Some(BlockedOn::Resources | BlockedOn::Held))
        });
        let asleep = lacking_resources
            .map(|(id, _)| id)
            .chain(self.pending.locality_waiters.awaiting(WakeEvent::Anywhere));
        // One that holds would hold twice. It is ripe, and so has its turn in the next round.
        let holds = |class: &RequestClass| {
            self.holds.all().iter().any(|hold| Arc::ptr_eq(&hold.ask, &class.ask))
        };
        let (holders, woken): (Vec<_>, Vec<_>) = asleep
            .filter(|&id| self.has_widened(&self.pending[id]))
            .partition(|&id| holds(&self.pending[id]));
        self.news.stirred |= !holders.is_empty();
        woken.iter().for_each(|&id| self.pending.wake(id));
        !woken.is_empty()
    }

    fn has_widened(&self, class: &RequestClass) -> bool {
        class
            .ask
            .kinds
            .iter()
            .any(|(shape, _)| self.node_cache.affinity_index.widened_since(shape, class.tried))
    }
}

/// The freed nodes, each read once and tried once against each shape.
struct Freed<'a> {
    ids: &'a FxHashSet<NodeId>,
    node_resources: Option<Vec<(NodeId, NodeResources)>>,
    helps: FxHashMap<ShapeId, bool>,
}

impl Freed<'_> {
    fn helps(&mut self, partition: &Partition, class: &RequestClass) -> bool {
        let node_cache = &partition.node_cache;
        let read =
            || self.ids.iter().filter_map(|&id| Some((id, node_cache.resources(id)?))).collect();
        let node_resources = self.node_resources.get_or_insert_with(read);
        partition.has_widened(class)
            || class.ask.kinds.iter().any(|(shape, _)| {
                let fits = |(id, resources): &(NodeId, NodeResources)| {
                    node_cache
                        .node(*id)
                        .is_some_and(|node| node_cache.fit(shape, node, resources).is_ok())
                };
                *self.helps.entry(shape.id).or_insert_with(|| node_resources.iter().any(fits))
            })
    }
}
