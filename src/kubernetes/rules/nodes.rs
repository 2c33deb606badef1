//! The nodes that a pod may run on, and those that it prefers.

use std::cmp::Reverse;
use std::time::Duration;

use allotter_actors::model::{Labels, Preference, Selector, Tier};

use super::keys;
use crate::kubernetes::objects::{
    NodeSelector, NodeTerm, PodConstraints, PodTemplate, Toleration, one_of,
};

/// Each combination of preferences is a tier. With more, the lightest count as one.
const PREFERENCES_MAX: usize = 5;

pub const SOFT_EFFECT: &str = "PreferNoSchedule";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const OS: &str = "kubernetes.io/os";

/// A volume's labels that tie it to a place, each with the newer name that a node may have instead.
const ZONE_LABELS: [(&str, Option<&str>); 4] = [
    ("topology.kubernetes.io/zone", None),
    ("topology.kubernetes.io/region", None),
    ("failure-domain.beta.kubernetes.io/zone", Some("topology.kubernetes.io/zone")),
    ("failure-domain.beta.kubernetes.io/region", Some("topology.kubernetes.io/region")),
];

/// All must hold.
pub fn required(PodTemplate { constraints, os, .. }: &PodTemplate) -> Vec<Selector> {
    let cordon = Labels::from([(keys::taints("NoSchedule") + CORDON_TAINT, String::new())]);
    let mut tests = untainted(constraints);
    if !tests.iter().all(|test| test.matches(&cordon)) {
        tests.insert(0, lacks(keys::CORDONED));
    }
    tests.extend(selected(constraints));
    tests.extend(os.iter().map(|os| Selector::Any(vec![one_of(OS, [os]), lacks(OS)])));
    tests
}

/// By `nodeSelector` and required node affinity.
pub fn selected(constraints: &PodConstraints) -> Vec<Selector> {
    let equal = constraints.node_selector.iter().map(|(key, value)| one_of(key, [value]));
    equal.chain(constraints.affinity.node_affinity.required.iter().map(any_term)).collect()
}

pub fn untainted(constraints: &PodConstraints) -> Vec<Selector> {
    let effects = ["NoSchedule", "NoExecute"].into_iter();
    effects.filter_map(|effect| tolerated(&constraints.tolerations, effect)).collect()
}

/// `None` if every taint with the effect is.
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

pub fn any_term(selector: &NodeSelector) -> Selector {
    match selector.node_selector_terms.as_deref().unwrap_or_default() {
        [only] => term(only),
        terms => Selector::Any(terms.iter().map(term).collect()),
    }
}

fn term(term: &NodeTerm) -> Selector {
    let labels = term.match_expressions.iter().map(|test| test.on(test.key.clone()));
    // The name is the only field that the API server accepts.
    let fields = term.match_fields.iter().map(|test| test.on(keys::NODE_NAME.into()));
    let tests: Vec<_> = labels.chain(fields).collect();
    if tests.is_empty() { Selector::Any(tests) } else { Selector::All(tests) }
}

/// A node with no such labels at all is in a cluster of one zone.
pub fn volume_zones(labels: &Labels) -> Option<Selector> {
    let test = |&(key, newer): &(&str, Option<&str>)| {
        let zones: Vec<_> = labels.get(key)?.split("__").collect();
        let instead = newer.map(|newer| Selector::All(vec![lacks(key), one_of(newer, &zones)]));
        Some(Selector::Any([one_of(key, &zones)].into_iter().chain(instead).collect()))
    };
    let tests: Vec<_> = ZONE_LABELS.iter().filter_map(test).collect();
    let unzoned = Selector::All(ZONE_LABELS.iter().map(|(key, _)| lacks(key)).collect());
    (!tests.is_empty()).then(|| Selector::Any(vec![Selector::All(tests), unzoned]))
}

/// Tiers in order of the weight that they satisfy. Keeping off a soft taint outweighs the rest.
pub fn preferred(constraints: &PodConstraints, any_soft_taint: bool) -> Option<Preference> {
    let terms = constraints.affinity.node_affinity.preferred.iter();
    let mut preferences: Vec<_> =
        terms.map(|one| (i64::from(one.weight), term(&one.term))).collect();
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
    let tiers = tiers.map(|require| Tier { require, wait: Duration::ZERO });
    (!preferences.is_empty()).then(|| Preference::Tiers(tiers.collect()))
}

pub fn lacks(key: &str) -> Selector {
    Selector::Not(Box::new(Selector::Has(key.into())))
}

pub fn except(nodes: impl IntoIterator<Item = impl AsRef<str>>) -> Selector {
    Selector::Not(Box::new(one_of(keys::NODE_NAME, nodes)))
}
