//! Translates pods into the scheduler's apps and tasks, and its reasons into pod conditions.

mod apps;
pub mod conditions;
pub mod deadlines;
mod delay;
pub mod devices;
pub mod gangs;
pub mod group_status;
mod identity;
pub mod meters;
mod node_rules;
mod placeholder_pods;
pub mod pod_rules;
mod resources;
mod tasks;

pub use self::apps::AppKey;
pub use self::conditions::PodCondition;
pub use self::gangs::{GangKey, GangSpec};
pub use self::placeholder_pods::PlaceholderPod;
pub use self::tasks::{NodeNovelties, TaskSpec, Translator};
