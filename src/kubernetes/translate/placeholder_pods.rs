//! The pod that shows an autoscaler a missing member of a gang. No scheduler binds it, so it never runs.

use serde_json::{Map, Value, json};

use crate::kubernetes::objects::{PLACEHOLDER_SCHEDULER, PodTemplate, PodTerm};
use crate::spec::hash::sha256;

/// The placeholder pods of one group have the same value of this label.
const GROUP_LABEL: &str = "allotter.dev/placeholder";

/// The hexadecimal digits of the hash that names a group's pods.
const HASH_LENGTH: usize = 16;

/// A pod without its name.
#[derive(Debug)]
pub struct PlaceholderPod {
    /// The same for every leader, and another once the manifest differs.
    pub name_prefix: String,
    pub manifest: Value,
}

impl PlaceholderPod {
    /// It has none of the member's labels, by which a tenant could put it under a selector of Allotter's namespace.
    pub fn new(gang: &str, position: usize, member: &PodTemplate) -> Self {
        let constraints = &member.constraints;
        let quantity = |(name, amount): &(String, i64)| {
            (name.clone(), format!("{amount}{}", if name == "cpu" { "m" } else { "" }).into())
        };
        let requests: Map<_, _> = member.request.iter().map(quantity).collect();
        let mut spec = json!({
            "schedulerName": PLACEHOLDER_SCHEDULER,
            "automountServiceAccountToken": false,
            "nodeSelector": constraints.node_selector,
            "tolerations": constraints.tolerations,
            "affinity": { "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": constraints.affinity.node_affinity.required,
            } },
            "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [{
                "name": "placeholder",
                "image": "placeholder",
                "imagePullPolicy": "Never",
                "resources": { "requests": requests, "limits": requests },
                "securityContext": {
                    "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] },
                },
            }],
        });
        let gang = format!("{}/{gang}", member.namespace);
        let group = &sha256(&format!("{gang} {position} {spec}"))[..HASH_LENGTH];
        // Members that keep apart need a node each.
        let is_own = |term: &&PodTerm| {
            term.label_selector.as_ref().is_some_and(|it| it.selector().matches(&member.labels))
        };
        let apart = constraints.affinity.pod_anti_affinity.required.iter().filter(is_own);
        let selector = json!({ "matchLabels": { GROUP_LABEL: group } });
        let terms = apart
            .map(|term| json!({ "topologyKey": term.topology_key, "labelSelector": selector }));
        spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            terms.collect();
        let metadata = json!({
            "labels": { GROUP_LABEL: group },
            "annotations": { "allotter.dev/placeholder-for": gang },
        });
        Self {
            name_prefix: format!("placeholder-{group}"),
            manifest: json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        }
    }
}
