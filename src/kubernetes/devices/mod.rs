//! Dynamic resource allocation: what a pod's ResourceClaims need, and the booking of the devices that
//! the scheduler chooses for them.
//!
//! A claim's devices belong to the task of one pod, its holder. Devices that are in use and belong to
//! no task on a node are withheld there.

mod allocation;
mod claims;
mod demands;
mod inventories;
mod matcher;
mod sizes;
mod wait;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, DeviceRequests, DeviceSet, Inventory, ResourceId, Selector,
};
use serde_json::Value;

pub use self::claims::{ClaimChange, ClaimWrite, Claims, Consumer};
use self::demands::Demands;
pub use self::demands::Outcome;
use self::inventories::{Inventories, NodeInventory};
pub use self::wait::Wait;
use super::keys;
use super::objects::{
    ClaimAllocation, DeviceClaim, DeviceClaimUse, DeviceClass, DeviceUpdate, Name, Node,
    NodeSelector, Pod, ResourceClaim, one_of, unqualified,
};
use crate::spec::wording::quoted;

/// The API server takes no more entries in `reservedFor`.
const RESERVATIONS_MAX: usize = 256;

#[derive(Debug, Default)]
pub struct Devices {
    classes: BTreeMap<Name, DeviceClass>,
    inventories: Inventories,
    pub claims: Claims,
    demands: Demands,
    /// For each pod that has a node, its claims as they were allocated. A bound pod keeps its devices
    /// even if someone takes its claim away.
    joined: HashMap<Name, Joined>,
    /// By node and pod, the devices that the pod's task has.
    pinned: HashMap<Name, HashMap<Name, DeviceSet>>,
    /// The nodes on which other devices may be withheld than the scheduler knows.
    dirty_nodes: BTreeSet<Name>,
    are_classes_changed: bool,
}

#[derive(Debug)]
struct Joined {
    node: Name,
    claims: BTreeMap<Name, Arc<ClaimAllocation>>,
}

/// What a pod with no node needs for its claims.
#[derive(Debug, Default)]
pub struct Needs {
    /// Those of the claims that are allocated.
    pub node_selectors: Vec<Selector>,
    /// The allocated claims that no other pod holds.
    pub holding: Holding,
    /// The uids of the pods that hold its other allocated claims, each with whether the claim has GPUs.
    pub holders: Vec<(Name, bool)>,
    /// The claims to allocate, and what they could get.
    pub unallocated: Option<(Vec<Name>, Arc<Outcome>)>,
    /// The unallocated claims that other members of its gang name too.
    pub shared_in_gang: Vec<(Name, Arc<Outcome>)>,
    /// Whether an earlier member of its gang is to allocate or hold one of its claims.
    pub awaits_member: bool,
}

/// The allocated devices that a task has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub gpus: u32,
    /// Those that are its node's own.
    pub pinned: DeviceSet,
}

/// How a pod stands to the other members of its gang that name the same claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Alone,
    First,
    Later,
}

/// The devices that the scheduler gave a task.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub devices: DeviceSet,
    /// Those of the size that it took.
    pub requests: Option<Arc<DeviceRequests>>,
}

impl Grant {
    pub fn of(allocation: &Allocation) -> Option<Self> {
        let selection = allocation.shape.demand.selection()?;
        let own = allocation.devices.iter().filter(|device| device.resource == selection.resource);
        let devices = own.fold(0, |set, device| set | 1 << device.number);
        Some(Self { devices, requests: selection.requests.clone() })
    }
}

/// What has changed since it was last asked for.
#[derive(Debug, Default)]
pub struct Changes {
    /// The nodes whose inventory has changed.
    pub nodes: Vec<Name>,
    /// The nodes where waiting tasks may now fit, though nothing has changed there.
    pub rematched_nodes: Vec<Name>,
    pub pods: Vec<Name>,
    /// Whether any pending pod with a claim may be affected.
    pub is_general: bool,
}

/// Updates from the watches and the clock.
impl Devices {
    pub fn apply(&mut self, update: DeviceUpdate) {
        match update {
            DeviceUpdate::Slices(change) => self.inventories.apply(change),
            DeviceUpdate::Claims(change) => self.claims.apply(change),
            DeviceUpdate::Classes(change) => {
                if !change.apply(&mut self.classes).is_empty() {
                    self.demands.clear();
                    self.are_classes_changed = true;
                }
            }
        }
    }

    pub fn note_node(&mut self, node: &Name) {
        self.inventories.note_node(node);
    }

    pub fn tick(&mut self, is_unbound: impl Fn(&Name) -> bool) {
        self.demands.tick();
        self.demands.sweep(is_unbound);
    }

    /// Lists the devices of the nodes that have changed, and matches them.
    pub fn refresh(&mut self, nodes: &BTreeMap<Name, Node>) -> Changes {
        let nodes = self.inventories.refresh(nodes, |device| self.claims.is_in_use(device));
        self.demands.note_inventories(&nodes);
        self.demands.work(&self.inventories);
        Changes {
            nodes,
            rematched_nodes: std::mem::take(&mut self.demands.late_nodes),
            pods: std::mem::take(&mut self.demands.changed_pods),
            is_general: std::mem::take(&mut self.are_classes_changed),
        }
    }
}

/// What the scheduler is told of nodes.
impl Devices {
    /// How many numbers the node's devices have, and how many GPUs it offers.
    pub fn capacity(&self, node: &Name) -> (u32, u32) {
        self.inventories.get(node).map_or((0, 0), |inventory| {
            let gpus = inventory.those(|slot| slot.description.is_some() && slot.id.is_gpu());
            (inventory.slots.len() as u32, gpus.count_ones())
        })
    }

    pub fn on_node(&self, node: &Name, resource: ResourceId) -> Option<Inventory> {
        let inventory = self.inventories.get(node)?;
        let of_tasks = self.pinned.get(node).into_iter().flat_map(HashMap::values);
        let in_use = inventory.those(|slot| self.claims.is_in_use(&slot.id));
        let withheld = of_tasks.fold(in_use, |left, pinned| left & !pinned);
        Some(Inventory { resource, number: inventory.number, withheld })
    }

    pub fn any_dirty(&self) -> bool {
        !self.dirty_nodes.is_empty()
            || !self.claims.changed.is_empty()
            || !self.claims.changed_devices.is_empty()
    }

    pub fn take_dirty_nodes(&mut self) -> BTreeSet<Name> {
        for device in self.claims.changed_devices.drain(..) {
            self.dirty_nodes.extend(self.inventories.nodes_with(&device).cloned());
        }
        std::mem::take(&mut self.dirty_nodes)
    }

    /// Records the devices that the task of a pod on this node has.
    pub fn set_pinned(&mut self, node: &Name, pod: &Name, devices: DeviceSet) {
        let on_node = self.pinned.entry(node.clone()).or_default();
        let old = match devices {
            0 => on_node.remove(pod),
            _ => on_node.insert(pod.clone(), devices),
        };
        if on_node.is_empty() {
            self.pinned.remove(node);
        }
        if old.unwrap_or(0) != devices {
            self.dirty_nodes.insert(node.clone());
        }
    }
}

/// Pods that have no node.
impl Devices {
    pub fn needs(&mut self, pod: &Pod, sharing: impl Fn(&Name) -> Sharing) -> Result<Needs, Wait> {
        let (mut needs, mut names, mut specs) = (Needs::default(), Vec::new(), Vec::new());
        for used in &pod.device_claims {
            let (name, claim) = self.resolve(used, pod).map_err(Wait::Object)?;
            if let Some(allocation) = self.claims.allocation(name) {
                self.add_allocated(name, allocation, || sharing(name), &mut needs);
                continue;
            } else if let Some(what) = claim.spec.unsupported() {
                return Err(Wait::Unsupported(format!("resource claims with {what}")));
            }
            let (spec, sharing) = (Arc::clone(&claim.spec), sharing(name));
            if sharing != Sharing::Alone {
                let outcome = self.ask(pod, std::slice::from_ref(&spec))?;
                needs.shared_in_gang.push((name.clone(), outcome));
            }
            if sharing == Sharing::Later {
                needs.awaits_member = true;
            } else {
                names.push(name.clone());
                specs.push(spec);
            }
        }
        if !names.is_empty() {
            needs.unallocated = Some((names, self.ask(pod, &specs)?));
        }
        Ok(needs)
    }

    fn ask(&mut self, pod: &Pod, specs: &[Arc<DeviceClaim>]) -> Result<Arc<Outcome>, Wait> {
        self.demands.ask(&pod.uid, specs, &self.classes, &self.inventories)
    }

    /// The claim, or why the pod cannot use it now.
    fn resolve<'a>(
        &self,
        used: &'a DeviceClaimUse,
        pod: &Pod,
    ) -> Result<(&'a Name, &ResourceClaim), String> {
        let (name, is_generated) = match used {
            DeviceClaimUse::Named(name) => (name, false),
            DeviceClaimUse::Generated(name) => (name, true),
            DeviceClaimUse::Awaited(entry) => {
                return Err(format!("the claim for {} has yet to be made", quoted(entry)));
            }
        };
        let fault = |what: &str| format!("its claim {} {what}", quoted(unqualified(name).1));
        let claim = self.claims.get(name).ok_or_else(|| fault("does not exist"))?;
        let is_counted = || {
            claim.reserved_for.contains(&pod.uid)
                || self.joined.get(&pod.uid).is_some_and(|it| it.claims.contains_key(name))
        };
        Err(if claim.is_deleting {
            fault("is being deleted")
        } else if is_generated && claim.owner.as_deref() != Some(&pod.uid) {
            fault("was made for another pod")
        } else if self.claims.reservations(name) >= RESERVATIONS_MAX && !is_counted() {
            fault(&format!("is reserved for {RESERVATIONS_MAX} pods already"))
        } else if self.claims.is_being_deallocated(name) {
            fault("is to be allocated anew")
        } else if let Some(device) = self.claims.contested_device(name) {
            fault(&format!("has the device {}, as another claim does", quoted(&device.device)))
        } else {
            return Ok((name, claim));
        })
    }

    fn add_allocated(
        &self,
        name: &Name,
        allocation: &ClaimAllocation,
        sharing: impl Fn() -> Sharing,
        needs: &mut Needs,
    ) {
        needs.node_selectors.extend(allocation.nodes.as_ref().map(NodeSelector::selector));
        if let Some(holder) = self.claims.users(name).next() {
            return needs.holders.push((holder.clone(), gpus_in(allocation) > 0));
        } else if sharing() == Sharing::Later {
            needs.awaits_member = true;
            return;
        }
        needs.holding.gpus += gpus_in(allocation);
        let nodes = allocation.devices.iter().flat_map(|it| self.inventories.nodes_with(it));
        let with_devices = nodes.map(|node| (node, self.local_devices(node, allocation)));
        if let Some((node, pinned)) = with_devices.filter(|&(_, pinned)| pinned != 0).min() {
            needs.node_selectors.push(one_of(keys::NODE_NAME, [node]));
            needs.holding.pinned |= pinned;
        }
    }

    fn local_devices(&self, node: &Name, allocation: &ClaimAllocation) -> DeviceSet {
        self.inventories.get(node).map_or(0, |inventory| {
            inventory.those(|slot| slot.is_local() && allocation.devices.contains(&slot.id))
        })
    }

    /// Has the pod's allocated claims cleared that only pending pods have reserved. Unless the pod
    /// `lacks_node`, that is only those that it has reserved itself or that are contested.
    pub fn give_up(&mut self, pod: &Pod, lacks_node: bool, is_pending: impl Fn(&Name) -> bool) {
        for name in pod.device_claim_names() {
            let Some(claim) = self.claims.get(name) else { continue };
            let Some(allocation) = &claim.allocation else { continue };
            let is_in_the_way = lacks_node && allocation.nodes.is_some()
                || claim.reserved_for.contains(&pod.uid)
                || self.claims.contested_device(name).is_some();
            if is_in_the_way
                && self.claims.users(name).next().is_none()
                && claim.reserved_for.iter().all(&is_pending)
                && !self.claims.is_being_deallocated(name)
            {
                self.claims.deallocate(name);
            }
        }
    }
}

/// Pods that have a node.
impl Devices {
    /// Books the pod's claims for the node, all or none. It fails if what the scheduler chose is no longer free.
    pub fn book(&mut self, pod: &Pod, node: &Name, needs: &Needs, grant: &Grant) -> bool {
        let mut allocations = HashMap::new();
        if let Some((names, outcome)) = &needs.unallocated {
            let is_taken = |size: &&Arc<sizes::Size>| match &grant.requests {
                Some(requests) => Arc::ptr_eq(&size.requests, requests),
                None => size.parts.is_empty(),
            };
            let Some(size) = outcome.sizes.iter().find(is_taken) else { return false };
            let none = NodeInventory::default();
            let inventory = self.inventories.get(node).unwrap_or(&none);
            // The scheduler chooses node by node, so it may have given a shared device on two at once.
            let allowed = grant.devices | inventory.those(|slot| !slot.is_local());
            let free = allowed & inventory.those(|slot| !self.claims.is_in_use(&slot.id));
            let Some(choices) = size.assign(inventory, free) else { return false };
            let of_claim = |at| allocation::of_claim(at, size, &choices, inventory, &self.classes);
            allocations.extend(names.iter().enumerate().map(|(at, name)| (name, of_claim(at))));
        }
        for name in pod.device_claim_names() {
            self.join(name, pod, node, allocations.remove(name));
        }
        true
    }

    /// Counts a bound pod among the users of the claims that are reserved for it.
    pub fn hold(&mut self, pod: &Pod, node: &Name) {
        for name in pod.device_claim_names() {
            let is_joined =
                self.joined.get(&pod.uid).is_some_and(|it| it.claims.contains_key(name));
            let claim = self.claims.get(name).filter(|claim| claim.allocation.is_some());
            if !is_joined && claim.is_some_and(|claim| claim.reserved_for.contains(&pod.uid)) {
                self.join(name, pod, node, None);
            }
        }
    }

    fn join(&mut self, name: &Name, pod: &Pod, node: &Name, allocation: Option<Value>) {
        self.claims.join(name, pod, allocation);
        let new = || Joined { node: node.clone(), claims: BTreeMap::new() };
        let joined = self.joined.entry(pod.uid.clone()).or_insert_with(new);
        joined.claims.extend(self.claims.allocation(name).map(|it| (name.clone(), it.clone())));
    }

    pub fn release(&mut self, pod: &Name) {
        let Some(Joined { node, claims }) = self.joined.remove(pod) else { return };
        for name in claims.keys() {
            self.claims.leave(name, pod);
        }
        self.set_pinned(&node, pod, 0);
    }

    /// What the task of a pod that has a node must have.
    pub fn holding(&self, pod: &Name) -> Holding {
        let mut holding = Holding::default();
        let Some(Joined { node, claims }) = self.joined.get(pod) else { return holding };
        for (name, allocation) in claims {
            if self.claims.users(name).position(|uid| uid == pod).is_none_or(|place| place == 0) {
                holding.gpus += gpus_in(allocation);
                holding.pinned |= self.local_devices(node, allocation);
            }
        }
        holding
    }

    /// The other pods that use a claim which this one holds.
    pub fn sharers<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Name> {
        let is_held = |name: &&Name| self.claims.users(name).next() == Some(&pod.uid);
        pod.device_claim_names().filter(is_held).flat_map(|name| self.claims.users(name).skip(1))
    }

    /// Whether the pod can still have what [`Devices::book`] gave it.
    pub fn booking_holds(&self, pod: &Pod) -> bool {
        let is_user = |name| self.claims.users(name).any(|uid| *uid == pod.uid);
        pod.device_claims
            .iter()
            .all(|it| self.resolve(it, pod).is_ok_and(|(name, _)| is_user(name)))
    }

    /// Whether the watch has shown each of the pod's claims to be reserved for it.
    pub fn are_reserved(&self, pod: &Pod) -> bool {
        let is_reserved = |claim: &ResourceClaim| claim.reserved_for.contains(&pod.uid);
        pod.device_claim_names().all(|name| self.claims.get(name).is_some_and(is_reserved))
    }
}

fn gpus_in(allocation: &ClaimAllocation) -> u32 {
    allocation.devices.iter().filter(|device| device.is_gpu()).count() as u32
}
