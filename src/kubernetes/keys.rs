//! Label keys that stand for what is not a label in Kubernetes, such as a taint or a host port.
//! Each has a colon, which no key of Kubernetes' has.

use allotter_actors::model::Labels;

pub use super::options::{
    NAMESPACE_LABEL as NAMESPACE, NODE_NAME_LABEL as NODE_NAME, PORT_PREFIX as PORT, TAINT_PREFIX,
};
pub use crate::spec::pods::{CORDONED_LABEL as CORDONED, OF_NAMESPACE_PREFIX as OF_NAMESPACE};

pub const TERMINATING: &str = "pod:terminating";
/// On each placeholder for a part of `minResources`.
pub const SLICE: &str = "pod:slice";

/// The prefix of the key of each taint with this effect.
pub fn taints(effect: &str) -> String {
    format!("{TAINT_PREFIX}{effect}:")
}

/// The key of each of a node's taints.
pub fn taints_in(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.keys().filter_map(|key| Some(key.strip_prefix(TAINT_PREFIX)?.split_once(':')?.1))
}
