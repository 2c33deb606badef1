//! The scheduler's ids for Kubernetes' resource names. There are few ids, so a name gets one only
//! when a node offers it and one of our pods asks for it.
//!
//! Every kind of GPU counts as `gpu`. In a cluster with several kinds, each also has an id of its
//! own, which keeps a pod on the nodes that have its kind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use allotter_actors::model::{Bound, Quota, RESOURCES_MAX, ResourceId, Resources, WHOLE_DEVICE};

use super::conditions::{PodCondition, UNSCHEDULABLE, UNSUPPORTED};
use crate::kubernetes::objects::{AMOUNT_MAX, Amounts};
use crate::spec::Catalog;
use crate::spec::pods::{CLAIMED_DEVICES, CLAIMED_GPUS, is_gpu_name};
use crate::spec::wording::quoted;

#[derive(Debug)]
pub struct ResourceNames {
    /// The id of each declared name, or `None` if no id was left for it.
    known: BTreeMap<String, Option<ResourceId>>,
    offered: HashSet<String>,
    /// The offered names that count as `gpu`.
    gpus: HashSet<String>,
    /// The names that are yet to be declared.
    wanted: BTreeSet<String>,
}

impl Default for ResourceNames {
    fn default() -> Self {
        let built_in =
            [("cpu", ResourceId::CPU), ("memory", ResourceId::MEMORY), ("pods", ResourceId::SLOTS)];
        let known = built_in.map(|(name, id)| (name.into(), Some(id))).into();
        Self { known, offered: HashSet::new(), gpus: HashSet::new(), wanted: BTreeSet::new() }
    }
}

impl ResourceNames {
    /// Notes what a node offers. Returns the names that no earlier node had.
    pub fn offer(&mut self, amounts: &Amounts, catalog: &Catalog) -> Vec<String> {
        let mut new = Vec::new();
        for (name, _) in amounts {
            if self.offered.insert(name.clone()) {
                new.push(name.clone());
            }
        }
        self.gpus.extend(new.iter().filter(|name| catalog.counts_as_gpu(name)).cloned());
        new
    }

    pub fn want(&mut self, amounts: &Amounts) {
        for (name, _) in amounts {
            let lacks_id = !self.known.contains_key(name) && !self.is_only_gpu(name);
            if lacks_id && self.offered.contains(name) {
                self.wanted.insert(name.clone());
            }
        }
    }

    pub fn take_wanted(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.wanted)
    }

    pub fn declare(&mut self, name: String, id: Option<ResourceId>) {
        self.known.insert(name, id);
    }

    /// Stops counting as `gpu` the kinds that the catalog declares, and returns their names.
    pub fn separate_declared_gpus(&mut self, catalog: &Catalog) -> Vec<String> {
        let declared: Vec<_> = self.gpus.extract_if(|name| !catalog.counts_as_gpu(name)).collect();
        self.wanted.extend(declared.iter().cloned());
        declared
    }

    fn is_only_gpu(&self, name: &str) -> bool {
        self.gpus.len() == 1 && self.gpus.contains(name)
    }

    /// A quota that names the only device plugin's GPUs, or any where there is none, binds claims too.
    fn stands_for_all_gpus(&self, name: &str) -> bool {
        let is_counted_apart = self.known.contains_key(name) && !self.gpus.contains(name);
        !self.gpus.is_empty()
            && is_gpu_name(name)
            && !is_counted_apart
            && self.gpus.iter().all(|kind| kind == name || kind == CLAIMED_GPUS)
    }

    /// The amounts by id. It leaves out resources with no id, which none of our pods competes for.
    pub fn counted(&self, amounts: &Amounts) -> Resources {
        let (mut counted, mut gpus) = (Resources::ZERO, 0_i64);
        for (name, amount) in amounts {
            if let Some(&Some(id)) = self.known.get(name) {
                counted[id] = *amount;
            }
            if self.gpus.contains(name) {
                gpus = gpus.saturating_add(*amount);
            }
        }
        counted.with(ResourceId::GPU, in_thousandths(gpus))
    }

    /// What a node offers, as far as it can be counted.
    pub fn capacity(&self, allocatable: &Amounts) -> Resources {
        self.counted(allocatable).iter().map(|(id, amount)| (id, amount.min(AMOUNT_MAX))).collect()
    }

    /// A namespace's quota. Where two names stand for one resource, the lower bound counts.
    pub fn quota(&self, amounts: &Amounts) -> Quota {
        let mut lowest = BTreeMap::new();
        for (id, max) in amounts.iter().filter_map(|entry| self.bound(entry)) {
            lowest.entry(id).and_modify(|known: &mut i64| *known = max.min(*known)).or_insert(max);
        }
        lowest.into_iter().map(|(id, max)| (id, Bound::Amount(max))).collect()
    }

    /// An entry of a quota, in base units. `None` if none of our pods can have the resource.
    fn bound(&self, (name, amount): &(String, i64)) -> Option<(ResourceId, i64)> {
        match name.as_str() {
            "slots" => Some((ResourceId::SLOTS, *amount)),
            _ if name == "gpu" || self.stands_for_all_gpus(name) => {
                Some((ResourceId::GPU, in_thousandths(*amount)))
            }
            _ => Some(((*self.known.get(name)?)?, *amount)),
        }
    }

    pub fn asked(&self, amounts: &Amounts) -> Result<Resources, PodCondition> {
        for (name, _) in amounts.iter().filter(|(name, _)| !self.is_only_gpu(name)) {
            self.id(name)?;
        }
        Ok(self.counted(amounts))
    }

    /// The resource that counts the devices of resource claims.
    pub fn claimed_devices(&self) -> Result<ResourceId, PodCondition> {
        self.id(CLAIMED_DEVICES)
    }

    fn id(&self, name: &str) -> Result<ResourceId, PodCondition> {
        let Some(id) = self.known.get(name) else {
            return Err(PodCondition::new(UNSCHEDULABLE, format!("no node has {}", quoted(name))));
        };
        id.ok_or_else(|| {
            let limit = format!("only {RESOURCES_MAX} resources can be counted");
            let message = format!("{limit}, and {} is one too many", quoted(name));
            PodCondition::new(UNSUPPORTED, message)
        })
    }
}

fn in_thousandths(devices: i64) -> i64 {
    devices.min(AMOUNT_MAX / WHOLE_DEVICE) * WHOLE_DEVICE
}
