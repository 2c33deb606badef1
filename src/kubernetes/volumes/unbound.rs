//! Claims that get a volume only once their pod has a node.

use allotter_actors::model::{Labels, Selector};

use super::Volumes;
use crate::kubernetes::objects::{Claim, Name, Pod, Volume, one_of};
use crate::kubernetes::rules::keys;

/// A change to an object at `version`, after which a controller binds the claim.
#[derive(Clone, Debug)]
pub enum Promise {
    Existing { volume: Name, version: String, claim: Name, claim_uid: String },
    New { claim: Name, version: String, node: Name },
}

impl Volumes {
    /// The nodes on which the claim could have a volume.
    pub(super) fn reach(&self, name: &Name, claim: &Claim) -> Result<Selector, &'static str> {
        let class = self.classes.get(&*claim.storage.class);
        if claim.volume.is_some() || !class.is_some_and(|class| class.waits_for_pod) {
            return Err("is not bound yet");
        }
        if let Some(volume) = self.meant_for(name, claim) {
            return Ok(volume.nodes.clone());
        }
        if let Some(node) = &claim.selected_node {
            let allowed = class.and_then(|class| class.nodes.clone());
            let tests = [one_of(keys::NODE_NAME, [node])].into_iter().chain(allowed);
            return Ok(Selector::All(tests.collect()));
        }
        let mut places: Vec<_> = self.suiting(claim).map(|(_, it)| it.nodes.clone()).collect();
        places.dedup();
        places.extend(self.can_make(claim));
        if places.is_empty() {
            return Err("matches no available volume, and its class makes none");
        }
        Ok(Selector::Any(places))
    }

    /// Finds each unbound claim a volume on the node, and takes it as done. `None` if that cannot be.
    pub fn promise(&mut self, pod: &Pod, node: &Name, labels: &Labels) -> Option<Vec<Promise>> {
        let mut claims: Vec<_> = self.unbound(pod).filter(|it| !self.is_promised(it)).collect();
        claims.sort_by_key(|(_, claim)| claim.storage.size);
        let (mut promises, mut taken) = (Vec::new(), Vec::new());
        for (name, claim) in claims {
            let near = self.suiting(claim).filter(|(_, volume)| volume.nodes.matches(labels));
            let free = near.filter(|(name, _)| !taken.contains(name));
            promises.push(match free.min_by_key(|(_, volume)| volume.storage.size) {
                Some((volume, Volume { version, .. })) => {
                    taken.push(volume);
                    Promise::Existing {
                        volume: volume.clone(),
                        version: version.clone(),
                        claim: name.clone(),
                        claim_uid: claim.uid.clone(),
                    }
                }
                None if self.can_make(claim)?.matches(labels) => Promise::New {
                    claim: name.clone(),
                    version: claim.version.clone(),
                    node: node.clone(),
                },
                None => return None,
            });
        }
        promises.iter().for_each(|promise| self.assume(promise, true));
        Some(promises)
    }

    /// Changes the copy that is kept here, or changes it back, unless a newer one has come.
    pub fn assume(&mut self, promise: &Promise, kept: bool) {
        match promise {
            Promise::Existing { volume: name, version, claim, claim_uid } => {
                if let Some(volume) = self.volumes.get_mut(name).filter(|it| it.version == *version)
                {
                    volume.claim = kept.then(|| (claim.clone(), Some(claim_uid.clone())));
                    if kept {
                        self.meant.insert(claim, name)
                    } else {
                        self.meant.remove(claim, name)
                    }
                }
            }
            Promise::New { claim, version, node } => {
                if let Some(claim) = self.claims.get_mut(claim).filter(|it| it.version == *version)
                {
                    claim.selected_node = kept.then(|| node.clone());
                }
            }
        }
    }

    /// A claim that the pod still waits for.
    pub fn awaited<'a>(&'a self, pod: &'a Pod) -> Option<&'a Name> {
        self.unbound(pod).next().map(|(name, _)| name)
    }

    /// A provisioner that gives up on a node takes its name off the claim.
    pub fn promises_stand(&self, pod: &Pod) -> bool {
        self.unbound(pod).all(|claim| self.is_promised(&claim))
    }

    fn unbound<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Name, &'a Claim)> {
        let claims = pod.traits.claims.iter();
        let known = claims.filter_map(|used| self.claims.get_key_value(&used.name));
        known.filter(|(_, claim)| !claim.is_bound)
    }

    fn is_promised(&self, &(name, claim): &(&Name, &Claim)) -> bool {
        claim.selected_node.is_some() || self.meant_for(name, claim).is_some()
    }

    fn meant_for(&self, name: &Name, claim: &Claim) -> Option<&Volume> {
        self.meant.of(name).filter_map(|volume| self.volumes.get(volume)).find(|volume| {
            let uid = volume.claim.as_ref().and_then(|(_, uid)| uid.as_ref());
            uid.is_none_or(|uid| *uid == claim.uid) && volume.storage.serves(&claim.storage)
        })
    }

    fn suiting<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = (&'a Name, &'a Volume)> {
        self.spare.iter().map(|name| (name, &self.volumes[name])).filter(|(_, volume)| {
            volume.claim.is_none()
                && volume.storage.serves(&claim.storage)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        })
    }

    /// The nodes for which its class can make a volume, if it makes any.
    fn can_make(&self, Claim { storage, .. }: &Claim) -> Option<Selector> {
        let class = self.classes.get(&*storage.class)?;
        let driver = self.drivers.get(class.provisioner.as_ref()?);
        let roomy = driver.filter(|driver| driver.reports_capacity).map(|_| {
            let own = self.capacities.values().filter(|capacity| capacity.class == storage.class);
            let enough = own.filter(|capacity| capacity.largest >= storage.size);
            Selector::Any(enough.filter_map(|capacity| capacity.nodes.clone()).collect())
        });
        Some(Selector::All(class.nodes.clone().into_iter().chain(roomy).collect()))
    }
}
