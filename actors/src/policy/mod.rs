//! Pure decisions.

pub mod app_order;
pub mod compact;
pub mod delay;
pub mod fragmentation;
pub mod gang_search;
pub mod guarantee;
pub mod limits;
pub mod meter;
pub mod node_score;
pub mod patience;
pub mod peak;
pub mod placement;
pub mod pressure;
pub mod queue_order;
pub mod replica_spread;
pub mod run_length;
mod score;
pub mod victims;

pub use score::{RoundedScore, Score};
