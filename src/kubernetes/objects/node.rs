//! Nodes.

use allotter_actors::model::Labels;
use serde::Deserialize;

use super::RawObject;
use super::amounts::{Amounts, Quantities, rounded};
use crate::kubernetes::keys;

/// With the value `true`, these keep the cluster autoscaler and Karpenter from removing a node.
pub const KEEP_ANNOTATIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// Lists those of [`KEEP_ANNOTATIONS`] that Allotter has set, and so may remove.
pub const HELD_ANNOTATION: &str = "allotter.dev/held";

#[derive(Debug, Default, PartialEq)]
pub struct Node {
    /// Its own labels, and those that stand for its name, its taints and a cordon.
    pub labels: Labels,
    pub allocatable: Amounts,
    pub scale_down: ScaleDown,
}

#[derive(Debug, Default, PartialEq)]
pub struct ScaleDown {
    /// Those of [`KEEP_ANNOTATIONS`] that the node has, with any value.
    pub present: Vec<&'static str>,
    /// The value of [`HELD_ANNOTATION`].
    pub ours: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    allocatable: Quantities,
}

impl Node {
    pub fn read(RawObject { metadata, spec, status }: RawObject<Spec, Status>) -> Self {
        let mut labels = metadata.labels.unwrap_or_default();
        labels.insert(keys::NODE_NAME.into(), metadata.name.unwrap_or_default());
        labels.extend(spec.unschedulable.then(|| (keys::CORDONED.into(), String::new())));
        for Taint { key, value, effect } in spec.taints {
            labels.insert(keys::taints(&effect) + &key, value);
        }
        let mut annotations = metadata.annotations.unwrap_or_default();
        let present =
            KEEP_ANNOTATIONS.into_iter().filter(|&key| annotations.contains_key(key)).collect();
        let scale_down = ScaleDown { present, ours: annotations.remove(HELD_ANNOTATION) };
        Self { labels, allocatable: rounded(status.allocatable), scale_down }
    }
}
