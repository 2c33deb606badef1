//! Chooses the victims for one request. It changes nothing.
//!
//! [`rights`] says whose tasks may be taken, [`candidates`] which of a node's and at what cost, and
//! [`planner`] adds them until the request fits. [`strategies`] tries that in several ways, and
//! [`reprieve`] then spares any victim that is not needed.

mod candidates;
mod choice;
mod planner;
mod reprieve;
mod rights;
mod search;
mod strategies;

pub(super) use self::planner::Plan;
pub(super) use self::rights::PreemptionRights;
pub(in crate::partition) use self::search::VictimSearches;
pub(super) use self::strategies::PreemptionRequest;
