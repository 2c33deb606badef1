//! `allotter config import`, run as users run it.

mod harness;
mod yarn;
mod yunikorn;
mod yunikorn_files;
