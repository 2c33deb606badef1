//! The Allotter scheduler. It has no sockets, files or wire formats: those are the edges' job.
//!
//! Work enters as [`model::Command`]s, through a [`Scheduler`] on a server or an [`Engine`] in a
//! simulation, and what happens comes out as one ordered stream of [`model::Event`]s.

pub mod index;
pub mod model;
pub mod policy;
pub mod recovery;

mod application;
mod audit;
mod engine;
mod messages;
mod node;
mod partition;
mod queue;
mod registry;
mod runtime;
mod sync;

pub use audit::AuditError;
pub use engine::{
    BlockersQuery, ByPartition, Engine, ExplainQuery, Fork, MetersQuery, PartitionUsage, Query,
    Scheduler, Storage,
};
pub use registry::{TASKS_PER_APP_MAX, bytes_of};
