//! Nodes.

use allotter_actors::model::Labels;
use serde::Deserialize;

use super::RawObject;
use super::amounts::{Amounts, Quantities, rounded};
use crate::kubernetes::keys;

#[derive(Debug, PartialEq)]
pub struct Node {
    /// Its own labels, and those that stand for its name, its taints and a cordon.
    pub labels: Labels,
    pub allocatable: Amounts,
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
        Self { labels, allocatable: rounded(status.allocatable) }
    }
}
