//! `WaitForFirstConsumer` claims, which get a volume only once their pod has a node.

use allotter_actors::model::{Labels, Selector};

use super::Volumes;
use crate::kubernetes::keys;
use crate::kubernetes::objects::{Claim, Name, Pod, Volume, one_of};

/// A change to an object at `version`, after which a controller binds the claim.
#[derive(Clone, Debug)]
pub enum VolumeBinding {
    Existing { volume: Name, version: String, claim: Name, claim_uid: String },
    New { claim: Name, version: String, node: Name },
}

impl Volumes {
    /// The nodes on which the claim could have a volume.
    pub(super) fn nodes_for_claim(
        &self,
        name: &Name,
        claim: &Claim,
    ) -> Result<Selector, &'static str> {
        let class = self.classes.get(&*claim.storage.class);
        if claim.volume.is_some() || !class.is_some_and(|class| class.waits_for_pod) {
            return Err("is not bound yet");
        }
        if let Some(volume) = self.prebound_to(name, claim) {
            return Ok(volume.nodes.clone());
        }
        if let Some(node) = &claim.selected_node {
            let allowed = class.and_then(|class| class.nodes.clone());
            let tests = [one_of(keys::NODE_NAME, [node])].into_iter().chain(allowed);
            return Ok(Selector::All(tests.collect()));
        }
        let mut selectors: Vec<_> =
            self.matching_volumes(claim).map(|(_, it)| it.nodes.clone()).collect();
        selectors.dedup();
        selectors.extend(self.provisionable_on(claim));
        if selectors.is_empty() {
            return Err("matches no available volume, and its class makes none");
        }
        Ok(Selector::Any(selectors))
    }

    /// Finds each unbound claim a volume on the node, and assumes the bindings. `None` if one has none.
    pub fn assume_bindings(
        &mut self,
        pod: &Pod,
        node: &Name,
        labels: &Labels,
    ) -> Option<Vec<VolumeBinding>> {
        let mut claims: Vec<_> = self.unbound(pod).filter(|it| !self.has_binding(it)).collect();
        claims.sort_by_key(|(_, claim)| claim.storage.size);
        let (mut bindings, mut taken) = (Vec::new(), Vec::new());
        for (name, claim) in claims {
            let near =
                self.matching_volumes(claim).filter(|(_, volume)| volume.nodes.matches(labels));
            let free = near.filter(|(name, _)| !taken.contains(name));
            bindings.push(match free.min_by_key(|(_, volume)| volume.storage.size) {
                Some((volume, Volume { version, .. })) => {
                    taken.push(volume);
                    VolumeBinding::Existing {
                        volume: volume.clone(),
                        version: version.clone(),
                        claim: name.clone(),
                        claim_uid: claim.uid.clone(),
                    }
                }
                None if self.provisionable_on(claim)?.matches(labels) => VolumeBinding::New {
                    claim: name.clone(),
                    version: claim.version.clone(),
                    node: node.clone(),
                },
                None => return None,
            });
        }
        bindings.iter().for_each(|binding| self.assume(binding, true));
        Some(bindings)
    }

    /// Applies the binding to the cached object, or reverts it, unless a newer version has been seen.
    pub fn assume(&mut self, binding: &VolumeBinding, assumed: bool) {
        match binding {
            VolumeBinding::Existing { volume: name, version, claim, claim_uid } => {
                if let Some(volume) = self.volumes.get_mut(name).filter(|it| it.version == *version)
                {
                    volume.claim = assumed.then(|| (claim.clone(), Some(claim_uid.clone())));
                    if assumed {
                        self.prebound.insert(claim, name)
                    } else {
                        self.prebound.remove(claim, name)
                    }
                }
            }
            VolumeBinding::New { claim, version, node } => {
                if let Some(claim) = self.claims.get_mut(claim).filter(|it| it.version == *version)
                {
                    claim.selected_node = assumed.then(|| node.clone());
                }
            }
        }
    }

    /// A claim that the pod still waits for.
    pub fn unbound_claim<'a>(&'a self, pod: &'a Pod) -> Option<&'a Name> {
        self.unbound(pod).next().map(|(name, _)| name)
    }

    /// Whether each unbound claim still has its binding. A provisioner that fails on a node removes it.
    pub fn bindings_hold(&self, pod: &Pod) -> bool {
        self.unbound(pod).all(|claim| self.has_binding(&claim))
    }

    fn unbound<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Name, &'a Claim)> {
        let claims = pod.template.claims.iter();
        let known = claims.filter_map(|used| self.claims.get_key_value(&used.name));
        known.filter(|(_, claim)| !claim.is_bound)
    }

    fn has_binding(&self, &(name, claim): &(&Name, &Claim)) -> bool {
        claim.selected_node.is_some() || self.prebound_to(name, claim).is_some()
    }

    fn prebound_to(&self, name: &Name, claim: &Claim) -> Option<&Volume> {
        self.prebound.of(name).filter_map(|volume| self.volumes.get(volume)).find(|volume| {
            let uid = volume.claim.as_ref().and_then(|(_, uid)| uid.as_ref());
            uid.is_none_or(|uid| *uid == claim.uid) && volume.storage.serves(&claim.storage)
        })
    }

    fn matching_volumes<'a>(
        &'a self,
        claim: &'a Claim,
    ) -> impl Iterator<Item = (&'a Name, &'a Volume)> {
        self.available.iter().map(|name| (name, &self.volumes[name])).filter(|(_, volume)| {
            volume.claim.is_none()
                && volume.storage.serves(&claim.storage)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        })
    }

    /// The nodes for which its class can make a volume, if it makes any.
    fn provisionable_on(&self, Claim { storage, .. }: &Claim) -> Option<Selector> {
        let class = self.classes.get(&*storage.class)?;
        let driver = self.drivers.get(class.provisioner.as_ref()?);
        let with_capacity = driver.filter(|driver| driver.reports_capacity).map(|_| {
            let own = self.capacities.values().filter(|capacity| capacity.class == storage.class);
            let enough = own.filter(|capacity| capacity.largest >= storage.size);
            Selector::Any(enough.filter_map(|capacity| capacity.nodes.clone()).collect())
        });
        Some(Selector::All(class.nodes.clone().into_iter().chain(with_capacity).collect()))
    }
}
