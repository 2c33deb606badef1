//! How the scheduler's work grows with the size of a cluster. The tests count steps, and use no clock.

mod backlog;
mod cluster;
mod compact;
mod cycles;
mod dependencies;
mod failed_plans;
mod fragmentation;
mod mix;
mod reclaim;
mod replicas;
