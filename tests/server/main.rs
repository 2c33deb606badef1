//! End-to-end tests of the built binary. Each has a server of its own, on a free loopback port.

mod accounts;
mod adoption;
mod agents;
mod callers;
mod commands;
mod confinement;
mod durability;
mod durability_files;
mod evictions;
mod fleet;
mod gangs;
mod harness;
mod limits;
mod manager;
mod placement;
mod processes;
mod refusals;
mod reloading;
mod running;
mod serving;
mod teams;
mod time_limits;
mod tls;
mod tokens;
mod users;
mod why;
