//! The maximums, and what counts towards each: a meter for every queue, and one for every user and
//! group that a queue's limits bind.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::{Loans, Tree};
use crate::model::{
    App, Demand, Identity, LimitName, QueueConfig, QueueId, Quota, ResourceId, Resources, Scope,
};
use crate::policy::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct MeterId(usize);

/// Stands for the apps that are charged to the same meters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) struct PayerId(usize);

#[derive(Clone, Debug)]
pub(in crate::partition) struct Meter {
    pub name: LimitName,
    quota: Quota,
    /// Never above `i64::MAX`, so no charge that passes it can overflow.
    pub max: Resources,
    pub max_apps: Option<u32>,
    pub used: Resources,
    /// The part of `used` that has been told to stop.
    pub leaving: Resources,
    /// Those that are charged for a task.
    pub apps: u32,
    /// None of the above counts these.
    pub loans: Loans,
    /// The apps that have only opportunistic tasks.
    pub borrowers: u32,
}

impl Meter {
    fn new(name: LimitName, quota: &Quota, max_apps: Option<u32>, capacity: &Resources) -> Self {
        let (used, leaving, loans, borrowers) = Default::default();
        let mut meter = Self {
            name,
            quota: quota.clone(),
            max: Resources::UNLIMITED,
            max_apps,
            used,
            leaving,
            apps: 0,
            loans,
            borrowers,
        };
        meter.resolve(capacity);
        meter
    }

    /// Below zero where the maximum has been lowered, or room is booked ahead of an eviction.
    pub fn headroom(&self, resource: ResourceId) -> i64 {
        self.max[resource] - self.used[resource]
    }

    /// The resources in which the demand would pass the maximum.
    pub fn excesses(&self, demand: &Demand) -> impl Iterator<Item = ResourceId> {
        demand.amounts().filter(|&(r, amount)| amount > self.headroom(r)).map(|(r, _)| r)
    }

    pub fn admits(&self, demand: &Demand) -> bool {
        self.excesses(demand).next().is_none()
    }

    pub fn admits_an_app(&self) -> bool {
        self.max_apps.is_none_or(|max| self.apps < max)
    }

    pub fn excesses_beside_loans(&self, demand: &Demand) -> impl Iterator<Item = ResourceId> {
        let room = |r| self.headroom(r).saturating_sub(self.loans.used[r]);
        demand.amounts().filter(move |&(r, amount)| amount > room(r)).map(|(r, _)| r)
    }

    /// Apps that run on under a `max_apps` that was lowered are in nobody's way but a newcomer's.
    pub fn admits_apps_beside_loans(&self, more: u32) -> bool {
        self.borrowers + more == 0
            || self.max_apps.is_none_or(|max| self.apps + self.borrowers + more <= max)
    }

    /// Only after `max_apps` has been lowered.
    pub fn has_too_many_apps(&self) -> bool {
        self.max_apps.is_some_and(|max| self.apps > max)
    }

    /// Whether its maximum lists something that the demand asks for.
    pub fn bounds(&self, demand: &Demand) -> bool {
        self.quota.bounds().any(|(resource, _)| demand.resources()[resource] > 0)
    }

    fn resolve(&mut self, capacity: &Resources) {
        let bound = |max: Resources, (resource, amount)| max.with(resource, amount);
        self.max = self.quota.resolve(capacity).fold(Resources::UNLIMITED, bound);
    }
}

/// A queue, the position of one of its limits, and whom that counts.
type LimitKey = (QueueId, usize, Scope);

/// A leaf, and the user if any limit could tell users apart.
type PayerKey = (QueueId, Option<Arc<Identity>>);

#[derive(Clone, Debug)]
struct Payer {
    key: PayerKey,
    /// From the leaf up.
    meters: SmallVec<[MeterId; 4]>,
    limits: Vec<LimitKey>,
    counts_apps: bool,
    apps: usize,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Meters {
    meters: Slab<Meter>,
    /// Each with the number of payers that use it.
    limits: HashMap<LimitKey, (MeterId, usize)>,
    payers: Slab<Payer>,
    payer_ids: HashMap<PayerKey, PayerId>,
}

impl Meters {
    pub fn add_for_queue(&mut self, queue: &QueueConfig, capacity: &Resources) -> MeterId {
        let name = LimitName { queue: queue.path.clone(), scope: Scope::Queue };
        MeterId(self.meters.insert(Meter::new(name, &queue.max, queue.max_apps, capacity)))
    }

    pub fn remove_for_queue(&mut self, meter: MeterId) {
        self.meters.remove(meter.0);
    }

    pub fn resolve(&mut self, capacity: &Resources) {
        self.meters.iter_mut().for_each(|(_, meter)| meter.resolve(capacity));
    }

    /// Finds the meters of an app, which keeps them until it is dismissed.
    pub fn enrol(&mut self, tree: &Tree, app: &App, capacity: &Resources) -> PayerId {
        let limited = tree.path(app.queue_id).any(|queue| !tree[queue].config.limits.is_empty());
        let key = (app.queue_id, limited.then(|| Arc::clone(&app.request.owner)));
        let known = self.payer_ids.get(&key).copied();
        let id = known.unwrap_or_else(|| self.add_payer(key, tree, &app.request.owner, capacity));
        self.payers[id.0].apps += 1;
        id
    }

    fn add_payer(
        &mut self,
        key: PayerKey,
        tree: &Tree,
        owner: &Identity,
        capacity: &Resources,
    ) -> PayerId {
        let (mut meters, mut keys) = (SmallVec::<[MeterId; 4]>::new(), Vec::new());
        for queue in tree.path(key.0) {
            let config = &tree[queue].config;
            meters.push(tree[queue].meter);
            for (position, scope) in limits::applying_to(&config.limits, owner) {
                keys.push((queue, position, scope.clone()));
                let (meter, payers) =
                    self.limits.entry((queue, position, scope.clone())).or_insert_with(|| {
                        let (limit, name) = (
                            &config.limits[position],
                            LimitName { queue: config.path.clone(), scope },
                        );
                        (
                            MeterId(self.meters.insert(Meter::new(
                                name,
                                &limit.max,
                                limit.max_apps,
                                capacity,
                            ))),
                            0,
                        )
                    });
                *payers += 1;
                meters.push(*meter);
            }
        }
        let counts_apps = meters.iter().any(|&meter| self[meter].max_apps.is_some());
        let payer = Payer { key: key.clone(), meters, limits: keys, counts_apps, apps: 0 };
        let id = PayerId(self.payers.insert(payer));
        self.payer_ids.insert(key, id);
        id
    }

    pub fn dismiss(&mut self, id: PayerId) {
        self.payers[id.0].apps -= 1;
        if self.payers[id.0].apps > 0 {
            return;
        }
        let payer = self.payers.remove(id.0);
        self.payer_ids.remove(&payer.key);
        for key in payer.limits {
            let (meter, payers) = self.limits.get_mut(&key).expect("the payer counted on it");
            *payers -= 1;
            if *payers == 0 {
                self.meters.remove(meter.0);
                self.limits.remove(&key);
            }
        }
    }

    /// From the leaf up.
    pub fn of(&self, payer: PayerId) -> impl Iterator<Item = (MeterId, &Meter)> {
        self.payers[payer.0].meters.iter().map(|&id| (id, &self[id]))
    }

    pub fn charges(&self, payer: PayerId, meter: MeterId) -> bool {
        self.payers[payer.0].meters.contains(&meter)
    }

    /// Whether any of the payer's meters bounds the number of apps.
    pub fn counts_apps(&self, payer: PayerId) -> bool {
        self.payers[payer.0].counts_apps
    }

    pub fn update(&mut self, payer: PayerId, mut change: impl FnMut(&mut Meter)) {
        self.payers[payer.0].meters.iter().for_each(|id| change(&mut self.meters[id.0]));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Meter> {
        self.meters.iter().map(|(_, meter)| meter)
    }
}

impl Index<MeterId> for Meters {
    type Output = Meter;

    fn index(&self, id: MeterId) -> &Meter {
        &self.meters[id.0]
    }
}
