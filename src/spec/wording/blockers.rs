//! What keeps a request waiting, in words.

use allotter_actors::model::{Blocker, NodeCensus, UNLIMITED};

use super::{budgets, counted, limit, places};
use crate::spec::Catalog;

pub fn blocker(blocker: &Blocker, catalog: &Catalog) -> String {
    match blocker {
        Blocker::Max { limit: name, resource, max: UNLIMITED, .. } => {
            format!(
                "{} would use more {} than can be counted",
                limit(name),
                catalog.name(*resource)
            )
        }
        Blocker::Max { limit: name, resource, asked, used, max } => {
            let [asked, used, max] = [asked, used, max].map(|&n| catalog.show(*resource, n));
            let (whose, name) = (limit(name), catalog.name(*resource));
            format!("{whose} uses {used} of its max of {max} {name}, and the app needs {asked}")
        }
        Blocker::MaxApps { limit: name, running, max } => {
            format!("{} runs {}, and its max_apps is {max}", limit(name), counted(*running, "app"))
        }
        Blocker::Budget { limit: name, balance, needed } => {
            budgets::exhausted(name, balance, *needed, catalog)
        }
        Blocker::QuotaHeld { limit: name, holder } => {
            format!("what is left under the max of {} is held for `{}`", limit(name), holder.app)
        }
        Blocker::NoNodeFits(None) => "no node has room".into(),
        Blocker::NoNodeFits(Some(census)) | Blocker::GangDoesNotFit { census, .. }
            if census.nodes == 0 =>
        {
            "the partition has no nodes".into()
        }
        Blocker::NoNodeFits(Some(census)) => {
            format!("0 of {} nodes fit{}", census.nodes, failures(census, catalog))
        }
        Blocker::GangDoesNotFit { tasks, needed, fitting, .. } if fitting >= needed => format!(
            "the gang needs {} at once: there is room for each of its groups, but not for all together",
            counted(*tasks, "task")
        ),
        Blocker::GangDoesNotFit { tasks, needed, fitting, census } if tasks > needed => format!(
            "the gang needs {} at once, {needed} of them of one kind, and there is room for {fitting} of that kind on {}{}",
            counted(*tasks, "task"),
            counted(census.nodes, "node"),
            failures(census, catalog)
        ),
        Blocker::GangDoesNotFit { needed, fitting, census, .. } => format!(
            "the gang needs {} at once, and there is room for {fitting} on {}{}",
            counted(*needed, "task"),
            counted(census.nodes, "node"),
            failures(census, catalog)
        ),
        Blocker::LocalityDelay { open, next, after } => places::holding_out(*open, *next, *after),
        Blocker::Reclaiming { stopping } => {
            format!(
                "room is booked for it, and it waits for {} to stop",
                counted(*stopping, "task")
            )
        }
        Blocker::Regrouping { stopping } => {
            format!(
                "its gang broke, and it waits for {} of its own to stop",
                counted(*stopping, "task")
            )
        }
        Blocker::TooFewMembers { members, min } => {
            format!("its gang needs {}, and {members} can be scheduled", counted(*min, "member"))
        }
    }
}

/// The commonest first, after a colon.
fn failures(census: &NodeCensus, catalog: &Catalog) -> String {
    let mut tests = vec![
        (census.managed, "not running commands".into()),
        (census.run_commands, "only for tasks with a command".into()),
        (census.set_aside, "set aside after failing to start such tasks".into()),
        (census.drained, "drained".into()),
    ];
    tests.extend(census.obstacles.iter().map(|(what, nodes)| (*nodes, places::obstacle(what))));
    for id in catalog.ids() {
        tests.push((census.too_small[id.index()], format!("too small in {}", catalog.name(id))));
        tests.push((census.short[id.index()], format!("short of {}", catalog.name(id))));
    }
    tests.extend(
        census.held.iter().map(|(holder, nodes)| (*nodes, format!("held for `{}`", holder.app))),
    );
    tests.retain(|&(nodes, _)| nodes > 0);
    tests.sort_by_key(|&(nodes, _)| std::cmp::Reverse(nodes));
    let failures: Vec<_> = tests.iter().map(|(nodes, test)| format!("{nodes} {test}")).collect();
    if failures.is_empty() { String::new() } else { format!(": {}", failures.join(", ")) }
}
