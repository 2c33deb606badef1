//! Limits on users and groups.

use miette::Result;

use super::access::{ANY, possible};
use super::amounts;
use crate::import::draft::{Limit, People, Queue, Remark};
use crate::import::quantities::{Declared, lower};
use crate::import::yaml::Node;

/// Adds them to the queue's.
pub fn read(list: &Node, queue: &mut Queue, declared: &mut Declared) -> Result<()> {
    for node in list.items()? {
        let keys = ["limit", "users", "groups", "maxresources", "maxapplications"];
        let [_, users, groups, max, max_apps] = node.fields(keys, &mut queue.remarks)?;
        let (users, groups) = (users.texts()?, groups.texts()?);
        let (max, max_apps) = (amounts::read(&max, declared)?, amounts::read_max_apps(&max_apps)?);
        if users.is_empty() && groups.is_empty() {
            return Err(node.fault("the limit has neither `users` nor `groups`"));
        }
        if max.is_empty() && max_apps.is_none() {
            return Err(node.fault("the limit has neither `maxresources` nor `maxapplications`"));
        }
        let [users, groups] = [users, groups].map(|list| possible(list, &mut queue.remarks));
        let limit = Limit { people: People { users, groups }, max, max_apps };
        if limit.people.groups.iter().any(|group| group == ANY) {
            bound_together(&limit, queue);
        }
        if limit.people != People::default() {
            queue.terms.limits.push(limit);
        }
    }
    Ok(())
}

/// YuniKorn's wildcard group is one pool, and ours is one for each group. Only the queue's own
/// quota can keep their sum within it.
fn bound_together(limit: &Limit, queue: &mut Queue) {
    let terms = &mut queue.terms;
    let before = (terms.max.clone(), terms.max_apps);
    for (name, most) in &limit.max {
        lower(&mut terms.max, name, most);
        if terms.guaranteed.contains_key(name) {
            lower(&mut terms.guaranteed, name, most);
        }
    }
    terms.max_apps = terms.max_apps.into_iter().chain(limit.max_apps).min();
    if before != (terms.max.clone(), terms.max_apps) {
        queue.remarks.push(Remark::Note(
            "YuniKorn's limit for the group \"*\" binds all other groups together, and here each \
             alone. So that they get no more, the queue's own quotas are lowered to it, which \
             binds the named groups too. Raise them if a limit for each group will do"
                .into(),
        ));
    }
}
