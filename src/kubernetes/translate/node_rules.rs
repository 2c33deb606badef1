//! The nodes that a pod may run on, and those that it prefers.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Labels, Preference, Selector, Tier};

use crate::kubernetes::keys;
use crate::kubernetes::objects::{
    NodeSelector, PodConstraints, PodTemplate, Toleration, lacks, one_of,
};
use crate::spec::pods::{HOSTNAME_LABEL, OS_LABEL as OS};

/// Each combination of preferences is a tier. Beyond this many, those of least weight count as one.
const PREFERENCES_MAX: usize = 5;

const SOFT_EFFECT: &str = "PreferNoSchedule";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The selectors that a node must all match: for taints, cordons, node affinity and `spec.os`.
pub fn required(PodTemplate { constraints, os, .. }: &PodTemplate) -> Vec<Selector> {
    let taint = keys::taints("NoSchedule") + CORDON_TAINT;
    let cordon = Labels::from([(taint.clone(), String::new())]);
    let mut tests = untainted(constraints);
    if !tests.iter().all(|test| test.matches(&cordon)) {
        // A controller gives a cordoned node this taint. One test has both, so that `why` counts them as one obstacle.
        if let Selector::Only { allowed, .. } = &mut tests[0]
            && let Selector::Any(tolerated) = &mut **allowed
        {
            tolerated.push(Selector::Has(taint.clone()));
        }
        let signs = [keys::CORDONED.into(), taint].map(Selector::Has);
        tests.insert(0, Selector::Not(Box::new(Selector::Any(signs.into()))));
    }
    tests.extend(selected(constraints));
    tests.extend(os.iter().map(|os| Selector::Any(vec![one_of(OS, [os]), lacks(OS)])));
    tests
}

/// The selectors for `nodeSelector` and required node affinity.
pub fn selected(constraints: &PodConstraints) -> Vec<Selector> {
    let equal = constraints.node_selector.iter().map(|(key, value)| one_of(key, [value]));
    equal
        .chain(constraints.affinity.node_affinity.required.iter().map(NodeSelector::selector))
        .collect()
}

pub fn untainted(constraints: &PodConstraints) -> Vec<Selector> {
    let effects = ["NoSchedule", "NoExecute"].into_iter();
    effects.filter_map(|effect| tolerated(&constraints.tolerations, effect)).collect()
}

/// The nodes whose taints with this effect are all tolerated. `None` if every such taint is.
fn tolerated(tolerations: &[Toleration], effect: &str) -> Option<Selector> {
    let prefix = keys::taints(effect);
    let applying = tolerations.iter().filter(|one| one.effect.is_empty() || one.effect == effect);
    let allowed = applying.map(|one| {
        let is_total = one.key.is_empty() && one.operator == "Exists";
        (!is_total).then(|| one.on(format!("{prefix}{}", one.key)))
    });
    let allowed = Box::new(Selector::Any(allowed.collect::<Option<_>>()?));
    Some(Selector::Only { prefix, allowed })
}

/// Tiers in order of the weight that they satisfy. Keeping off a soft taint outweighs the rest.
pub fn preferred(constraints: &PodConstraints, any_soft_taint: bool) -> Option<Preference> {
    let terms = constraints.affinity.node_affinity.preferred.iter();
    let mut preferences: Vec<_> =
        terms.map(|one| (i64::from(one.weight), one.term.selector())).collect();
    let untainted =
        any_soft_taint.then(|| tolerated(&constraints.tolerations, SOFT_EFFECT)).flatten();
    preferences.extend(untainted.map(|nodes| (i64::from(u32::MAX), nodes)));
    preferences.sort_by_key(|&(weight, _)| Reverse(weight));
    if preferences.len() > PREFERENCES_MAX {
        let rest = preferences.split_off(PREFERENCES_MAX - 1);
        preferences
            .push((rest[0].0, Selector::Any(rest.into_iter().map(|(_, nodes)| nodes).collect())));
    }
    let chosen = |set: u32| preferences.iter().zip(0..).filter(move |(_, bit)| set >> bit & 1 == 1);
    let mut sets: Vec<u32> = (1..1 << preferences.len()).collect();
    sets.sort_by_key(|&set| Reverse(chosen(set).map(|((weight, _), _)| weight).sum::<i64>()));
    let all =
        |&set: &u32| Selector::All(chosen(set).map(|((_, nodes), _)| nodes.clone()).collect());
    let tiers = sets.iter().map(all).map(Some).chain([None]);
    let mut tiers: Vec<_> = tiers.map(|require| Tier::new(require, Duration::ZERO)).collect();
    tiers[0].named_nodes = preferences.iter().flat_map(|(_, nodes)| named_in(nodes)).collect();
    (!preferences.is_empty()).then_some(Preference::Tiers(tiers))
}

/// The nodes that a term names. A host name is nearly always its node's name, and a wrong guess costs only a try.
fn named_in(term: &Selector) -> Vec<Arc<str>> {
    match term {
        Selector::All(parts) | Selector::Any(parts) => parts.iter().flat_map(named_in).collect(),
        Selector::In { key, values } if [keys::NODE_NAME, HOSTNAME_LABEL].contains(&&**key) => {
            values.iter().map(|name| name.as_str().into()).collect()
        }
        _ => Vec::new(),
    }
}

pub fn has_soft_taint(labels: &Labels) -> bool {
    let prefix = keys::taints(SOFT_EFFECT);
    labels.keys().any(|key| key.starts_with(&prefix))
}
