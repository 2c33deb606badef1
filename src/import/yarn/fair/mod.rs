//! The fair scheduler's allocation file, `fair-scheduler.xml`.

mod amounts;
mod placement;
mod queues;

use miette::Result;

use self::queues::Tree;
use super::left_out;
use super::resources::Types;
use super::site::{Site, span};
use super::xml::Element;
use crate::import::draft::{Delay, Draft, Limit, Partition, People, Remark, is_nameable};

const PREFIX: &str = "yarn.scheduler.fair.";

pub fn import(
    allocations: &Element,
    site: &Site,
    types: &mut Types,
    draft: &mut Draft,
) -> Result<()> {
    let mut preemption_remarks = Vec::new();
    let preempts = site.preempts(&format!("{PREFIX}preemption"), &mut preemption_remarks)?;
    let mut tree = Tree::new(allocations, types, preempts, &mut draft.remarks)?;
    tree.walk_root(allocations)?;
    let Tree { mut queues, timeouts, .. } = tree;
    if timeouts.is_empty() && preempts {
        let text = "no queue has a preemption timeout, so each leaf has a fence: remove it to let \
                    the queue reclaim its guarantee";
        preemption_remarks = vec![Remark::Note(text.into())];
    }
    draft.remarks.extend(preemption_remarks);
    queues[0].terms.limits = apps_per_user(allocations, &mut draft.remarks)?;
    let (placement, mut remarks) = placement::rules(allocations, site, &queues)?;
    if timeouts.len() > 1 {
        let text =
            "a partition has one preemption_delay, so it is the longest of the queues' timeouts";
        remarks.push(Remark::Note(text.into()));
    }
    if !placement.iter().any(|rule| rule.create) {
        // A template is then needed only to keep a parent without children from being a leaf.
        let has_children: Vec<_> = queues
            .windows(2)
            .map(|pair| pair[1].name.starts_with(&format!("{}.", pair[0].name)))
            .collect();
        queues.iter_mut().zip(has_children).filter(|it| it.1).for_each(|it| it.0.template = None);
    }
    draft.partitions.push(Partition {
        name: "default".into(),
        preemption_delay: timeouts.last().map(|&seconds| span(seconds * 1000)),
        delay: delay(site)?,
        placement,
        remarks,
        ..Partition::default()
    });
    draft.queues = queues;
    draft.remarks.extend(left_out(allocations.unread()));
    Ok(())
}

fn apps_per_user(allocations: &Element, remarks: &mut Vec<Remark>) -> Result<Vec<Limit>> {
    let limit = |user, setting: &Element| -> Result<Limit> {
        Ok(Limit {
            people: People::from_acl(user),
            max_apps: setting.app_limit()?,
            ..Limit::default()
        })
    };
    let mut limits = Vec::new();
    if let Some(default) = allocations.get("userMaxAppsDefault") {
        limits.push(limit("*", default)?);
    }
    for user in allocations.all(&["user"]) {
        let name = user.attribute("name").ok_or_else(|| user.fault("it has no name"))?.trim();
        if let Some(apps) = user.get("maxRunningApps").filter(|_| is_nameable(name, remarks)) {
            limits.push(limit(name, apps)?);
        }
    }
    Ok(limits)
}

fn delay(site: &Site) -> Result<Option<Delay>> {
    let read = |place| site.properties.natural(&format!("{PREFIX}locality-delay-{place}-ms"));
    let [node, rack] = [read("node")?, read("rack")?];
    let wait = |millis: Option<u64>| span(millis.unwrap_or(0));
    Ok(node.or(rack).map(|_| Delay::Time { node: wait(node), rack: wait(rack) }))
}
