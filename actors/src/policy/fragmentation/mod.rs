//! The `fragmentation` node policy: a task goes where it least lowers what the free GPUs are worth
//! to the requests seen lately.

mod mix;
mod state;
mod tally;
#[cfg(test)]
mod tests;

pub use self::mix::{Mix, Rank};
pub use self::state::State;
pub use self::tally::{Audience, Tally};
