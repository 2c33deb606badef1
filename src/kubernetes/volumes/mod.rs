//! Where a pod's claims let it run, and who uses which volume.

mod attached;
mod unbound;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use allotter_actors::model::Selector;

use self::attached::Attached;
pub use self::unbound::Promise;
use super::groups::Groups;
use super::objects::{
    Attachment, Capacity, Change, Claim, Driver, Limits, Name, Pod, StorageClass, Volume,
};
use super::rules::nodes::except;
use crate::spec::wording::quoted;

#[derive(Debug, Default)]
pub struct Volumes {
    claims: BTreeMap<Name, Claim>,
    volumes: BTreeMap<Name, Volume>,
    /// The volumes that are available and that no claim was meant for when they were read.
    spare: BTreeSet<Name>,
    /// By claim, the volumes that are meant for it.
    meant: Groups<Name>,
    pub classes: BTreeMap<Name, StorageClass>,
    pub drivers: BTreeMap<Name, Driver>,
    pub capacities: BTreeMap<Name, Capacity>,
    limits: BTreeMap<Name, Limits>,
    attachments: BTreeMap<Name, Attachment>,
    attached: Attached,
    /// By claim, the pods that use it and have a node.
    holders: Groups<Name>,
    /// By pod.
    held: HashMap<Name, Vec<Attachment>>,
}

impl Volumes {
    /// Returns the claims that have changed.
    pub fn see_claims(&mut self, change: Change<Claim>) -> Vec<Name> {
        change.apply(&mut self.claims).into_iter().map(|(name, _)| name).collect()
    }

    /// Returns the claims whose volumes have changed.
    pub fn see_volumes(&mut self, change: Change<Volume>) -> Vec<Name> {
        let mut claims = Vec::new();
        for (name, old) in change.apply(&mut self.volumes) {
            self.spare.remove(&name);
            if let Some((claim, _)) = old.and_then(|old| old.claim) {
                self.meant.remove(&claim, &name);
                claims.push(claim);
            }
            match self.volumes.get(&name) {
                Some(Volume { claim: Some((claim, _)), .. }) => {
                    self.meant.insert(claim, &name);
                    claims.push(claim.clone());
                }
                Some(Volume { is_available: true, .. }) => _ = self.spare.insert(name),
                _ => {}
            }
        }
        claims
    }

    pub fn see_limits(&mut self, change: Change<Limits>) {
        for (node, old) in change.apply(&mut self.limits) {
            for driver in old.iter().flat_map(|old| old.0.keys()) {
                self.attached.limit(&node, driver, None);
            }
            for (driver, &limit) in self.limits.get(&node).into_iter().flat_map(|new| &new.0) {
                self.attached.limit(&node, driver, Some(limit));
            }
        }
    }

    pub fn see_attachments(&mut self, change: Change<Attachment>) {
        for (name, old) in change.apply(&mut self.attachments) {
            old.inspect(|old| self.attached.count(old, -1));
            self.attachments.get(&name).inspect(|new| self.attached.count(new, 1));
        }
    }

    /// What its node must satisfy, or why it can have none yet.
    pub fn needs(&self, pod: &Pod) -> Result<Vec<Selector>, String> {
        let mut tests = Vec::new();
        for used in &pod.traits.claims {
            let fault = |what: &str| format!("the claim {} {what}", quoted(&used.name));
            let claim = self.claims.get(&used.name).ok_or_else(|| fault("does not exist"))?;
            let is_exclusive = claim.storage.access_modes.iter().any(|it| it == "ReadWriteOncePod");
            if claim.is_terminating {
                return Err(fault("is being deleted"));
            } else if claim.is_lost {
                return Err(fault("has lost its volume"));
            } else if used.is_ephemeral && !claim.owners.iter().any(|uid| **uid == *pod.uid) {
                return Err(fault("was not made for this pod"));
            } else if is_exclusive && self.holders.of(&used.name).any(|uid| *uid != pod.uid) {
                return Err(fault("is ReadWriteOncePod, and another pod uses it"));
            }
            tests.push(match &claim.volume {
                Some(volume) if claim.is_bound => {
                    let missing = || fault("is bound to a volume that does not exist");
                    self.volumes.get(volume).ok_or_else(missing)?.nodes.clone()
                }
                _ => self.reach(&used.name, claim).map_err(fault)?,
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
        if pod.traits.claims.is_empty() {
            return;
        }
        self.release(pod);
        let on_node = |(driver, volume)| Attachment { node: node.clone(), driver, volume };
        let held: Vec<_> = self.attachable(pod).map(on_node).collect();
        held.iter().for_each(|attachment| self.attached.count(attachment, 1));
        pod.traits.claims.iter().for_each(|used| self.holders.insert(&used.name, &pod.uid));
        self.held.insert(pod.uid.clone(), held);
    }

    /// Returns whether it held any.
    pub fn release(&mut self, pod: &Pod) -> bool {
        let Some(held) = self.held.remove(&pod.uid) else { return false };
        held.iter().for_each(|attachment| self.attached.count(attachment, -1));
        pod.traits.claims.iter().for_each(|used| self.holders.remove(&used.name, &pod.uid));
        true
    }

    /// Each with its driver. A volume that is yet to be made goes by its claim's name.
    fn attachable(&self, pod: &Pod) -> impl Iterator<Item = (Name, Name)> {
        pod.traits.claims.iter().filter_map(|used| {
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
