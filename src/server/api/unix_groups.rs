//! The groups of Unix accounts, for tokens that take theirs from there.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::http::StatusCode;
use allotter_actors::model::Identity;
use nix::unistd::{User, getgrouplist};
use parking_lot::Mutex;

use super::{Problem, blocking};
use crate::server::account::group_name;
use crate::spec::names;
use crate::spec::wording::quoted;

/// The user database may be a directory on another machine, so it is not asked for every call.
const KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct UnixGroups {
    by_user: Mutex<HashMap<String, Known>>,
}

#[derive(Clone, Debug)]
struct Known {
    groups: Arc<[String]>,
    read_at: Instant,
}

impl UnixGroups {
    /// The account's groups, the primary one first, and then the token's own. With no answer the call
    /// fails, since a user without their groups would pass those groups' limits.
    pub async fn add_to(&self, own: &Identity) -> Result<Identity, Problem> {
        let user = own.user.clone();
        let known = self.by_user.lock().get(&user).cloned();
        let groups = match known.filter(|known| known.read_at.elapsed() < KEPT_FOR) {
            Some(known) => known.groups,
            None => {
                let name = user.clone();
                let groups: Arc<[_]> =
                    blocking(move || read(&name, StatusCode::FORBIDDEN)).await?.into();
                let known = Known { groups: Arc::clone(&groups), read_at: Instant::now() };
                self.by_user.lock().insert(user.clone(), known);
                groups
            }
        };
        let further = own.groups.iter().filter(|group| !groups.contains(group));
        let identity = Identity { user, groups: groups.iter().chain(further).cloned().collect() };
        names::check_identity(&identity)?;
        Ok(identity)
    }
}

/// Blocks. `if_missing` is the status for a user who has no account.
pub(super) fn read(user: &str, if_missing: StatusCode) -> Result<Vec<String>, Problem> {
    let unreadable = |error| {
        let detail = format!("cannot read the groups of {}: {error}", quoted(user));
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    };
    let account = User::from_name(user).map_err(unreadable)?.ok_or_else(|| {
        let detail = format!("{} has no account on the server's machine", quoted(user));
        Problem::new(if_missing, detail).help("the token takes its groups from that account")
    })?;
    let name = CString::new(account.name).expect("it came from a C string");
    let mut ids = getgrouplist(&name, account.gid).map_err(unreadable)?;
    ids.sort_by_key(|&id| id != account.gid);
    Ok(ids.into_iter().map(|id| names::USER.escape(&group_name(id))).collect())
}
