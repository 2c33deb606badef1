//! Lists of users and groups, as access lists, limits and placement rules give them.

use allotter_actors::model::People;
use serde::Deserialize;

use super::{FieldError, Within, names};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like { users = [...], groups = [...] }")]
pub(super) struct PeopleSpec {
    users: Vec<String>,
    groups: Vec<String>,
}

impl PeopleSpec {
    pub fn resolve(&self) -> Result<People, FieldError> {
        people(&self.users, &self.groups)
    }
}

/// Errors have the paths `users[N]` and `groups[N]`.
pub(super) fn people(users: &[String], groups: &[String]) -> Result<People, FieldError> {
    Ok(People { users: checked(users).within("users")?, groups: checked(groups).within("groups")? })
}

/// Checks the names and sorts them, so that a list means the same in any order.
fn checked(list: &[String]) -> Result<Vec<String>, FieldError> {
    for (position, name) in list.iter().enumerate().filter(|(_, name)| *name != People::ANY) {
        names::USER.check(name).within(format_args!("[{position}]"))?;
    }
    let mut list = list.to_vec();
    list.sort();
    list.dedup();
    Ok(list)
}
