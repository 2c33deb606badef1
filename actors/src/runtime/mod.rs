//! What the four actors share in order to run: their threads and addresses, the step barrier, the
//! buffer of events and the batching of messages to and from the Nodes.

mod arbiters;
mod barrier;
mod batcher;
mod events_out;
mod handoff;
mod router;

pub(crate) use arbiters::{Arbiters, ThreadAssignment};
pub(crate) use batcher::Batcher;
pub(crate) use events_out::EventBuffer;
pub(crate) use router::{Envelope, Router, Shared};
