//! Steps: what `srun` runs inside a job.
//!
//! Each of the job's tasks has a step server. `srun` reserves a part of the job at the first task's,
//! and then has the server of each node start that node's ranks, over a connection to itself.

mod demand;
mod ledger;
mod output;
mod plan;
mod protocol;
pub mod rank;
mod relay;
pub mod server;
mod srun;
mod variables;

pub use self::srun::{WHOLE_JOB_VARIABLE, run};
