//! The Allotter scheduler. It has no sockets, files or wire formats: those are the edges' job.

pub mod index;
pub mod model;
pub mod policy;
