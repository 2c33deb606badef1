//! The pod that shows an autoscaler a missing member of a gang. No scheduler binds it, so it never runs.

use serde_json::{Map, Value, json};

use crate::kubernetes::objects::{PLACEHOLDER_SCHEDULER, PodTemplate, PodTerm};
use crate::spec::hash::sha256;

/// The placeholder pods of one group have the same value of this label.
const GROUP_LABEL: &str = "allotter.dev/placeholder";

const APART_TERMS_MAX: usize = 8;

/// The hexadecimal digits of the hash that names a group's pods.
const HASH_LENGTH: usize = 16;

/// Thousands of copies of larger node rules would fill etcd. Such a pod asks for a label that no node has instead.
const SPEC_BYTES_MAX: usize = 8192;
const TOO_LARGE_LABEL: &str = "allotter.dev/rules-too-large";

/// A pod without its name.
#[derive(Debug)]
pub struct PlaceholderPod {
    /// The same for every leader, and another once the manifest differs.
    pub name_prefix: String,
    pub manifest: Value,
}

impl PlaceholderPod {
    /// It has none of the member's labels, by which a tenant could put it under a selector of Allotter's namespace.
    /// Nor does it name its gang, since tenants who forward a port may list it.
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
        if spec.to_string().len() > SPEC_BYTES_MAX {
            spec["affinity"]["nodeAffinity"] = json!({});
            (spec["nodeSelector"], spec["tolerations"]) =
                (json!({ TOO_LARGE_LABEL: "" }), json!([]));
        }
        let gang = format!("{}/{gang}", member.namespace);
        let group = &sha256(&format!("{gang} {position} {spec}"))[..HASH_LENGTH];
        // Members that keep apart need a node each.
        let is_own = |term: &&PodTerm| {
            term.label_selector.as_ref().is_some_and(|it| it.selector().matches(&member.labels))
        };
        let apart = constraints
            .affinity
            .pod_anti_affinity
            .required
            .iter()
            .filter(is_own)
            .take(APART_TERMS_MAX);
        let selector = json!({ "matchLabels": { GROUP_LABEL: group } });
        let terms = apart
            .map(|term| json!({ "topologyKey": term.topology_key, "labelSelector": selector }));
        spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            terms.collect();
        let metadata = json!({ "labels": { GROUP_LABEL: group } });
        Self {
            name_prefix: format!("placeholder-{group}"),
            manifest: json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        }
    }
}
