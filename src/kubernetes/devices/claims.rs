//! The ResourceClaims: the devices that each has or is booked, the pods that use it, and the write that it needs.
//!
//! Each write follows from the claim as it was last seen, and names that version. So it can be
//! repeated, and can no longer land once the watch shows another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use hashlink::LinkedHashSet;
use serde_json::Value;

use crate::kubernetes::multimap::MultiMap;
use crate::kubernetes::objects::{Change, ClaimAllocation, DeviceId, Name, Pod, ResourceClaim};

#[derive(Debug, Default)]
pub struct Claims {
    seen: BTreeMap<Name, ResourceClaim>,
    uses: HashMap<Name, Use>,
    /// The claims that have each device, or have booked it.
    by_device: MultiMap<DeviceId>,
    unwritten: LinkedHashSet<Name>,
    /// The claims whose pods must be reconciled.
    pub changed: HashSet<Name>,
    /// The devices that have been taken or freed.
    pub changed_devices: Vec<DeviceId>,
}

#[derive(Debug, Default)]
struct Use {
    /// The pods that have a node, in the order in which they got it. The first is the holder, whose
    /// task has the claim's devices.
    users: Vec<User>,
    /// How many of those are not in `reservedFor`.
    unreserved: usize,
    booking: Option<Booking>,
    /// Whether the allocation is to be cleared, unless the claim changes first.
    is_to_be_cleared: bool,
    sent: Option<Sent>,
}

/// A pod, as `reservedFor` names it.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub uid: Name,
    pub name: Box<str>,
}

#[derive(Debug)]
struct User {
    pod: Consumer,
    /// Whether we are to bind it. Any other pod is reserved for already, or by its own scheduler.
    needs_reservation: bool,
}

/// An allocation that the watch has yet to show.
#[derive(Debug)]
struct Booking {
    allocation: Arc<ClaimAllocation>,
    json: Value,
}

/// A write that may yet land, or has.
#[derive(Debug)]
struct Sent {
    write: ClaimWrite,
    must_be_repeated: bool,
}

#[derive(Clone, Debug)]
pub struct ClaimWrite {
    pub claim: Name,
    pub version: Box<str>,
    pub change: ClaimChange,
    pub has_parameters: bool,
}

#[derive(Clone, Debug)]
pub enum ClaimChange {
    AddFinalizer,
    /// Adds to `reservedFor`, and sets the allocation if there is none.
    Reserve {
        allocation: Option<Value>,
        pods: Vec<Consumer>,
    },
    Deallocate,
}

impl Claims {
    pub fn get(&self, name: &str) -> Option<&ResourceClaim> {
        self.seen.get(name)
    }

    /// The one that the claim has, or else is booked.
    pub fn allocation(&self, name: &str) -> Option<&Arc<ClaimAllocation>> {
        let booked = || Some(&self.uses.get(name)?.booking.as_ref()?.allocation);
        self.seen.get(name)?.allocation.as_ref().or_else(booked)
    }

    /// The uids of the pods that use the claim and have a node, the holder first.
    pub fn users(&self, name: &str) -> impl Iterator<Item = &Name> {
        self.uses.get(name).into_iter().flat_map(|it| &it.users).map(|user| &user.pod.uid)
    }

    /// How many entries `reservedFor` has, or will have for the claim's users.
    pub fn reservations(&self, name: &str) -> usize {
        let written = self.seen.get(name).map_or(0, |claim| claim.reserved_for.len());
        written + self.uses.get(name).map_or(0, |used| used.unreserved)
    }

    pub fn is_in_use(&self, device: &DeviceId) -> bool {
        self.by_device.of(device).next().is_some()
    }

    /// One of the claim's devices that another claim has too. Another scheduler, or a late write of an
    /// earlier leader, can bring that about.
    pub fn contested_device(&self, name: &str) -> Option<&DeviceId> {
        let devices = &self.allocation(name)?.devices;
        devices.iter().find(|&device| self.by_device.of(device).nth(1).is_some())
    }

    pub fn is_being_deallocated(&self, name: &str) -> bool {
        self.uses.get(name).is_some_and(|it| it.is_to_be_cleared)
    }

    pub fn apply(&mut self, change: Change<ResourceClaim>) {
        for (name, new) in change.entries(self.seen.keys()) {
            if self.seen.get(&name) == new.as_ref() {
                continue;
            }
            self.change(&name, |seen, used| {
                let is_same = seen.get(&name).map(|it| &it.uid) == new.as_ref().map(|it| &it.uid);
                if !is_same || new.as_ref().is_some_and(|new| new.allocation.is_some()) {
                    used.booking = None;
                }
                (used.sent, used.is_to_be_cleared) = (None, false);
                match new {
                    Some(new) => seen.insert(name.clone(), new),
                    None => seen.remove(&name),
                };
            });
        }
    }

    /// Counts a pod that has a node among the claim's users, if it is not yet. `allocation` is for a claim that has none.
    pub fn join(&mut self, name: &Name, pod: &Pod, allocation: Option<Value>) {
        if self.users(name).any(|uid| *uid == pod.uid) {
            return;
        }
        self.change(name, |_, used| {
            let needs_reservation = pod.occupied_node().is_none();
            let pod = Consumer { uid: pod.uid.clone(), name: pod.name.clone() };
            used.users.push(User { pod, needs_reservation });
            if let Some(json) = allocation {
                let allocation = Arc::new(ClaimAllocation::read(&json));
                used.booking = Some(Booking { allocation, json });
            }
        });
    }

    pub fn leave(&mut self, name: &Name, pod: &Name) {
        if self.users(name).any(|uid| uid == pod) {
            self.change(name, |_, used| used.users.retain(|user| user.pod.uid != *pod));
        }
    }

    /// For an allocated claim with no user.
    pub fn deallocate(&mut self, name: &Name) {
        self.change(name, |_, used| used.is_to_be_cleared = true);
    }

    pub fn next_write(&mut self) -> Option<ClaimWrite> {
        while let Some(name) = self.unwritten.pop_front() {
            let Some((claim, used)) = self.seen.get(&name).zip(self.uses.get_mut(&name)) else {
                continue;
            };
            let write = match &used.sent {
                Some(sent) => sent.must_be_repeated.then(|| sent.write.clone()),
                None => used.needed_change(claim).map(|change| ClaimWrite {
                    claim: name,
                    version: claim.version.clone(),
                    change,
                    has_parameters: claim.has_parameters,
                }),
            };
            if let Some(write) = write {
                used.sent = Some(Sent { write: write.clone(), must_be_repeated: false });
                return Some(write);
            }
        }
        None
    }

    /// For a write that had no clear answer.
    pub fn repeat(&mut self, write: &ClaimWrite) {
        let sent = self.uses.get_mut(&write.claim).and_then(|used| used.sent.as_mut());
        if let Some(sent) = sent.filter(|sent| sent.write.version == write.version) {
            sent.must_be_repeated = true;
            self.unwritten.insert(write.claim.clone());
        }
    }

    /// For a write that the API server refused.
    pub fn give_up(&mut self, write: &ClaimWrite) {
        self.change(&write.claim, |_, used| {
            if used.sent.take_if(|sent| sent.write.version == write.version).is_some() {
                used.is_to_be_cleared = false;
            }
        });
    }

    /// Changes a claim or its use, and brings all that follows from them up to date.
    fn change(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut BTreeMap<Name, ResourceClaim>, &mut Use),
    ) {
        let before = self.allocation(name).cloned();
        let used = self.uses.entry(name.clone()).or_default();
        change(&mut self.seen, used);
        let reserved = |uid| self.seen.get(name).is_some_and(|it| it.reserved_for.contains(uid));
        used.unreserved = used.users.iter().filter(|user| !reserved(&user.pod.uid)).count();
        if used.users.is_empty() && used.sent.is_none() && !used.is_to_be_cleared {
            self.uses.remove(name);
        } else {
            self.unwritten.insert(name.clone());
        }
        self.changed.insert(name.clone());
        let after = self.allocation(name).cloned();
        if before == after {
            return;
        }
        // Whoever had joined the old allocation has no part in another.
        if let Some(used) = self.uses.get_mut(name).filter(|_| before.is_some()) {
            (used.users, used.unreserved) = (Vec::new(), 0);
        }
        for (allocation, has) in [(before, false), (after, true)] {
            for device in allocation.iter().flat_map(|allocation| &allocation.devices) {
                self.by_device.set(device, name, has);
                self.changed.extend(self.by_device.of(device).cloned());
                self.changed_devices.push(device.clone());
            }
        }
    }
}

impl Use {
    fn needed_change(&self, claim: &ResourceClaim) -> Option<ClaimChange> {
        if self.is_to_be_cleared {
            return Some(ClaimChange::Deallocate);
        }
        let unreserved =
            |user: &&User| user.needs_reservation && !claim.reserved_for.contains(&user.pod.uid);
        let pods: Vec<_> =
            self.users.iter().filter(unreserved).map(|user| user.pod.clone()).collect();
        let allocation = self.booking.as_ref().map(|booking| booking.json.clone());
        if pods.is_empty()
            || claim.is_deleting
            || claim.allocation.is_none() && allocation.is_none()
        {
            None
        } else if allocation.is_some() && !claim.has_finalizer {
            Some(ClaimChange::AddFinalizer)
        } else {
            Some(ClaimChange::Reserve { allocation, pods })
        }
    }
}
