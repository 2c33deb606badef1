//! Access lists, which both schedulers write alike and open to everyone at the root by default.

use std::collections::HashSet;

use miette::Result;

use super::xml::Setting;
use crate::import::draft::{Draft, People, Remark, is_nameable};

pub fn read(setting: Option<&Setting>, remarks: &mut Vec<Remark>) -> Result<Option<People>> {
    let Some(setting) = setting else { return Ok(None) };
    // Only a whole list is a wildcard, and the users end at the first space.
    if setting.raw.splitn(2, ' ').any(|list| list.trim() == "*") {
        return Ok(Some(People::from_acl("*")));
    }
    if !setting.text().is_empty() && setting.raw.trim_end().contains('\n') {
        return Err(setting.fault(
            "with a line break it is unclear which are users and which groups: \
             write `users groups` on one line",
        ));
    }
    let mut people = People::from_acl(&setting.raw);
    for list in [&mut people.users, &mut people.groups] {
        list.retain(|name| is_nameable(name, remarks));
    }
    Ok(Some(people))
}

/// Says where YARN's defaults at the root gave more than the result does.
pub fn note_defaults(draft: &mut Draft) {
    let Some(root) = draft.queues.first() else { return };
    let everyone = People::from_acl("*");
    let lists = draft.queues.iter().filter_map(|queue| queue.terms.submit.as_ref());
    let restricts = lists.into_iter().any(|list| *list != everyone);
    if root.terms.submit.is_none() && restricts {
        draft.remarks.push(Remark::Note(
            "root has no submit list, so YARN let everyone submit to every queue; here the \
             queues' own lists hold, unless you give root submit = { users = [\"*\"] }"
                .into(),
        ));
    }
    if root.terms.admin.is_none() {
        draft.remarks.push(Remark::Note(
            "root has no admin list, which in YARN lets everyone manage every app and submit \
             anywhere; here only those who are listed may"
                .into(),
        ));
    }
}

/// The cluster's administrators are those of each root, unless that would let them submit where
/// YARN did not.
pub fn add_administrators(people: &People, draft: &mut Draft) {
    let restricts =
        |list: &Option<People>| list.as_ref().is_some_and(|list| *list != People::from_acl("*"));
    if draft
        .queues
        .first()
        .is_some_and(|root| restricts(&root.terms.submit) && restricts(&root.terms.admin))
    {
        let text = "yarn.admin.acl is left out, since a queue's admins may also submit here: give them admins' tokens";
        return draft.remarks.push(Remark::Note(text.into()));
    }
    for root in draft.queues.iter_mut().filter(|queue| queue.name == "root") {
        let admin = root.terms.admin.get_or_insert_default();
        for (list, more) in [(&mut admin.users, &people.users), (&mut admin.groups, &people.groups)]
        {
            let mut seen = HashSet::new();
            list.extend(more.iter().cloned());
            list.retain(|name| seen.insert(name.clone()));
        }
    }
}
