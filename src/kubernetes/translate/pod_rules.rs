//! The rules between pods: host ports, affinity, anti-affinity and topology spread.

use std::cmp::Reverse;
use std::sync::Arc;

use allotter_actors::model::{Per, Rule, Selector, Spread};

use super::node_rules;
use crate::kubernetes::keys;
use crate::kubernetes::objects::{PodTemplate, PodTerm, PodTerms, lacks, one_of};

const ANY_ADDRESS: &str = "0.0.0.0";

/// The controllers whose pods kube-scheduler spreads by default, by API version and kind.
const REPLICATING: [(&str, &str); 3] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")];

/// A soft spread has no weight of its own, and counts as the heaviest term can.
const SPREAD_WEIGHT: i32 = 100;

/// Host ports and required anti-affinity, which also bind the pods that come later.
pub fn symmetric(template: &PodTemplate) -> Vec<Rule> {
    let port = |(port, address): (String, &str)| {
        let among = match address {
            ANY_ADDRESS => Selector::Has(port),
            _ => Selector::Any(
                [address, ANY_ADDRESS].map(|at| Selector::Has(format!("{port}@{at}"))).into(),
            ),
        };
        Rule::Repel { among, per: Per::Node }
    };
    let terms = template.constraints.affinity.pod_anti_affinity.required.iter();
    ports(template).map(port).chain(terms.map(|term| repel(term, template))).collect()
}

pub fn required(template: &PodTemplate) -> Vec<Rule> {
    let mut rules = symmetric(template);
    // Only a pod that matches every term counts for any of them.
    let terms = &template.constraints.affinity.pod_affinity.required;
    let among = || Selector::All(terms.iter().map(|term| matching(term, template)).collect());
    rules.extend(terms.iter().map(|term| Rule::Near { among: among(), per: per(term) }));
    rules.extend(spreads(template, true));
    rules
}

/// Preferred affinity, anti-affinity and spread, by falling weight.
pub fn preferred(template: &PodTemplate) -> Vec<Rule> {
    let weighted = |terms: &PodTerms, rule: fn(&PodTerm, &PodTemplate) -> Rule| -> Vec<_> {
        terms.preferred.iter().map(|one| (one.weight, rule(&one.term, template))).collect()
    };
    let near = |term: &PodTerm, own: &PodTemplate| Rule::Near {
        among: matching(term, own),
        per: per(term),
    };
    let mut rules = weighted(&template.constraints.affinity.pod_anti_affinity, repel);
    rules.extend(weighted(&template.constraints.affinity.pod_affinity, near));
    rules.extend(spreads(template, false).map(|rule| (SPREAD_WEIGHT, rule)));
    rules.sort_by_key(|&(weight, _)| Reverse(weight));
    rules.into_iter().map(|(_, rule)| rule).collect()
}

/// The replica set that the pod is in. One with spread constraints of its own is spread by those alone.
pub fn replica_set(template: &PodTemplate) -> Option<Arc<str>> {
    let controller = template.controller.as_ref()?;
    let is_replica = REPLICATING.contains(&(&controller.api_version, &controller.kind));
    (is_replica && template.constraints.spread.is_empty()).then(|| controller.uid.as_str().into())
}

/// The labels by which other pods' rules know the ports that it takes.
pub fn port_labels(template: &PodTemplate) -> impl Iterator<Item = String> {
    ports(template).flat_map(|(port, address)| [format!("{port}@{address}"), port])
}

/// The selector of the pods that a rule counts.
pub fn pod_selector(rule: &Rule) -> Option<&Selector> {
    match rule {
        Rule::Avoid { among, .. } | Rule::Near { among, .. } | Rule::Repel { among, .. } => {
            Some(among)
        }
        Rule::Spread(spread) => Some(&spread.among),
        Rule::AtMost { .. } | Rule::Within(_) => None,
    }
}

pub fn keys_in(selector: &Selector) -> Vec<&String> {
    match selector {
        Selector::All(parts) | Selector::Any(parts) => parts.iter().flat_map(keys_in).collect(),
        Selector::Not(part) | Selector::Only { allowed: part, .. } => keys_in(part),
        Selector::In { key, .. } | Selector::Has(key) | Selector::Between { key, .. } => vec![key],
    }
}

fn ports(template: &PodTemplate) -> impl Iterator<Item = (String, &str)> {
    template.ports.iter().map(|port| {
        let address = if port.host_ip.is_empty() { ANY_ADDRESS } else { &port.host_ip };
        (format!("{}{}/{}", keys::PORT, port.host_port, port.protocol), address)
    })
}

fn repel(term: &PodTerm, own: &PodTemplate) -> Rule {
    Rule::Repel { among: matching(term, own), per: per(term) }
}

fn per(term: &PodTerm) -> Per {
    Per::Label(term.topology_key.clone())
}

/// The labels come first, since the scheduler looks pods up by a selector's first test.
fn matching(term: &PodTerm, own: &PodTemplate) -> Selector {
    let Some(labels) = &term.label_selector else { return Selector::Any(Vec::new()) };
    let listed = one_of(keys::NAMESPACE, &term.namespaces);
    let mut tests = labels.tests("");
    tests.push(match &term.namespace_selector {
        Some(more) => Selector::Any(vec![listed, Selector::All(more.tests(keys::OF_NAMESPACE))]),
        None if term.namespaces.is_empty() => one_of(keys::NAMESPACE, [&own.namespace]),
        None => listed,
    });
    Selector::All(tests)
}

fn spreads(template: &PodTemplate, hard: bool) -> impl Iterator<Item = Rule> {
    let all = template.constraints.spread.iter();
    let terms = all.filter(move |term| (term.when_unsatisfiable != "ScheduleAnyway") == hard);
    terms.clone().map(move |term| {
        let own = |key: &String| Some(one_of(key, [template.labels.get(key)?]));
        let mut tests = Vec::new();
        if let Some(labels) = &term.label_selector {
            tests = labels.tests("");
            tests.extend(term.match_label_keys.iter().filter_map(own));
        }
        // Here an empty selector counts no pod.
        let among = if tests.is_empty() {
            Selector::Any(tests)
        } else {
            tests.push(one_of(keys::NAMESPACE, [&template.namespace]));
            tests.push(lacks(keys::TERMINATING));
            Selector::All(tests)
        };
        let mut counted: Vec<_> =
            terms.clone().map(|term| Selector::Has(term.topology_key.clone())).collect();
        if term.node_affinity_policy != "Ignore" {
            counted.extend(node_rules::selected(&template.constraints));
        }
        if term.node_taints_policy == "Honor" {
            counted.extend(node_rules::untainted(&template.constraints));
        }
        Rule::Spread(Box::new(Spread {
            among,
            label: term.topology_key.clone(),
            nodes: Selector::All(counted),
            max_skew: term.max_skew.max(1).unsigned_abs(),
            min_domains: term.min_domains.max(1).unsigned_abs(),
        }))
    })
}
