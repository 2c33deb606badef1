//! The lock-free node index: every node's free resources, and the nodes in the order of a policy.
//!
//! A [`Writer`] changes a node's record and re-files that node alone. A [`Finder`] walks the order
//! and books tasks. `loom-tests` compiles these files, so they take what threads share from `sync`.

mod buckets;
mod changes;
mod finder;
mod growing;
mod indexes;
mod node_index;
mod place;
mod records;
mod search;
mod slots;
#[cfg(test)]
mod tests;
mod too_full;
mod writer;

pub use finder::Finder;
pub(crate) use indexes::Indexes;
pub use node_index::NodeIndex;
pub use place::NODES_MAX;
pub use search::Search;
pub use writer::Writer;
