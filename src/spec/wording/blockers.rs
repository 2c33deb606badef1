//! What keeps a request waiting, in words.

use allotter_actors::model::{Blocker, NodeCensus, ResourceId, UNLIMITED};

use super::{Phrase, budgets, counted, dependencies, limit, places, tasks};
use crate::spec::Catalog;
use crate::spec::pods::CLAIMED_DEVICES;

pub fn blocker(blocker: &Blocker, catalog: &Catalog) -> String {
    blocker_phrase(blocker, catalog).to_string()
}

pub fn blocker_phrase(blocker: &Blocker, catalog: &Catalog) -> Phrase {
    let count = |count| tasks(count, catalog.is_for_pods);
    let with_failures =
        |text: String, census: &NodeCensus| Phrase::from(text) + failures(census, catalog);
    Phrase::from(match blocker {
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
            let uses = format!("{whose} uses {used} of its max of {max} {name}");
            if catalog.is_for_pods {
                format!("{uses}, and {asked} more would pass it")
            } else {
                format!("{uses}, and the app needs {asked}")
            }
        }
        Blocker::MaxApps { limit: name, running, max } => {
            format!("{} runs {}, and its max_apps is {max}", limit(name), counted(*running, "app"))
        }
        Blocker::Budget { limit: name, balance, needed } => {
            budgets::exhausted(name, balance, *needed, catalog)
        }
        Blocker::QuotaHeld { limit: name, holder } => {
            let text = format!("what is left under the max of {} is held for ", limit(name));
            return Phrase::from(text) + Phrase::app(&holder.app);
        }
        Blocker::NoNodeFits(None) => "no node has room".into(),
        Blocker::NoNodeFits(Some(census)) | Blocker::GangDoesNotFit { census, .. }
            if census.nodes == 0 =>
        {
            let whole = if catalog.is_for_pods { "cluster" } else { "partition" };
            format!("the {whole} has no nodes")
        }
        Blocker::NoNodeFits(Some(census)) => {
            return with_failures(format!("0 of {} nodes fit", census.nodes), census);
        }
        Blocker::GangDoesNotFit { tasks, needed, fitting, .. } if fitting >= needed => format!(
            "the gang needs {} at once: there is room for each of its groups, but not for all together",
            count(*tasks)
        ),
        Blocker::GangDoesNotFit { tasks, needed, fitting, census } if tasks > needed => {
            let text = format!(
                "the gang needs {} at once, {needed} of them of one kind, and there is room for {fitting} of that kind on {}",
                count(*tasks),
                counted(census.nodes, "node"),
            );
            return with_failures(text, census);
        }
        Blocker::GangDoesNotFit { needed, fitting, census, .. } => {
            let text = format!(
                "the gang needs {} at once, and there is room for {fitting} on {}",
                count(*needed),
                counted(census.nodes, "node"),
            );
            return with_failures(text, census);
        }
        // A pod's tiers are not its user's, and a countdown would have its condition rewritten.
        Blocker::LocalityDelay { .. } if catalog.is_for_pods => {
            "it holds out for room on the nodes that it prefers".into()
        }
        Blocker::LocalityDelay { open, next, after } => places::holding_out(*open, *next, *after),
        Blocker::Reclaiming { stopping } => {
            format!("room is booked for it, and it waits for {} to stop", count(*stopping))
        }
        Blocker::Regrouping { stopping } => {
            format!("its gang broke, and it waits for {} of its own to stop", count(*stopping))
        }
        Blocker::Suspended => "it is suspended".into(),
        Blocker::Dependency { first, others } => return dependencies::awaited(first, *others),
        Blocker::MaxRunning(max) => format!("it is at its max_running of {}", count(*max)),
        // With no time in it, since `run` prints each new wording.
        Blocker::StartAfter { .. } => "its start_after has not come".into(),
        Blocker::RetryDelay { .. } => {
            "a task has failed, and runs again after its retry_delay".into()
        }
        Blocker::BehindGang => {
            "a gang of its queue has started, and gets nodes for its missing members first".into()
        }
        Blocker::TooFewMembers { members, min } => {
            format!("its gang needs {}, and {members} can be scheduled", counted(*min, "member"))
        }
    })
}

/// The commonest first, after a colon.
fn failures(census: &NodeCensus, catalog: &Catalog) -> Phrase {
    let mut tests: Vec<(u32, String)> = vec![
        (census.managed, "not running commands".into()),
        (census.run_commands, "only for tasks with a command".into()),
        (census.set_aside, "set aside after failing to start such tasks".into()),
        (census.drained, "drained".into()),
        (census.in_use, "in use, where it needs a whole node".into()),
        (census.other_size, "empty, but not of the size that its quota and its plan allow".into()),
        (census.in_maintenance, "in maintenance".into()),
        (census.due_for_maintenance, "due for maintenance before it would end".into()),
    ];
    tests.extend(
        census.obstacles.iter().map(|(what, nodes)| (*nodes, places::obstacle(what, catalog))),
    );
    for id in catalog.ids() {
        if catalog.is_for_pods && id == ResourceId::SLOTS {
            let full = census.too_small[id.index()] + census.short[id.index()];
            tests.push((full, "at the kubelet's limit of pods".into()));
            continue;
        } else if &**catalog.name(id) == CLAIMED_DEVICES {
            tests.push((census.too_small[id.index()], "without the devices that it claims".into()));
            tests.push((census.short[id.index()], "with the devices that it claims in use".into()));
            continue;
        }
        tests.push((census.too_small[id.index()], format!("too small in {}", catalog.name(id))));
        tests.push((census.short[id.index()], format!("short of {}", catalog.name(id))));
    }
    let mut tests: Vec<_> =
        tests.into_iter().map(|(nodes, test)| (nodes, Phrase::from(test))).collect();
    for (holder, nodes) in &census.held {
        tests.push((*nodes, Phrase::from("held for ") + Phrase::app(&holder.app)));
    }
    tests.retain(|&(nodes, _)| nodes > 0);
    tests.sort_by_key(|&(nodes, _)| std::cmp::Reverse(nodes));
    let mut failures = Phrase::default();
    for (position, (nodes, test)) in tests.into_iter().enumerate() {
        let joint = if position == 0 { ':' } else { ',' };
        failures = failures + format!("{joint} {nodes} ") + test;
    }
    failures
}
