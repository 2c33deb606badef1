//! What a round can do. Each action is a function of the Partition's state and the [`Round`].
//!
//! | Action | Does |
//! |---|---|
//! | [`open_gangs`] | Asks for an open gang's minimum, gives its members the placeholders' nodes, and keeps its timeouts |
//! | [`allocate`] | Starts a request that passes admission and finds nodes |
//! | [`preempt`] | Chooses victims for one that does not, and nominates its nodes |
//! | [`backfill`] | Holds resources for it as they free, and lets shorter work use them meanwhile |
//! | [`lend`] | Starts opportunistic tasks in idle resources, promotes them, and evicts them under pressure |

pub(super) mod allocate;
pub(super) mod backfill;
mod context;
mod exclusive;
pub(super) mod fair_order;
mod fallbacks;
pub(super) mod lend;
pub(super) mod open_gangs;
pub(super) mod preempt;
pub(super) mod sizes;
mod turn_queue;

pub(super) use self::context::Round;
