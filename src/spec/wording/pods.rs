//! The selectors and rules that stand for a pod's spec, in Kubernetes' own terms.

use allotter_actors::model::{Obstacle, Rule, Selector, Spread};

use super::places::{joined, nodes, place, there};
use crate::spec::pods::{NAMESPACE_LABEL, NODE_NAME_LABEL, PORT_PREFIX, TAINT_PREFIX};

pub(super) struct Words {
    /// Follows a number of nodes.
    pub obstacle: String,
    /// How to remove the obstacle, in the imperative.
    pub lifting: String,
}

/// `None` for what reads as well in the words for any task.
pub(super) fn words(obstacle: &Obstacle) -> Option<Words> {
    let (obstacle, lifting) = match obstacle {
        Obstacle::Require(selector) => requirement(selector)?,
        Obstacle::Rule(Rule::Repel { among, per }) => {
            match keys(among).into_iter().find_map(|key| key.strip_prefix(PORT_PREFIX)) {
                Some(port) => (
                    format!("with the host port {port} in use"),
                    format!("drop its host port {port}"),
                ),
                None => (
                    format!("with {} {}, against its anti-affinity", pod(among), there(per)),
                    format!("drop its anti-affinity to {} per {}", pod(among), place(per)),
                ),
            }
        }
        Obstacle::Rule(Rule::Near { among, per }) if keys(among).contains(&NAMESPACE_LABEL) => (
            format!("without {} {}, against its pod affinity", pod(among), there(per)),
            format!("drop its affinity to {} per {}", pod(among), place(per)),
        ),
        _ => return None,
    };
    Some(Words { obstacle, lifting })
}

fn requirement(selector: &Selector) -> Option<(String, String)> {
    Some(match selector {
        Selector::Only { prefix, .. } => {
            let effect = prefix.strip_prefix(TAINT_PREFIX)?.trim_end_matches(':');
            let taint = format!("{effect} taint");
            let taint = taint.trim_start();
            (format!("with an untolerated {taint}"), format!("tolerate the nodes' {taint}s"))
        }
        Selector::In { key, values } if key == NODE_NAME_LABEL => {
            let names = joined(values.iter().cloned(), " or ");
            (format!("not named {names}"), format!("stop requiring the node {names}"))
        }
        Selector::Any(terms) if terms.is_empty() => {
            ("outside a node affinity that matches nothing".into(), "mend its node affinity".into())
        }
        Selector::Not(part) => {
            let obstacle = match &**part {
                Selector::Has(key) => format!("with the label {key}"),
                other => format!("in the excluded {}", nodes(other)),
            };
            (obstacle, format!("stop excluding {}", nodes(part)))
        }
        _ => return None,
    })
}

/// The obstacle, and how to lift it.
pub(super) fn skew(Spread { label, max_skew, .. }: &Spread) -> (String, String) {
    (
        format!("where its topology spread over {label} would pass a skew of {max_skew}"),
        format!("raise the maxSkew of its topology spread over {label}"),
    )
}

/// `a pod of app web with namespace shop`.
fn pod(among: &Selector) -> String {
    match among {
        Selector::All(parts) if parts.is_empty() => "a pod".into(),
        _ => format!("a pod of {}", nodes(among)),
    }
}

/// A label's key as the author of a pod knows it.
pub(super) fn key_name(key: &str) -> &str {
    match key {
        NODE_NAME_LABEL => "node",
        NAMESPACE_LABEL => "namespace",
        other => other,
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
