//! What the four actors share in order to run: their threads and addresses, the step barrier, the
//! buffer of events and the batching of messages to and from the Nodes.

mod arbiters;
mod barrier;
mod batcher;
mod event_buffer;
mod handoff;
mod router;

pub(crate) use arbiters::{Arbiters, ThreadAssignment};
pub(crate) use batcher::Batcher;
pub(crate) use event_buffer::EventBuffer;
pub(crate) use router::{Envelope, NodeAddress, NodeHandler, Router, Shared};
