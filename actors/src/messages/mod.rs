//! What the actors send to each other. Each file holds the messages of one recipient, so that no
//! actor imports another.

mod application;
mod batcher;
mod inspection;
mod node;
mod partition;
mod queue;
mod round_request;

pub(crate) use application::{AppProgress, Instruction, RequeuedTasks, Resumed, ToApp};
pub(crate) use batcher::{Decided, Placed, ToBatcher};
pub(crate) use inspection::{Inspection, Reply};
pub(crate) use node::{NodeOrder, Sample, ToNode};
pub(crate) use partition::{
    Adoptee, Adoption, ExternalTask, GangOffer, Measured, Offer, Overload, OverloadedTask,
    PartitionChange, ToPartition,
};
pub(crate) use queue::{Change, RecoveredQueue, ToQueue, Withheld};
pub(crate) use round_request::{Alarm, RoundRequest};

pub(crate) use crate::model::TaskRange;
