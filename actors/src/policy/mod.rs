//! Pure decisions.

pub mod app_order;
pub mod node_score;
pub mod queue_order;
mod score;

pub use score::Score;
