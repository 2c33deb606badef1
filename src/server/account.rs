//! The account that runs the server, which the admin token stands for.

use allotter_actors::model::Identity;
use nix::unistd::{Gid, Group, getegid, getgroups};

/// An id with no name, as is common in containers, is given as its number.
pub fn identity() -> Identity {
    let user = crate::agent::own_user();
    let mut gids = getgroups().unwrap_or_default();
    gids.retain(|&gid| gid != getegid());
    gids.insert(0, getegid());
    Identity { user, groups: gids.into_iter().map(group_name).collect() }
}

pub(super) fn group_name(gid: Gid) -> String {
    Group::from_gid(gid).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name)
}
