//! Queues: which work they take, and which of it the Partition may see.
//!
//! - `hierarchy` has a partition's queues, and `admission` decides which of them takes an app, if any.
//! - `state` is one leaf's actor: its apps, its usage, and what it has learnt from ended apps.
//! - `eligibility` decides which waiting tasks that actor offers to the Partition.
//!
//! Maximums on what runs at once (`max`, `max_apps` and `limits`) span several leaves and depend on
//! the fair order, so the Partition checks them when a request's turn comes.

mod actor;
mod admission;
mod eligibility;
mod hierarchy;
mod state;

pub(crate) use actor::QueueActor;
pub(crate) use admission::Destination;
pub(crate) use hierarchy::QueueHierarchy;
pub(crate) use state::Queue;

#[cfg(test)]
mod tests;
