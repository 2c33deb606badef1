//! How the scheduler's work grows with the size of a cluster. The tests count steps, and use no clock.

mod cluster;
mod failed_plans;
mod fragmentation;
mod reclaim;
