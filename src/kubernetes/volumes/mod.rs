//! Where a pod's claims let it run, and who uses which volume.

mod attached;
mod unbound;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use allotter_actors::model::Selector;

use self::attached::Attached;
pub use self::unbound::VolumeBinding;
use super::multimap::MultiMap;
use super::objects::{
    Attachment, Change, Claim, CsiDriver, CsiNode, Name, Pod, StorageCapacity, StorageClass, Volume,
};
use super::rules::nodes::except;
use crate::spec::wording::quoted;

#[derive(Debug, Default)]
pub struct Volumes {
    claims: BTreeMap<Name, Claim>,
    volumes: BTreeMap<Name, Volume>,
    /// The volumes that are available and that no claim was meant for when they were read.
    available: BTreeSet<Name>,
    /// By claim, the volumes that are meant for it.
    prebound: MultiMap<Name>,
    pub classes: BTreeMap<Name, StorageClass>,
    pub drivers: BTreeMap<Name, CsiDriver>,
    pub capacities: BTreeMap<Name, StorageCapacity>,
    csi_nodes: BTreeMap<Name, CsiNode>,
    attachments: BTreeMap<Name, Attachment>,
    attached: Attached,
    /// By claim, the pods that use it and have a node.
    users: MultiMap<Name>,
    /// By pod.
    held: HashMap<Name, Vec<Attachment>>,
}

impl Volumes {
    /// Returns the claims that have changed.
    pub fn apply_claims(&mut self, change: Change<Claim>) -> Vec<Name> {
        change.apply(&mut self.claims).into_iter().map(|(name, _)| name).collect()
    }

    /// Returns the claims whose volumes have changed.
    pub fn apply_volumes(&mut self, change: Change<Volume>) -> Vec<Name> {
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

    pub fn apply_csi_nodes(&mut self, change: Change<CsiNode>) {
        for (node, old) in change.apply(&mut self.csi_nodes) {
            for driver in old.iter().flat_map(|old| old.0.keys()) {
                self.attached.limit(&node, driver, None);
            }
            for (driver, &limit) in self.csi_nodes.get(&node).into_iter().flat_map(|new| &new.0) {
                self.attached.limit(&node, driver, Some(limit));
            }
        }
    }

    pub fn apply_attachments(&mut self, change: Change<Attachment>) {
        for (name, old) in change.apply(&mut self.attachments) {
            old.inspect(|old| self.attached.count(old, -1));
            self.attachments.get(&name).inspect(|new| self.attached.count(new, 1));
        }
    }

    /// What its node must satisfy, or why it can have none yet.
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
        tests.extend(full.filter(|nodes| !nodes.is_empty()).map(except));
        Ok(tests)
    }

    /// Counts its volumes as they now are, on this node.
    pub fn hold(&mut self, pod: &Pod, node: &Name) {
        if pod.template.claims.is_empty() {
            return;
        }
        self.release(pod);
        let on_node = |(driver, volume)| Attachment { node: node.clone(), driver, volume };
        let held: Vec<_> = self.attachable(pod).map(on_node).collect();
        held.iter().for_each(|attachment| self.attached.count(attachment, 1));
        pod.template.claims.iter().for_each(|used| self.users.insert(&used.name, &pod.uid));
        self.held.insert(pod.uid.clone(), held);
    }

    /// Returns whether it held any.
    pub fn release(&mut self, pod: &Pod) -> bool {
        let Some(held) = self.held.remove(&pod.uid) else { return false };
        held.iter().for_each(|attachment| self.attached.count(attachment, -1));
        pod.template.claims.iter().for_each(|used| self.users.remove(&used.name, &pod.uid));
        true
    }

    /// Each with its driver. A volume that is yet to be made goes by its claim's name.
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
