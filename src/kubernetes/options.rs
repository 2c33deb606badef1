//! The `[kubernetes]` settings, and the queue and label names that the configuration shares with the adapter.

pub use crate::spec::KubernetesSettings as Options;
pub use crate::spec::pods::{
    NAMESPACE_LABEL, NODE_NAME_LABEL, OTHERS_QUEUE, PORT_PREFIX, RECOVERY_QUEUE, TAINT_PREFIX,
    system_identity,
};
