//! The edges of Allotter: everything between users and the scheduler in `allotter-actors`.

pub mod agent;
pub mod bench;
pub mod cli;
pub mod client;
pub mod data_dir;
pub mod demo;
#[cfg(test)]
mod fuzz;
pub mod history;
pub mod import;
pub mod kubernetes;
pub mod server;
pub mod simulate;
pub mod spec;
pub mod store;
pub mod wire;
