//! The permanent history of apps, runs and nodes, in SQLite. A thread of its own writes it from the
//! records that the scheduler has committed, so scheduling never waits for it.

mod amounts;
pub mod backup;
mod daily;
mod database;
mod eligibility;
mod error;
mod feed;
mod follower;
mod hours;
mod progress;
mod reader;
mod recorder;
mod resumption;
mod retention;
mod rows;
mod samples;
#[cfg(test)]
mod tests;
mod thread;
mod timeline;
mod usage;
mod workload;
mod writer;

pub use self::database::{HISTORY_FILE, nanos, time};
pub use self::error::Error;
pub use self::feed::Feed;
pub use self::follower::Follower;
pub use self::hours::{ByResource, Hours};
pub use self::reader::Reader;
pub use self::samples::{Sampled, Samples};
pub use self::thread::History;
pub use self::timeline::{Line, Timeline};
pub use self::usage::{Report, Subject};
