//! Everything that users write and read: quantities, profiles, configuration, nodes and apps.
//!
//! Each is a serde type that serves TOML and JSON alike, with a `resolve` that checks it and turns
//! names and units into the scheduler's ids and integers. A new key is a field and a line there.

mod advice;
mod app;
mod catalog;
mod constraints;
mod decision;
mod delay;
mod differences;
mod document;
mod doubts;
mod error;
pub(crate) mod file;
mod grant;
pub(crate) mod keyed;
mod kind;
mod kubernetes;
mod label;
mod limits;
pub mod names;
mod node;
mod number;
mod overcommit;
mod partitions;
mod people;
mod placement;
pub mod pods;
mod quantity;
mod queues;
mod settings;
mod several;
mod span;
mod submission;
pub(crate) mod table;
mod why;
pub mod wording;

pub use advice::{Peak, TELLING_RUN_MIN};
pub use app::{AppSpec, GANG_TASKS_MAX, LAUNCH_BYTES_MAX, TaskSpec};
pub use catalog::{BaseUnits, Catalog};
pub use constraints::{AtMostSpec, NeighbourSpec, PreferSpec, Require, TierSpec};
pub use decision::{DecisionRecord, EvictionRecord};
pub use delay::DelaySpec;
pub use differences::differences;
pub use document::{Document, Table};
pub use error::FieldError;
pub(crate) use error::{Within, check_count};
pub(crate) use keyed::Keyed;
pub use kind::Kind;
pub use kubernetes::KubernetesSettings;
pub use label::LabelValue;
pub use limits::Limits;
pub use node::{LABELS_PER_NODE_MAX, NODES_AT_ONCE_MAX, NodeSpec};
pub use quantity::{Amounts, Quantity};
pub use settings::{ServerSettings, Settings, THREADS_MAX, TlsFiles};
pub use several::Several;
pub use span::{SPAN_MAX, Span, YEARS_MAX};
pub use submission::Submission;
pub use why::Why;
