//! Takes back the placements, not yet bound, that another scheduler's pod or a smaller node has
//! made invalid.

use std::collections::{BTreeSet, HashSet};

use allotter_actors::model::{Constraints, Resources};

use super::nodes::Nodes;
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::Translator;

#[derive(Debug, Default)]
pub struct Conflicts {
    /// Pods that have come to a node, or changed on it, by no decision of ours.
    external_pods: Vec<Name>,
    resized_nodes: BTreeSet<Name>,
}

impl Conflicts {
    pub fn note_external_pod(&mut self, uid: &Name, pods: &Pods) {
        if !pods.pending().is_empty() || !pods.tentative().is_empty() {
            self.external_pods.push(uid.clone());
        }
    }

    pub fn note_resized(&mut self, nodes: Vec<Name>) {
        self.resized_nodes.extend(nodes);
    }

    /// To be called once the scheduler knows of the changes, since it goes on placing until then.
    pub fn resolve(
        &mut self,
        pods: &mut Pods,
        nodes: &Nodes,
        cache: &mut ClusterCache,
        translator: &mut Translator,
    ) {
        let Self { external_pods, resized_nodes: mut maybe_overfull } = std::mem::take(self);
        if pods.tentative().is_empty() {
            return;
        }
        let (mut external_specs, mut any_has_claims) = (HashSet::new(), false);
        for state in external_pods.iter().filter_map(|uid| pods.get(uid)) {
            maybe_overfull.extend(state.pod.occupied_node().cloned());
            external_specs.insert(translator.running(&state.pod, &Resources::ZERO, cache));
            any_has_claims |= !state.pod.template.claims.is_empty();
        }
        if any_has_claims {
            // Reconciling a pod checks its volumes again.
            pods.mark_tentative_dirty();
        }
        let mut invalid = Vec::new();
        for node in &maybe_overfull {
            if !nodes.fits_its_pods(node, pods, translator) {
                let movable = pods.on_node(node).filter(|&uid| pods.tentative().contains(uid));
                invalid.extend(movable.cloned());
            }
        }
        external_specs.retain(|spec| *spec.constraints != Constraints::default());
        if !external_specs.is_empty() {
            let conflicts = |uid: &&Name| {
                let Some(task) = &pods[*uid].task else { return false };
                external_specs.iter().any(|external| {
                    external.may_conflict_with(&task.spec) || task.spec.may_conflict_with(external)
                })
            };
            invalid.extend(pods.tentative().iter().filter(conflicts).cloned());
        }
        for uid in &invalid {
            pods.resubmit(uid, cache);
        }
    }
}
