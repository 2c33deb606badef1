//! loom models of the node index. `docs/index.md` says what they check and how to run them deeper.

#![cfg(test)]

mod cluster;
mod explore;
mod index;
mod models;

// The index's files import from `crate::model`.
use allotter_actors::model;
