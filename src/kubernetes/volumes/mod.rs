//! Where a pod's claims let it run, and who uses which volume.

mod attached;
mod unbound;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use allotter_actors::model::Selector;

use self::attached::Attached;
pub use self::unbound::VolumeBinding;
use super::multimap::MultiMap;
use super::objects::{
    Attachment, Change, Claim, CsiDriver, CsiNode, Name, Pod, StorageCapacity, StorageClass,
    StorageUpdate, Volume, except_nodes,
};
use crate::spec::wording::quoted;

#[derive(Debug, Default)]
pub struct Volumes {
    claims: BTreeMap<Name, Claim>,
    volumes: BTreeMap<Name, Volume>,
    /// The volumes that are available and that were pre-bound to no claim when they were read.
    available: BTreeSet<Name>,
    /// By claim, the volumes that are bound or pre-bound to it.
    prebound: MultiMap<Name>,
    classes: BTreeMap<Name, StorageClass>,
    drivers: BTreeMap<Name, CsiDriver>,
    capacities: BTreeMap<Name, StorageCapacity>,
    csi_nodes: BTreeMap<Name, CsiNode>,
    attachments: BTreeMap<Name, Attachment>,
    attached: Attached,
    /// By claim, the pods that use it and have a node.
    users: MultiMap<Name>,
    /// By pod, the attachments that it is counted for.
    held: HashMap<Name, Vec<Attachment>>,
    changed: bool,
}

impl Volumes {
    /// Returns the claims that have changed, or whose volumes have.
    pub fn apply(&mut self, update: StorageUpdate) -> Vec<Name> {
        let mut claims = Vec::new();
        let mut changed = true;
        match update {
            StorageUpdate::Claims(change) => {
                return change.apply(&mut self.claims).into_iter().map(|(name, _)| name).collect();
            }
            StorageUpdate::Volumes(change) => claims = self.apply_volumes(change),
            StorageUpdate::StorageClasses(change) => {
                changed = !change.apply(&mut self.classes).is_empty()
            }
            StorageUpdate::Drivers(change) => changed = !change.apply(&mut self.drivers).is_empty(),
            StorageUpdate::Capacities(change) => {
                changed = !change.apply(&mut self.capacities).is_empty()
            }
            StorageUpdate::CsiNodes(change) => self.apply_csi_nodes(change),
            StorageUpdate::Attachments(change) => self.apply_attachments(change),
        }
        self.changed |= changed;
        claims
    }

    /// Whether the nodes that a pending pod's claims allow may have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Returns the claims whose volumes have changed.
    fn apply_volumes(&mut self, change: Change<Volume>) -> Vec<Name> {
        let mut claims = Vec::new();
        for (name, old) in change.apply(&mut self.volumes) {
            self.available.remove(&name);
            if let Some((claim, _)) = old.and_then(|old| old.claim) {
                self.prebound.remove(&claim, &name);
                claims.push(claim);
            }
            match self.volumes.get(&name) {
                Some(Volume { claim: Some((claim, _)), .. }) => {
                    self.prebound.insert(claim, &name);
                    claims.push(claim.clone());
                }
                Some(Volume { is_available: true, .. }) => _ = self.available.insert(name),
                _ => {}
            }
        }
        claims
    }

    fn apply_csi_nodes(&mut self, change: Change<CsiNode>) {
        for (node, old) in change.apply(&mut self.csi_nodes) {
            for driver in old.iter().flat_map(|old| old.0.keys()) {
                self.attached.limit(&node, driver, None);
            }
            for (driver, &limit) in self.csi_nodes.get(&node).into_iter().flat_map(|new| &new.0) {
                self.attached.limit(&node, driver, Some(limit));
            }
        }
    }

    fn apply_attachments(&mut self, change: Change<Attachment>) {
        for (name, old) in change.apply(&mut self.attachments) {
            if let Some(old) = &old {
                self.attached.count(old, -1);
            }
            if let Some(new) = self.attachments.get(&name) {
                self.attached.count(new, 1);
            }
        }
    }

    /// The selectors that the pod's node must match, or why it can have no node yet.
    pub fn node_selectors(&self, pod: &Pod) -> Result<Vec<Selector>, String> {
        let mut tests = Vec::new();
        for used in &pod.template.claims {
            let fault = |what: &str| format!("the claim {} {what}", quoted(&used.name));
            let claim = self.claims.get(&used.name).ok_or_else(|| fault("does not exist"))?;
            let is_exclusive = claim.storage.access_modes.iter().any(|it| it == "ReadWriteOncePod");
            if claim.is_terminating {
                return Err(fault("is being deleted"));
            } else if claim.is_lost {
                return Err(fault("has lost its volume"));
            } else if used.is_ephemeral && !claim.owners.iter().any(|uid| **uid == *pod.uid) {
                return Err(fault("was not made for this pod"));
            } else if is_exclusive && self.users.of(&used.name).any(|uid| *uid != pod.uid) {
                return Err(fault("is ReadWriteOncePod, and another pod uses it"));
            }
            tests.push(match &claim.volume {
                Some(volume) if claim.is_bound => {
                    let missing = || fault("is bound to a volume that does not exist");
                    self.volumes.get(volume).ok_or_else(missing)?.nodes.clone()
                }
                _ => self.nodes_for_claim(&used.name, claim).map_err(fault)?,
            });
        }
        let mut by_driver = BTreeMap::<_, Vec<_>>::new();
        for (driver, volume) in self.attachable(pod) {
            by_driver.entry(driver).or_default().push(volume);
        }
        let full = by_driver.iter().map(|(driver, all)| self.attached.too_full(driver, all));
        tests.extend(full.filter(|nodes| !nodes.is_empty()).map(except_nodes));
        Ok(tests)
    }

    /// Counts the pod's volumes, as they now are, as attached to the node.
    pub fn hold(&mut self, pod: &Pod, node: &Name) {
        if pod.template.claims.is_empty() {
            return;
        }
        self.uncount(pod);
        let on_node = |(driver, volume)| Attachment { node: node.clone(), driver, volume };
        let held: Vec<_> = self.attachable(pod).map(on_node).collect();
        held.iter().for_each(|attachment| self.attached.count(attachment, 1));
        pod.template.claims.iter().for_each(|used| self.users.insert(&used.name, &pod.uid));
        self.held.insert(pod.uid.clone(), held);
    }

    pub fn release(&mut self, pod: &Pod) {
        self.changed |= self.uncount(pod);
    }

    /// Returns whether the pod was counted.
    fn uncount(&mut self, pod: &Pod) -> bool {
        let Some(held) = self.held.remove(&pod.uid) else { return false };
        held.iter().for_each(|attachment| self.attached.count(attachment, -1));
        pod.template.claims.iter().for_each(|used| self.users.remove(&used.name, &pod.uid));
        true
    }

    /// The driver and the name of each of the pod's volumes. A volume that is yet to be made goes by its claim's name.
    fn attachable(&self, pod: &Pod) -> impl Iterator<Item = (Name, Name)> {
        pod.template.claims.iter().filter_map(|used| {
            let claim = self.claims.get(&used.name)?;
            match claim.volume.as_ref().and_then(|name| self.volumes.get_key_value(name)) {
                Some((name, volume)) => Some((volume.driver.clone()?, name.clone())),
                None => {
                    let class = self.classes.get(&*claim.storage.class)?;
                    Some((class.provisioner.clone()?, used.name.clone()))
                }
            }
        })
    }
}
