//! What the four actors share in order to run: their addresses, the buffer and the step's clock.

mod arbiters;
mod batcher;
mod envelope;
mod events_out;
mod router;

pub(crate) use arbiters::{Arbiters, ThreadAssignment};
pub(crate) use batcher::Batcher;
pub(crate) use envelope::{Envelope, InFlight};
pub(crate) use events_out::EventBuffer;
pub(crate) use router::{Router, Shared};
