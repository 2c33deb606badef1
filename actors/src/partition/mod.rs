//! The Partition actor: picks tasks in fair order, checks their quotas and claims their nodes.
//!
//! It alone claims, because claims that race would hand scarce room to whoever ran first.

mod accounting;
mod actor;
mod adoption;
mod audit_report;
mod explain;
mod holds;
mod lending;
mod news;
mod nodes;
mod outsiders;
mod pending;
mod preemption;
mod round;
mod state;

pub(crate) use accounting::Loans;
pub(crate) use actor::{
    Adopt, Freed, Measured, NodeChanged, Offers, PartitionActor, Question, RunRound, Stopping,
};
pub(crate) use adoption::{Adoptee, Adoption};
pub(crate) use lending::{Overload, OverloadedTask};
pub(crate) use outsiders::ExternalTask;
pub(crate) use pending::{GangOffer, TaskRange};
pub(crate) use round::{Alarm, Decided};
pub(crate) use state::{Offer, Partition, PartitionChange};
