//! `allotter config import`, run as users run it.

#[path = "../common/mod.rs"]
mod common;
mod harness;
mod volcano;
mod yarn;
mod yarn_capacity;
mod yarn_fair;
mod yarn_looser;
mod yarn_templates;
mod yunikorn;
mod yunikorn_files;
mod yunikorn_looser;
