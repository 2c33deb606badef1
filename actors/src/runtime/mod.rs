//! What the four actors share in order to run: their addresses, the journal and the step's clock.

mod arbiters;
mod journal;
mod letter;
mod post;

pub(crate) use arbiters::{Arbiters, Station};
pub(crate) use journal::Journal;
pub(crate) use letter::{InFlight, Letter};
pub(crate) use post::{Post, Shared, Wishes};
