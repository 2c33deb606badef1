//! Everything that users write and read: quantities, profiles, configuration, nodes and apps.
//!
//! Each is a serde type that serves TOML and JSON alike, with a `resolve` that checks it and turns
//! names and units into the scheduler's ids and integers. A new key is a field and a line there.

mod advice;
mod app;
mod balance;
mod budget;
mod catalog;
mod constraints;
pub mod dates;
mod decision;
mod delay;
mod differences;
mod document;
mod environment;
mod error;
mod fair_share;
pub(crate) mod file;
mod grant;
pub(crate) mod hash;
pub(crate) mod keyed;
mod kind;
mod kubernetes;
mod label;
mod launch;
mod life_cycle;
mod limits;
pub mod names;
mod node;
pub(crate) mod number;
mod overcommit;
mod partitions;
mod people;
mod placement;
pub mod pods;
mod quantity;
mod queues;
pub mod redaction;
mod server;
mod settings;
mod several;
pub(crate) mod size;
mod span;
mod submission;
pub(crate) mod table;
mod task;
mod tuning;
mod update;
mod warnings;
mod why;
pub mod wording;

pub use advice::{Peak, TELLING_RUN_MIN};
pub use app::{AppSpec, GANG_TASKS_MAX};
pub use balance::BalanceRecord;
pub use budget::PeriodName;
pub use catalog::{BaseUnits, Catalog};
pub use constraints::{AtMostSpec, NeighbourSpec, PreferSpec, Require, TierSpec};
pub use decision::{DecisionFacts, DecisionRecord, EvictionRecord, IncidentName};
pub use delay::DelaySpec;
pub use differences::differences;
pub use document::{Document, Table};
pub use environment::{environment, fingerprint};
pub use error::FieldError;
pub(crate) use error::{Within, check_count};
pub(crate) use keyed::Keyed;
pub use kind::Kind;
pub use kubernetes::{
    KubernetesSettings, PeerSettings, TenantTokens, check_namespace, check_pod_name,
};
pub use label::LabelValue;
pub use launch::check_environment;
pub use life_cycle::{ConditionName, DependencySpec, DependencyTable};
pub use limits::Limits;
pub use node::{LABELS_PER_NODE_MAX, NodeSpec};
pub use placement::RULES_MAX;
pub use quantity::{Amounts, Quantity};
pub use server::{ServerSettings, TlsFiles};
pub use settings::Settings;
pub use several::Several;
pub use span::{SPAN_MAX, Span, YEARS_MAX, clock_seconds};
pub use submission::Submission;
pub use task::TaskSpec;
pub use tuning::THREADS_MAX;
pub use update::UpdateSpec;
pub use why::{Why, headed_lines};
