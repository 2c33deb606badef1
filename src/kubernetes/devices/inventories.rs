//! The devices that each node can use, from the ResourceSlices. The scheduler knows a device by its
//! number on its node, which stays the same while the device is offered or in use.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{DESCRIBED_DEVICES_MAX, DeviceSet, Per};

use crate::kubernetes::multimap::MultiMap;
use crate::kubernetes::objects::{
    Change, DeviceId, Name, Node, NodeTerm, Reach, ResourceSlice, SliceDevice,
};
use crate::kubernetes::selectors::Description;

#[derive(Debug, Default)]
pub struct Inventories {
    slices: BTreeMap<Name, ResourceSlice>,
    /// The names of the slices by their node, and under `None` those that several nodes share.
    slices_by_node: MultiMap<Option<Name>>,
    /// The nodes that have, or have had, a device.
    by_node: HashMap<Name, NodeInventory>,
    nodes_by_device: MultiMap<DeviceId>,
    /// The nodes to list anew. `None` stands for all.
    stale: BTreeSet<Option<Name>>,
    numbers_used: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInventory {
    /// It changes whenever the rest does.
    pub number: u64,
    /// By device number.
    pub slots: Vec<Slot>,
    /// Whether all of the node's devices are here, as a request for `All` needs.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub id: DeviceId,
    pub reach: Arc<Reach>,
    /// `None` if no slice has the device any more.
    pub description: Option<Arc<Description>>,
}

impl Slot {
    /// Whether only its node can use it.
    pub fn is_local(&self) -> bool {
        matches!(*self.reach, Reach::Node(_))
    }

    /// Of two nodes that are in one of each of these domains, both reach the device or neither does.
    pub fn domains(&self) -> Vec<Per> {
        let terms = match &*self.reach {
            Reach::Node(_) => return vec![Per::Node],
            Reach::Matching(selector) => selector.node_selector_terms.as_deref(),
            Reach::AllNodes => None,
        };
        let of_term = |term: &NodeTerm| -> Vec<_> {
            let labels = term.match_expressions.iter().map(|test| Per::Label(test.key.clone()));
            labels.chain(term.match_fields.first().map(|_| Per::Node)).collect()
        };
        terms.into_iter().flatten().flat_map(of_term).collect()
    }
}

impl NodeInventory {
    pub fn those(&self, mut test: impl FnMut(&Slot) -> bool) -> DeviceSet {
        let passing = self.slots.iter().enumerate().filter(|(_, slot)| test(slot));
        passing.fold(0, |set, (number, _)| set | 1 << number)
    }

    pub fn slots_in(&self, set: DeviceSet) -> impl Iterator<Item = &Slot> {
        let numbered = self.slots.iter().enumerate();
        numbered.filter(move |(number, _)| set >> number & 1 == 1).map(|(_, slot)| slot)
    }

    /// The same numbers for what is offered now. A new device may take that of one that is neither offered nor in use.
    fn with(&self, listing: Listing, is_in_use: impl Fn(&DeviceId) -> bool) -> Self {
        let mut slots: Vec<_> =
            self.slots.iter().map(|slot| Slot { description: None, ..slot.clone() }).collect();
        let (mut new, mut is_complete) = (Vec::new(), listing.is_complete);
        for offered in listing.offered {
            match slots.iter_mut().find(|slot| slot.id == offered.id) {
                Some(slot) => *slot = offered,
                None => new.push(offered),
            }
        }
        // If there are too many, the node's own GPUs matter most.
        new.sort_by_key(|slot| (!slot.is_local(), !slot.id.is_gpu()));
        for offered in new {
            let is_vacant = |slot: &Slot| slot.description.is_none() && !is_in_use(&slot.id);
            match slots.iter().position(is_vacant) {
                Some(number) => slots[number] = offered,
                None if slots.len() < DESCRIBED_DEVICES_MAX => slots.push(offered),
                None => is_complete = false,
            }
        }
        Self { number: self.number, slots, is_complete }
    }
}

/// What the slices that reach a node offer.
struct Listing {
    offered: Vec<Slot>,
    is_complete: bool,
}

impl Inventories {
    pub fn get(&self, node: &str) -> Option<&NodeInventory> {
        self.by_node.get(node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.by_node.keys()
    }

    pub fn nodes_with(&self, device: &DeviceId) -> impl Iterator<Item = &Name> {
        self.nodes_by_device.of(device)
    }

    /// The devices that are never allocated, each with the field that is the cause.
    pub fn unsupported(&self) -> impl Iterator<Item = (&SliceDevice, &'static str)> {
        let devices = self.slices.values().flat_map(|slice| &slice.devices);
        devices.filter_map(|device| Some((device, device.unsupported?)))
    }

    pub fn apply(&mut self, change: Change<ResourceSlice>) {
        let node_of = |slice: &ResourceSlice| match &*slice.reach {
            Reach::Node(node) => Some(node.clone()),
            _ => None,
        };
        for (name, old) in change.apply(&mut self.slices) {
            for (slice, is_there) in [(old.as_ref(), false), (self.slices.get(&name), true)] {
                if let Some(node) = slice.map(node_of) {
                    self.slices_by_node.set(&node, &name, is_there);
                    self.stale.insert(node);
                }
            }
        }
    }

    /// For a node that has come, gone or changed its labels.
    pub fn note_node(&mut self, node: &Name) {
        self.stale.insert(Some(node.clone()));
    }

    /// Lists anew the nodes whose slices or labels have changed. Returns those whose inventory has.
    pub fn refresh(
        &mut self,
        nodes: &BTreeMap<Name, Node>,
        is_in_use: impl Fn(&DeviceId) -> bool,
    ) -> Vec<Name> {
        let mut stale = std::mem::take(&mut self.stale);
        if stale.contains(&None) {
            stale.extend(nodes.keys().cloned().map(Some));
        }
        let (mut changed, none) = (Vec::new(), NodeInventory::default());
        for name in stale.into_iter().flatten() {
            let old = self.by_node.get(&name);
            let listing = nodes.get(&name).map(|node| self.list(&name, node));
            let new = listing.map(|listing| old.unwrap_or(&none).with(listing, &is_in_use));
            let new = new.filter(|new| !new.slots.is_empty());
            if new.as_ref() != old {
                self.replace(&name, new);
                changed.push(name);
            }
        }
        changed
    }

    fn replace(&mut self, node: &Name, new: Option<NodeInventory>) {
        for slot in self.by_node.remove(node).iter().flat_map(|old| &old.slots) {
            self.nodes_by_device.remove(&slot.id, node);
        }
        let Some(new) = new else { return };
        for slot in &new.slots {
            self.nodes_by_device.insert(&slot.id, node);
        }
        if new.slots.len() == DESCRIBED_DEVICES_MAX && !new.is_complete {
            tracing::warn!("only {DESCRIBED_DEVICES_MAX} devices of the node {node} are used");
        }
        self.numbers_used += 1;
        self.by_node.insert(node.clone(), NodeInventory { number: self.numbers_used, ..new });
    }

    fn list(&self, name: &Name, node: &Node) -> Listing {
        let (own, shared) = (Some(name.clone()), None);
        let names: BTreeSet<_> =
            self.slices_by_node.of(&own).chain(self.slices_by_node.of(&shared)).collect();
        let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for slice in names.into_iter().map(|name| &self.slices[name]) {
            if !matches!(&*slice.reach, Reach::Matching(it) if !it.selector().matches(&node.labels))
            {
                pools.entry((&slice.driver, &slice.pool.name)).or_default().push(slice);
            }
        }
        let mut listing = Listing { offered: Vec::new(), is_complete: true };
        for mut slices in pools.into_values() {
            let newest = slices.iter().map(|slice| slice.pool.generation).max();
            slices.retain(|slice| Some(slice.pool.generation) == newest);
            let mut names = HashSet::new();
            let is_valid = slices.iter().flat_map(|it| &it.devices).all(|it| names.insert(&it.id));
            listing.is_complete &= is_valid && slices.len() == slices[0].pool.resource_slice_count;
            for slice in slices.into_iter().filter(|_| is_valid) {
                let slot = |device: &SliceDevice| Slot {
                    id: device.id.clone(),
                    reach: Arc::clone(&slice.reach),
                    description: Some(Arc::clone(&device.description)),
                };
                let supported = slice.devices.iter().filter(|device| device.unsupported.is_none());
                listing.offered.extend(supported.map(slot));
            }
        }
        listing
    }
}
