//! Delay scheduling: how long a pod holds out for the nodes of its preferred node affinity.

use std::time::Duration;

use allotter_actors::model::{Delay, Preference, RACK, Remaining, Selector, Tier};
use allotter_actors::policy::delay::{self, Opening, Waited};
use serde::Deserialize;

use super::conditions::{PodCondition, REJECTED};
use super::node_rules;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{DELAY_ANNOTATION, PodTemplate};
use crate::spec::DelaySpec;

/// A policy opens the preferred nodes, their racks, and then any node.
const LEVELS: usize = 3;

/// The pod's tiers. They all open at once, unless its annotation chooses a policy.
pub fn preference(
    template: &PodTemplate,
    any_soft_taint: bool,
    cache: &ClusterCache,
) -> Result<Option<Preference>, PodCondition> {
    let at_once = node_rules::preferred(&template.constraints, any_soft_taint);
    let Some(text) = &template.scheduling.delay else { return Ok(at_once) };
    let steps = steps(&parse(text).map_err(|fault| {
        PodCondition::new(REJECTED, format!("{DELAY_ANNOTATION} cannot be used: {fault}"))
    })?);
    let terms = &template.constraints.affinity.node_affinity.preferred;
    if terms.is_empty() || steps.is_empty() {
        return Ok(at_once);
    }
    let preferred = Selector::Any(terms.iter().map(|one| one.term.selector()).collect());
    let racks = Selector::In { key: RACK.into(), values: cache.racks_with(&preferred) };

    // Weights and soft taints still order the nodes within each level.
    let mut without_terms = template.constraints.clone();
    without_terms.affinity.node_affinity.preferred.clear();
    let by_taints = node_rules::preferred(&without_terms, any_soft_taint);
    let mut levels: [Vec<Tier>; LEVELS] = [
        narrowed(&at_once, Some(&preferred)),
        narrowed(&by_taints, Some(&racks)),
        narrowed(&by_taints, None),
    ];
    for (open, step) in steps {
        let last = levels[open - 1].last_mut().expect("each level has a tier");
        match step {
            Remaining::Time(wait) => last.wait += wait,
            Remaining::Turns(turns) => last.turns += turns,
        }
    }
    Ok(Some(Preference::Tiers(levels.concat())))
}

/// A sentence, if the pod has a delay and no nodes to hold out for.
pub fn ignored(template: &PodTemplate) -> Option<String> {
    let policy = parse(template.scheduling.delay.as_ref()?).ok()?;
    let prefers_none = template.constraints.affinity.node_affinity.preferred.is_empty();
    (prefers_none && !steps(&policy).is_empty())
        .then(|| format!("{DELAY_ANNOTATION} has an effect only with a preferred node affinity"))
}

/// The tiers of the preference, each with only these of its nodes.
fn narrowed(preference: &Option<Preference>, nodes: Option<&Selector>) -> Vec<Tier> {
    let tier = |own: Option<&Selector>| {
        let parts: Vec<_> = own.into_iter().chain(nodes).cloned().collect();
        Tier::new((!parts.is_empty()).then_some(Selector::All(parts)), Duration::ZERO)
    };
    match preference {
        Some(Preference::Tiers(tiers)) => {
            tiers.iter().map(|it| tier(it.require.as_ref())).collect()
        }
        _ => vec![tier(None)],
    }
}

/// Each wait of the policy, with how many levels are open during it.
fn steps(policy: &Delay) -> Vec<(usize, Remaining)> {
    let (mut steps, mut waited) = (Vec::new(), Waited::default());
    while steps.len() < LEVELS - 1
        && let Opening::Partial { tiers: open @ 1..LEVELS, next } = delay::open(policy, waited)
    {
        match next {
            Remaining::Time(wait) => waited.time += wait,
            Remaining::Turns(turns) => waited.turns += turns,
        }
        steps.push((open, next));
    }
    steps
}

/// Reads an app's `delay` as TOML or JSON has it, or the name of a policy alone.
fn parse(text: &str) -> Result<Delay, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Line {
        delay: DelaySpec,
    }
    let text = text.trim();
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let json = if is_name {
        Ok(serde_json::json!({ "policy": text }))
    } else {
        serde_json::from_str(text)
    };
    let spec = match json {
        Ok(json) => serde_json::from_value(json).map_err(|error| error.to_string()),
        Err(_) => toml::from_str::<Line>(&format!("delay = {text}"))
            .map(|line| line.delay)
            .map_err(|error| error.message().trim().into()),
    };
    let example = r#"{ policy = "time", node = "10s" }"#;
    spec.map(|DelaySpec(delay)| delay).map_err(|fault| format!("{fault}; write it like {example}"))
}
