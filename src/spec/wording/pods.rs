//! The selectors and rules that stand for a pod's spec, in Kubernetes' own terms.

use allotter_actors::model::{Obstacle, Per, Rule, Selector, Spread};

use super::places::joined;
use crate::spec::pods::{
    CORDONED_LABEL, HOSTNAME_LABEL, NAMESPACE_LABEL, NODE_NAME_LABEL, OF_NAMESPACE_PREFIX,
    OS_LABEL, PORT_PREFIX, TAINT_PREFIX, TOGETHER_PREFIX,
};

pub(super) struct Words {
    /// Follows a number of nodes.
    pub obstacle: String,
    /// How to remove the obstacle, in the imperative.
    pub lifting: String,
}

impl Words {
    fn new(obstacle: impl Into<String>, lifting: impl Into<String>) -> Self {
        Self { obstacle: obstacle.into(), lifting: lifting.into() }
    }
}

pub(super) fn words(obstacle: &Obstacle) -> Words {
    match obstacle {
        Obstacle::Require(selector) => requirement(selector),
        Obstacle::Rule(Rule::Avoid { among, per } | Rule::Repel { among, per }) => {
            match keys(among).into_iter().find_map(|key| key.strip_prefix(PORT_PREFIX)) {
                Some(port) => {
                    let port = port.split_once('@').map_or(port, |(port, _)| port);
                    Words::new(
                        format!("with the host port {port} in use"),
                        format!("ask for another host port than {port}"),
                    )
                }
                None => Words::new(
                    format!("ruled out by its anti-affinity to {} {}", pods(among), there(per)),
                    format!("drop its anti-affinity to {}", pods(among)),
                ),
            }
        }
        Obstacle::Rule(Rule::Near { among: Selector::Has(key), per })
            if key.starts_with(TOGETHER_PREFIX) =>
        {
            words(&Obstacle::Rule(Rule::Within(per.clone())))
        }
        Obstacle::Rule(Rule::Near { among, per }) => Words::new(
            format!("ruled out by its affinity to {} {}", pods(among), there(per)),
            format!("drop its affinity to {}, or run such a pod", pods(among)),
        ),
        Obstacle::Rule(Rule::Spread(spread)) => skew(spread),
        Obstacle::Rule(Rule::Within(per)) => Words::new(
            match domain(per) {
                "node" => "outside the node of its gang".into(),
                label => format!("outside the {label} of its gang or in no {label}"),
            },
            format!("let its gang span more than one {}", domain(per)),
        ),
        Obstacle::Rule(Rule::AtMost { count, per }) => Words::new(
            format!("at its limit of {count} per {}", domain(per)),
            format!("allow more than {count} per {}", domain(per)),
        ),
        Obstacle::Avoided => Words::new(
            "ruled out by the anti-affinity of a pod that is there",
            "change its labels, so that other pods' anti-affinity does not select it",
        ),
    }
}

fn requirement(selector: &Selector) -> Words {
    if let Some(system) = operating_system(selector) {
        return Words::new(format!("not running {system}"), "change its `spec.os`");
    }
    match selector {
        Selector::Only { prefix, .. } => {
            let effect = prefix.trim_start_matches(TAINT_PREFIX).trim_end_matches(':');
            Words::new(
                format!("with an untolerated {effect} taint"),
                format!("tolerate the nodes' {effect} taints"),
            )
        }
        Selector::Not(part) if keys(part).contains(&CORDONED_LABEL) => {
            Words::new("cordoned", "uncordon a node")
        }
        // The nodes that a volume cannot be attached to or provisioned on are excluded by name too.
        Selector::Not(part) if keys(part) == [NODE_NAME_LABEL] => Words::new(
            "unable to take its volumes, or excluded by name",
            "free a volume attachment, or stop excluding nodes by name",
        ),
        Selector::In { key, values } if key == NODE_NAME_LABEL => {
            let names = joined(values.iter().cloned(), " or ");
            Words::new(format!("not named {names}"), format!("stop requiring the node {names}"))
        }
        Selector::Any(terms) if terms.is_empty() => Words::new(
            "ruled out by a node affinity or a volume that suits no node",
            "mend its node affinity, or provide a volume for its claim",
        ),
        other => {
            let selector = syntax(other);
            Words::new(
                format!("not matching `{selector}`"),
                format!("stop requiring `{selector}` of its node"),
            )
        }
    }
}

pub(super) fn skew(Spread { label, max_skew, .. }: &Spread) -> Words {
    Words::new(
        format!("ruled out by its topology spread over {label} with maxSkew {max_skew}"),
        format!("raise the maxSkew of its topology spread, or give more nodes the label {label}"),
    )
}

/// What a new node must be like, after a space. It goes unsaid that it has no cordon or untolerated taint.
pub(super) fn new_node(require: &Selector) -> String {
    let is_by_label = |test: &&Selector| match test {
        Selector::Only { .. } => false,
        Selector::Not(part) => !matches!(keys(part)[..], [CORDONED_LABEL, ..] | [NODE_NAME_LABEL]),
        Selector::Any(terms) => !terms.is_empty(),
        _ => true,
    };
    let shown = |test: &Selector| match operating_system(test) {
        Some(system) => format!("{OS_LABEL}={system}"),
        None => operand(test),
    };
    let tests: Vec<_> = conjuncts(require).into_iter().filter(is_by_label).map(shown).collect();
    if tests.is_empty() {
        return String::new();
    }
    format!(", labelled `{}`", joined(tests.into_iter(), ","))
}

/// The system that `spec.os` names, if the selector stands for that.
fn operating_system(selector: &Selector) -> Option<&str> {
    let Selector::Any(either) = selector else { return None };
    match &either[..] {
        [Selector::In { values, .. }, Selector::Not(_)] if keys(selector) == [OS_LABEL; 2] => {
            values.iter().next().map(String::as_str)
        }
        _ => None,
    }
}

/// ``pods with `app=web` in the namespace shop``.
fn pods(among: &Selector) -> String {
    if matches!(among, Selector::Any(terms) if terms.is_empty()) {
        return "no pod (it has no labelSelector)".into();
    }
    let (mut labels, mut places) = (Vec::new(), Vec::new());
    for test in conjuncts(among) {
        let (list, text) = match namespaces(test) {
            Some(text) => (&mut places, text),
            None => (&mut labels, operand(test)),
        };
        if !list.contains(&text) {
            list.push(text);
        }
    }
    let labels =
        (!labels.is_empty()).then(|| format!("with `{}`", joined(labels.into_iter(), ",")));
    let places = (!places.is_empty()).then(|| format!("in {}", places.join(" and ")));
    ["pods".into()].into_iter().chain(labels).chain(places).collect::<Vec<_>>().join(" ")
}

/// The namespaces of an affinity's term. `None` for a test of the pod's own labels.
fn namespaces(test: &Selector) -> Option<String> {
    match test {
        Selector::In { key, values } if key == NAMESPACE_LABEL => {
            Some(format!("the namespace {}", joined(values.iter().cloned(), " or ")))
        }
        Selector::Any(either) => match &either[..] {
            [_, Selector::All(tests)] if tests.is_empty() => Some("any namespace".into()),
            [listed @ Selector::In { values, .. }, selected] => {
                let listed = namespaces(listed)?;
                let selected = format!("namespaces with `{}`", syntax(selected));
                Some(if values.is_empty() { selected } else { format!("{listed} or {selected}") })
            }
            _ => None,
        },
        _ => None,
    }
}

fn domain(per: &Per) -> &str {
    match per {
        Per::Label(key) if key != HOSTNAME_LABEL => key,
        _ => "node",
    }
}

fn there(per: &Per) -> String {
    match domain(per) {
        "node" => "on the same node".into(),
        key => format!("in the same {key}"),
    }
}

/// As `kubectl --selector` takes it, with `or` between the terms of a node affinity.
fn syntax(selector: &Selector) -> String {
    match selector {
        Selector::All(_) => joined(conjuncts(selector).into_iter().map(operand), ","),
        Selector::Any(terms) => joined(terms.iter().map(syntax), " or "),
        Selector::In { key, values } => membership(key, values.iter(), ["=", "in"]),
        Selector::Has(key) | Selector::Only { prefix: key, .. } => key_name(key).into(),
        Selector::Not(part) => match &**part {
            Selector::In { key, values } => membership(key, values.iter(), ["!=", "notin"]),
            other => format!("!{}", operand(other)),
        },
        Selector::Between { key, least: i64::MIN, most } => {
            format!("{key}<{}", most.saturating_add(1))
        }
        Selector::Between { key, least, .. } => format!("{key}>{}", least.saturating_sub(1)),
    }
}

fn operand(selector: &Selector) -> String {
    match selector {
        Selector::Any(terms) if terms.len() > 1 => format!("({})", syntax(selector)),
        _ => syntax(selector),
    }
}

fn membership<'a>(
    key: &str,
    values: impl ExactSizeIterator<Item = &'a String>,
    [for_one, for_many]: [&str; 2],
) -> String {
    let (key, count, values) = (key_name(key), values.len(), joined(values.cloned(), ","));
    if count == 1 {
        format!("{key}{for_one}{values}")
    } else {
        format!("{key} {for_many} ({values})")
    }
}

/// A label's key as the author of a pod knows it.
fn key_name(key: &str) -> &str {
    match key {
        NODE_NAME_LABEL => "metadata.name",
        other => other.strip_prefix(OF_NAMESPACE_PREFIX).unwrap_or(other),
    }
}

/// The tests that must all pass.
fn conjuncts(selector: &Selector) -> Vec<&Selector> {
    match selector {
        Selector::All(parts) => parts.iter().flat_map(conjuncts).collect(),
        other => vec![other],
    }
}

fn keys(selector: &Selector) -> Vec<&str> {
    match selector {
        Selector::All(parts) | Selector::Any(parts) => parts.iter().flat_map(keys).collect(),
        Selector::Not(part) => keys(part),
        Selector::In { key, .. } | Selector::Has(key) | Selector::Between { key, .. } => vec![key],
        Selector::Only { prefix, .. } => vec![prefix],
    }
}
