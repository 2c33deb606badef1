//! What the configuration settles for pods, and the names that the scheduler knows their world by.

pub use crate::spec::KubernetesSettings as Options;
pub use crate::spec::pods::{
    NAMESPACE_LABEL, NAMESPACE_TAG, NODE_NAME_LABEL, OTHERS_QUEUE, PORT_PREFIX, RECOVERY_QUEUE,
    TAINT_PREFIX, system_identity,
};
