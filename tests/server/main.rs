//! End-to-end tests of the built binary. Each has a server of its own, on a free loopback port.

mod commands;
mod harness;
mod manager;
mod processes;
mod refusals;
mod running;
mod serving;
