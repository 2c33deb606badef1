//! Chooses nodes for a request that has been admitted. [`request::place`] is the way in.
//!
//! A `binding` is the backfill holds whose resources the request must leave alone, and the maintenance windows
//! that it would run into.

pub(super) mod compact;
pub(super) mod delay;
pub(super) mod forecast;
pub(super) mod gang;
pub(super) mod locality;
pub(super) mod overlay;
pub(super) mod request;
pub(super) mod task;
pub(super) mod tiers;
pub(super) mod topology;
pub(super) mod whole_nodes;
