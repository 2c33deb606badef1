//! Which of a queue's limits bind a user.

use std::sync::Arc;

use crate::model::{Identity, Limit, People, Scope};

/// The position of each limit that applies, with whose use it counts. A limit that names a user or
/// a group replaces the wildcard for them.
pub fn applying_to(limits: &[Limit], identity: &Identity) -> Vec<(usize, Scope)> {
    let mut applying = Vec::new();
    let mut add = |names: fn(&People) -> &[String], name: &String, scope: fn(String) -> Scope| {
        let lists = |limit: &Limit, name: &str| names(&limit.people).iter().any(|n| n == name);
        let key = if limits.iter().any(|limit| lists(limit, name)) { name } else { People::ANY };
        for (position, limit) in limits.iter().enumerate() {
            let entry = lists(limit, key).then(|| (position, scope(name.clone())));
            // A group given twice must not be charged twice.
            applying.extend(entry.filter(|entry| !applying.contains(entry)));
        }
    };
    add(|people| &people.users, &identity.user, Scope::User);
    for group in &identity.groups {
        add(|people| &people.groups, group, Scope::Group);
    }
    applying
}

/// As [`applying_to`], for an app with several users. A group that they share counts once.
pub fn applying_to_any(limits: &[Limit], users: &[Arc<Identity>]) -> Vec<(usize, Scope)> {
    let mut applying = Vec::new();
    for entry in users.iter().flat_map(|user| applying_to(limits, user)) {
        if !applying.contains(&entry) {
            applying.push(entry);
        }
    }
    applying
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    fn applying(user: &str, groups: &[&str]) -> Vec<(usize, Scope)> {
        let limit = |users, groups| Limit {
            people: People { users: names(users), groups: names(groups) },
            ..Limit::default()
        };
        let limits = [limit(&["*"], &[]), limit(&["u1"], &[]), limit(&[], &["g1", "g2"])];
        applying_to(&limits, &Identity { user: user.into(), groups: names(groups) })
    }

    #[test]
    fn a_named_limit_replaces_the_wildcard() {
        assert_eq!(applying("u1", &[]), [(1, Scope::User("u1".into()))]);
        assert_eq!(applying("u2", &[]), [(0, Scope::User("u2".into()))]);
    }

    #[test]
    fn each_listed_group_counts_once() {
        let groups = [(2, Scope::Group("g2".into())), (2, Scope::Group("g1".into()))];
        assert_eq!(applying("u1", &["g2", "other", "g1", "g2"])[1..], groups);
    }
}
