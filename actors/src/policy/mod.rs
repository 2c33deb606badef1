//! Pure decisions.

pub mod node_score;
