//! The edges of Allotter: everything between users and the scheduler in `allotter-actors`.

pub mod bench;
pub mod cli;
pub mod simulate;
pub mod spec;
