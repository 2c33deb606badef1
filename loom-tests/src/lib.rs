//! loom models of the node index, the step barrier and the hand-off of freed tasks, on the source
//! files that the scheduler ships. `docs/index.md` says what they check and how to run them deeper.

#![cfg(test)]

#[path = "../../actors/src/runtime/barrier.rs"]
mod barrier;
mod cluster;
mod explore;
#[path = "../../actors/src/runtime/handoff.rs"]
mod handoff;
mod index;
mod models;
mod sync;

// The index's files import from `crate::model`.
use allotter_actors::model;
