//! The Partition actor: picks tasks in fair order, checks their quotas and claims their nodes.
//!
//! It alone claims, because claims that race would hand scarce room to whoever ran first.

mod account;
mod actor;
mod adoption;
mod books;
mod explain;
mod holds;
mod lending;
mod line;
mod news;
mod nodes;
mod outsiders;
mod preemption;
mod round;
mod state;

pub(crate) use actor::{
    Adopt, Freed, Measured, NodeChanged, Offers, PartitionActor, Question, Round, Stopping,
};
pub(crate) use adoption::{Adoptee, Adoption};
pub(crate) use books::Loans;
pub(crate) use lending::{Overload, Suspect};
pub(crate) use line::{GangOffer, Run};
pub(crate) use outsiders::Stray;
pub(crate) use round::{Alarm, Decided};
pub(crate) use state::{Offer, Partition, Reshape};
