//! `volcano-scheduler.conf`: the actions and plugins that give a Queue's fields their effect.

use std::collections::BTreeMap;

use miette::Result;
use serde_json::Value;

use crate::import::draft::{Remark, note_each};
use crate::import::yaml::Node;

/// The plugins whose work Allotter does, by its own rules or by the keys that the import writes.
const COVERED_PLUGINS: [&str; 11] = [
    "binpack",
    "capacity",
    "conformance",
    "drf",
    "gang",
    "nodegroup",
    "nodeorder",
    "pdb",
    "predicates",
    "priority",
    "proportion",
];

/// The plugins that can refuse work by quotas which are not in the Queues.
const BOUNDING_PLUGINS: [&str; 1] = ["extender"];

const COVERED_ACTIONS: [&str; 7] =
    ["allocate", "backfill", "enqueue", "gangpreempt", "gangreclaim", "preempt", "reclaim"];

#[derive(Debug)]
pub struct Scheduler {
    /// Whether `spec.weight` counts.
    pub weighs: bool,
    /// Whether `spec.deserved` counts.
    pub has_deserved: bool,
    /// Whether `spec.parent` counts.
    pub has_parents: bool,
    /// Whether the annotation `volcano.sh/hierarchy` counts.
    pub has_annotated_hierarchy: bool,
    /// Whether `spec.affinity` counts.
    pub has_node_groups: bool,
    pub reclaims: bool,
    pub preempts: bool,
    /// Whether a queue's jobs go by their dominant shares.
    pub is_fair: bool,
    pub node_policy: Option<&'static str>,
}

impl Scheduler {
    /// Without the configuration, a field that somebody has set is taken to count.
    pub fn unknown(remarks: &mut Vec<Remark>) -> Self {
        let text = "the scheduler's ConfigMap was not given, so every field of a Queue is taken to count, \
            guarantees are reclaimed, and no pod is evicted for its priority";
        remarks.push(Remark::Note(text.into()));
        Self {
            weighs: true,
            has_deserved: true,
            has_parents: true,
            has_annotated_hierarchy: true,
            has_node_groups: true,
            reclaims: true,
            preempts: false,
            is_fair: true,
            node_policy: None,
        }
    }

    pub fn read(document: &Value, remarks: &mut Vec<Remark>) -> Result<Self> {
        let top = Node::top(document, super::OWNER);
        let [actions, tiers, ..] =
            top.fields(["actions", "tiers", "configurations", "metrics"], remarks)?;
        let actions = actions.text()?;
        let actions: Vec<_> =
            actions.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        let mut plugins = BTreeMap::new();
        for tier in tiers.items()? {
            for plugin in tier.at("plugins").items()? {
                plugins.insert(plugin.at("name").text()?, plugin);
            }
        }
        let has = |plugin: &str| plugins.contains_key(plugin);
        let flag = |plugin: &str, key| plugins.get(plugin).map_or(Ok(None), |it| it.at(key).flag());
        let does = |action| actions.iter().any(|one| one.trim_start_matches("gang") == action);
        let scheduler = Self {
            weighs: has("proportion"),
            has_deserved: has("capacity"),
            has_parents: flag("capacity", "enableHierarchy")? == Some(true),
            has_annotated_hierarchy: flag("drf", "enableHierarchy")? == Some(true),
            has_node_groups: has("nodegroup"),
            reclaims: does("reclaim"),
            preempts: does("preempt") && has("priority"),
            is_fair: has("drf") && flag("drf", "enableJobOrder")? != Some(false),
            node_policy: node_policy(&plugins)?,
        };

        let mut note = |text: &str| remarks.push(Remark::Note(text.into()));
        if !scheduler.weighs && !scheduler.has_deserved {
            note(
                "without the plugin `proportion` or `capacity`, Volcano bounds no queue; here `capability` binds",
            );
        }
        if scheduler.weighs && scheduler.reclaims {
            note(
                "Volcano reclaims a queue's share by weight; here only what is `guaranteed` is reclaimed",
            );
        }
        let (bounding, others): (Vec<_>, Vec<_>) = (plugins.keys())
            .filter(|name| !COVERED_PLUGINS.contains(&name.as_str()))
            .partition(|name| BOUNDING_PLUGINS.contains(&name.as_str()));
        note_each(remarks, "these plugins have no counterpart", &others);
        let lost =
            |name| Remark::Loss(format!("whatever the plugin `{name}` refuses is allowed here"));
        remarks.extend(bounding.into_iter().map(lost));
        let others: Vec<_> = actions.iter().filter(|it| !COVERED_ACTIONS.contains(it)).collect();
        note_each(remarks, "these actions have no counterpart", &others);
        Ok(scheduler)
    }
}

/// `nodeorder` prefers the emptiest node and `binpack` the fullest, each with a weight of 1 by default.
fn node_policy(plugins: &BTreeMap<String, Node>) -> Result<Option<&'static str>> {
    let weight = |plugin: &str, key, default| match plugins.get(plugin) {
        Some(plugin) => {
            Ok::<_, miette::Report>(plugin.at("arguments").at(key).whole()?.unwrap_or(default))
        }
        None => Ok(0),
    };
    let packing = i64::from(weight("binpack", "binpack.weight", 1)?)
        + i64::from(weight("nodeorder", "mostrequested.weight", 0)?);
    Ok(match packing.cmp(&weight("nodeorder", "leastrequested.weight", 1)?.into()) {
        std::cmp::Ordering::Greater => Some("pack"),
        std::cmp::Ordering::Less => Some("spread"),
        std::cmp::Ordering::Equal => None,
    })
}
