//! `capacity-scheduler.xml`. Each node label becomes a partition with the queues that may use it.

mod division;
mod keys;
mod mappings;
mod terms;
mod tree;

use std::collections::{BTreeSet, HashMap};

use miette::Result;
use serde_json::Value;

use self::tree::Tree;
use super::properties::Properties;
use super::resources::Types;
use super::site::{Site, span};
use crate::import::Source;
use crate::import::draft::{Delay, Draft, Limit, Partition, People, Queue, Remark, is_nameable};
use crate::spec::names;

pub const PREFIX: &str = "yarn.scheduler.capacity.";
const LABELS: &str = "accessible-node-labels";
/// The most node labels. With `default`, that is as many as there can be partitions.
const LABELS_MAX: usize = 255;
const NODE_LOCALITY_DELAY: u64 = 40;
const PREEMPTION: &str = "yarn.resourcemanager.monitor.capacity.preemption.";

pub fn import(
    site: &Site,
    rules_file: Option<(&Source, Value)>,
    types: &mut Types,
    draft: &mut Draft,
) -> Result<()> {
    let properties = site.properties;
    let preempts = site
        .preempts("yarn.resourcemanager.scheduler.monitor.enable", &mut draft.remarks)?
        && properties.flag(&format!("{PREEMPTION}observe_only"))? != Some(true);
    let within = properties.flag(&format!("{PREEMPTION}intra-queue-preemption.enabled"))?;
    let wait = properties.natural(&format!("{PREEMPTION}max_wait_before_kill"))?;
    let delay = delay(properties, &mut draft.remarks)?;
    let mappings = mappings::read(properties, rules_file, &mut draft.remarks)?;
    let calculator = properties.get(&format!("{PREFIX}resource-calculator"));
    if !calculator.is_some_and(|class| class.text().ends_with("DominantResourceCalculator")) {
        let text = "YARN counted only memory in these quotas; here every resource counts";
        draft.remarks.push(Remark::Note(text.into()));
    }
    // The first partition, that of nodes with no label, has every queue.
    let mut unlabelled = 0;
    for label in [None].into_iter().chain(labels(properties)?.into_iter().map(Some)) {
        let preempts_within = preempts && within == Some(true);
        let mut queues = Tree { properties, types, label, preempts, preempts_within }.queues()?;
        let Some(root) = queues.first_mut() else { continue };
        root.terms.limits.extend(apps_per_user(properties, &mut root.remarks)?);
        let (placement, remarks) = mappings::place(&mappings, &queues, &draft.queues[..unlabelled]);
        if label.is_none() {
            unlabelled = queues.len();
        }
        draft.partitions.push(Partition {
            name: label.unwrap_or("default").into(),
            preemption_delay: wait.map(span),
            delay: delay.clone(),
            placement,
            remarks,
            ..Partition::default()
        });
        draft.queues.extend(queues);
    }
    share_apps_among_partitions(&mut draft.queues, &mut draft.remarks);
    let is_bounded = |queue: &Queue| queue.terms.limits.iter().any(|limit| !limit.max.is_empty());
    if draft.queues.iter().any(is_bounded) {
        draft.remarks.push(Remark::Note(
            "`limits` hold each user to a queue's capacity times its user-limit-factor, which is 1 \
             unless set, and a larger task never starts: remove them to let one user borrow idle \
             capacity"
                .into(),
        ));
    }
    Ok(())
}

fn labels<'a>(properties: &'a Properties) -> Result<BTreeSet<&'a str>> {
    let mut labels = BTreeSet::new();
    for (key, setting) in properties.under(&format!("{PREFIX}root")) {
        let named: Vec<_> = match key.split_once(&format!(".{LABELS}")) {
            Some((_, "")) => setting.list().filter(|label| *label != "*").collect(),
            // Ambari writes this for a label called `default`, which need not exist.
            Some(_) if keys::is_unset(setting) => {
                setting.was_read.set(true);
                continue;
            }
            Some((_, rest)) => rest.split('.').nth(1).into_iter().collect(),
            None => continue,
        };
        for label in named {
            names::PARTITION.check(label).map_err(|error| setting.fault(error))?;
            labels.insert(label);
            if label == "default" {
                return Err(
                    setting.fault("`default` is the partition of nodes with no label: rename it")
                );
            } else if labels.len() > LABELS_MAX {
                return Err(setting.fault(format_args!("there are more than {LABELS_MAX} labels")));
            }
        }
    }
    Ok(labels)
}

fn delay(properties: &Properties, remarks: &mut Vec<Remark>) -> Result<Option<Delay>> {
    let keys = ["node-locality-delay", "rack-locality-additional-delay"];
    let [node, rack] = keys.map(|key| format!("{PREFIX}{key}"));
    let rack = properties.natural(&rack)?;
    let node = match properties.get(&node) {
        Some(_) => properties.natural(&node)?.unwrap_or(0),
        None if rack.is_some() => NODE_LOCALITY_DELAY,
        None => return Ok(None),
    };
    if rack.is_none() && node > 0 {
        let text = "YARN worked the rack's delay out for each request; here it equals the node's";
        remarks.push(Remark::Note(text.into()));
    }
    Ok(Some(match (node, rack.unwrap_or(node)) {
        (0, 0) => Delay::None,
        (node, rack) => Delay::Opportunities { node, rack },
    }))
}

fn apps_per_user(properties: &Properties, remarks: &mut Vec<Remark>) -> Result<Vec<Limit>> {
    let mut limits = Vec::new();
    for (key, setting) in properties.under(&format!("{PREFIX}user.")) {
        let user = match key.strip_suffix("max-parallel-apps").map(|it| it.strip_suffix('.')) {
            Some(Some(user)) if is_nameable(user, remarks) => user,
            Some(None) if key == "max-parallel-apps" => "*",
            _ => continue,
        };
        setting.was_read.set(true);
        let people = People::from_acl(user);
        limits.push(Limit { people, max_apps: setting.app_limit()?, ..Limit::default() });
    }
    Ok(limits)
}

/// YARN counts a queue's apps over all labels, and we count them in each partition.
fn share_apps_among_partitions(queues: &mut [Queue], remarks: &mut Vec<Remark>) {
    let mut copies = HashMap::<String, u32>::new();
    queues.iter().for_each(|queue| *copies.entry(queue.name.clone()).or_default() += 1);
    let mut has_divided = false;
    for queue in queues.iter_mut() {
        let (copies, mut is_too_few) = (copies[&queue.name], false);
        for terms in [&mut queue.terms].into_iter().chain(&mut queue.template) {
            let of_users = terms.limits.iter_mut().map(|limit| &mut limit.max_apps);
            for apps in of_users.chain([&mut terms.max_apps]).flatten().filter(|apps| **apps > 0) {
                has_divided |= copies > 1;
                is_too_few |= *apps < copies;
                *apps = (*apps / copies).max(1);
            }
        }
        if is_too_few {
            let text =
                format!("its limit on apps is too small to divide among {copies} partitions");
            queue.remarks.push(Remark::Loss(text));
        }
    }
    if has_divided {
        let text = "each `max_apps` is divided evenly among the partitions that its queue is in";
        remarks.push(Remark::Note(text.into()));
    }
}
