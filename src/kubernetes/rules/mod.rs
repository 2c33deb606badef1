//! Turns Kubernetes' rules about nodes and other pods into the scheduler's.

pub mod nodes;
pub mod pods;

/// The labels that stand for what is no label in Kubernetes. None of its own has a colon.
pub mod keys {
    pub use crate::kubernetes::options::{
        NAMESPACE_LABEL as NAMESPACE, NODE_NAME_LABEL as NODE_NAME, PORT_PREFIX as PORT,
        TAINT_PREFIX,
    };

    pub const CORDONED: &str = "node:cordoned";
    pub const TERMINATING: &str = "pod:terminating";
    /// Before each label of a pod's namespace.
    pub const OF_NAMESPACE: &str = "namespace:";

    /// Before the key of each taint with this effect.
    pub fn taints(effect: &str) -> String {
        format!("{TAINT_PREFIX}{effect}:")
    }
}
