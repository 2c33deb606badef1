//! A placement rule's `filter`: whose apps the rule applies to.

use miette::Result;

use super::access::{ANY, possible};
use crate::import::draft::{People, Remark};
use crate::import::yaml::Node;

/// A lone name with one of these is a regular expression.
const SPECIAL: [char; 11] = ['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|'];

#[derive(Clone, PartialEq)]
pub enum Filter {
    Everyone,
    Only(People),
    Except(People),
    /// These people, and others who cannot be listed.
    AtLeast(People),
}

impl Filter {
    pub fn read(node: &Node, remarks: &mut Vec<Remark>) -> Result<Self> {
        let [kind, users, groups] = node.fields(["type", "users", "groups"], remarks)?;
        let denies = match kind.text()?.as_str() {
            "deny" => true,
            other if other.is_empty() || other.eq_ignore_ascii_case("allow") => false,
            // YuniKorn accepts `Deny`, and then allows.
            _ => return Err(kind.fault("write `allow` or `deny`, in lower case")),
        };
        let (users, groups) = (users.texts()?, groups.texts()?);
        let matches_all =
            matches!(&users[..], [one] if [".*", ".+", "^.*$", ANY].contains(&&**one));
        if matches_all || users.is_empty() && groups.is_empty() {
            return Ok(if denies { Self::Only(People::default()) } else { Self::Everyone });
        }
        let lists = [users, groups].map(names);
        let is_whole = lists.iter().all(Option::is_some);
        let [users, groups] = lists.map(|list| possible(list.unwrap_or_default(), remarks));
        let people = People { users, groups };
        Ok(match (denies, is_whole) {
            (false, true) => Self::Only(people),
            (false, false) => Self::AtLeast(people),
            (true, true) if people == People::default() => Self::Everyone,
            (true, true) => Self::Except(people),
            (true, false) => Self::AtLeast(People::default()),
        })
    }

    /// The filter of those who pass both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everyone, one) | (one, Self::Everyone) => one,
            (one, other) if one == other => one,
            (Self::Only(mut one), Self::Only(other)) => {
                let is_whole = one.groups.is_empty() && other.groups.is_empty();
                for (list, others) in
                    [(&mut one.users, other.users), (&mut one.groups, other.groups)]
                {
                    let others = std::collections::HashSet::<String>::from_iter(others);
                    list.retain(|name| others.contains(name));
                }
                if is_whole { Self::Only(one) } else { Self::AtLeast(one) }
            }
            _ => Self::AtLeast(People::default()),
        }
    }
}

/// `None` for a regular expression, unless it only lists names, as `^(ann|bob)$` does.
fn names(mut list: Vec<String>) -> Option<Vec<String>> {
    let pattern = match &list[..] {
        [one] if one.contains(SPECIAL) => one.strip_prefix('^')?.strip_suffix('$')?,
        _ => {
            // In a list it is no wildcard to YuniKorn, but it would be one here.
            list.retain(|name| name != ANY);
            return Some(list);
        }
    };
    let names = match pattern.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(choices) => choices.split('|').collect(),
        None => vec![pattern],
    };
    let literal = |name: &str| !name.contains(SPECIAL) && !name.contains(['.', '\\']);
    names.into_iter().map(|name| literal(name).then(|| name.into())).collect()
}
