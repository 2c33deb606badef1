//! Translates pods into the scheduler's apps and tasks, and its reasons into pod conditions.

mod apps;
pub mod conditions;
mod gangs;
mod identity;
pub mod meters;
mod node_rules;
pub mod pod_rules;
mod resources;
mod tasks;

pub use self::apps::{AppKey, GangKey};
pub use self::conditions::PodCondition;
pub use self::gangs::GangSpec;
pub use self::tasks::{NodeNovelties, TaskSpec, Translator};
