//! Open gangs: those whose members come and go, as pods do.
//!
//! An open app has at most one, and may have other tasks beside it.
//!
//! - No member starts until every group's minimum can. A placeholder stands for a member that may
//!   not exist yet, and holds its node and its quota until a member replaces it.
//! - While any of its tasks runs, the members start one by one. Those that make up the minimum are
//!   tried ahead of all other work when they come, and so are placeholders that have lost their node.
//! - New terms may trade running placeholders for others, as when the size of the missing members becomes known.
//!   The new minimum is then tried ahead of all other work too.
//! - It is evicted as any gang is: elastic members first, and then whole. But losing a member in
//!   another way stops no other, since whoever made the members decides on that.
//! - It starts whole again once none of its tasks runs, or when it gets new placeholders while no member runs.

use std::sync::Arc;
use std::time::Duration;

use super::{Identity, TaskGroup};

#[derive(Clone, Debug)]
pub struct GangRequest {
    pub app: Arc<str>,
    pub groups: Vec<GangGroup>,
    pub timeouts: GangTimeouts,
}

#[derive(Clone, Debug)]
pub struct GangGroup {
    /// Members beyond this many are elastic.
    pub min: u32,
    /// The app gets `min` such tasks, whatever `count` says. Without it, the minimum waits for its members.
    pub placeholder: Option<TaskGroup>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GangTimeouts {
    /// How long after the gang's start its placeholders are dropped.
    pub placeholders: Duration,
    /// How long it waits to start whole. Its members are then ordinary tasks, unless its minimum is
    /// nominated. For ever if `None`.
    pub start: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct MemberRequest {
    pub app: Arc<str>,
    /// A position among the gang's groups. If there is no such group, the task is no member.
    pub gang_group: usize,
    /// The group's `count` is taken to be 1.
    pub group: TaskGroup,
    /// Who asks for it. They must be allowed to submit to the app's queue. Their limits count it only if
    /// they are the app's owner, or [a co-owner](super::Command::SetCoOwners).
    pub owner: Arc<Identity>,
}

/// What the actors know of a [`GangRequest`].
#[derive(Clone, Debug)]
pub(crate) struct GangTerms {
    /// The minimum of each of the gang's groups.
    pub mins: Vec<u32>,
    pub timeouts: GangTimeouts,
}

/// What a task is to an open gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GangRole {
    pub group: usize,
    pub is_placeholder: bool,
}

impl GangRole {
    pub fn member(group: usize) -> Self {
        Self { group, is_placeholder: false }
    }

    pub fn placeholder(group: usize) -> Self {
        Self { group, is_placeholder: true }
    }
}
