//! The Partition actor: picks tasks in fair order, checks their quotas and claims their nodes.
//!
//! It alone claims, because claims that race would hand scarce resources to whoever ran first.
//! Each module imports only those before it in this table:
//!
//! | Module | Holds |
//! |---|---|
//! | `state` | Accounting, pending requests, nodes and holds, and what is worth retrying |
//! | `checks` | The admission check and the node filter |
//! | `placement` | The choice of nodes for one task or a gang |
//! | `actions` | Allocate, backfill, preempt and lend, and the review of open gangs |
//! | `wake`, `round` | Which requests a round tries, and the order of its actions |
//! | `input`, `explain`, `audit_report`, `actor` | Messages in, and answers out |

mod actions;
mod actor;
mod audit_report;
mod checks;
mod explain;
mod input;
mod placement;
mod round;
mod state;
mod wake;

pub(crate) use self::actor::{PartitionActor, Question};
pub(crate) use self::checks::extension::Extension;
pub(crate) use self::explain::{BlockerSearch, Budget, Explainer, limit_bound, reached_limits};
pub(crate) use self::state::Partition;
