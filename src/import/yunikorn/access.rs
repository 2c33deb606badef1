//! Access lists, and the names of users and groups.

use miette::Result;

use crate::import::draft::note_each;
use crate::import::draft::{People, Remark, is_nameable};
use crate::import::yaml::Node;

pub const ANY: &str = "*";

pub fn everyone() -> People {
    People::from_acl(ANY)
}

/// `None` if it grants nothing.
pub fn read(node: &Node, remarks: &mut Vec<Remark>) -> Result<Option<People>> {
    let acl = node.text()?;
    if acl.trim().is_empty() {
        return Ok(None);
    }
    if acl.trim_end().matches(' ').count() > 1 {
        return Err(node.fault("an ACL is `users groups`: two comma lists around one space"));
    }
    let mut people = People::from_acl(&acl);
    if people.users == [ANY] || people.groups == [ANY] {
        return Ok(Some(everyone()));
    }
    let is_user = |name: &str| is_name(name.strip_suffix('$').unwrap_or(name), "_.@-");
    let mut ignored: Vec<_> = people.users.extract_if(.., |name| !is_user(name)).collect();
    ignored.extend(people.groups.extract_if(.., |name| !is_name(name, "_-")));
    note_each(remarks, "YuniKorn ignores these names in an ACL, so they get no right", &ignored);
    Ok(Some(people).filter(|people| *people != People::default()))
}

fn is_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn possible(mut list: Vec<String>, remarks: &mut Vec<Remark>) -> Vec<String> {
    list.retain(|name| name == ANY || is_nameable(name, remarks));
    list
}
