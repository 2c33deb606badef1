//! The edges of Allotter: everything between users and the scheduler in `allotter-actors`.

pub mod agent;
pub mod api;
pub mod bench;
pub mod cli;
pub mod client;
mod console;
pub mod demo;
pub mod dispatch;
#[cfg(test)]
mod fuzz;
mod hash;
pub mod import;
pub mod kubernetes;
pub mod preview;
mod private;
pub mod server;
pub mod simulate;
pub mod spec;
pub mod store;
pub mod view;
