//! What a pod says of where it may run, in Kubernetes' own terms.

use allotter_actors::model::{Labels, Selector};
use serde::{Deserialize, Serialize};

use crate::kubernetes::keys;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodConstraints {
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<SpreadTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeTerms,
    pub pod_affinity: PodTerms,
    pub pod_anti_affinity: PodTerms,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeTerms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Weighted<NodeTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PodTerms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Weighted<PodTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Weighted<T> {
    pub weight: i32,
    #[serde(alias = "preference", alias = "podAffinityTerm")]
    pub term: T,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub node_selector_terms: Option<Vec<NodeTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: Vec<Expression>,
    pub match_fields: Vec<Expression>,
}

/// The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into its selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadTerm {
    pub max_skew: i32,
    pub topology_key: String,
    pub when_unsatisfiable: String,
    pub label_selector: Option<LabelSelector>,
    pub min_domains: i32,
    pub node_affinity_policy: String,
    pub node_taints_policy: String,
    pub match_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Expression {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl LabelSelector {
    pub fn of(match_labels: Labels) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }

    /// The selectors that must all match, with `prefix` before each key.
    pub fn tests(&self, prefix: &str) -> Vec<Selector> {
        let equal =
            self.match_labels.iter().map(|(key, value)| one_of(format!("{prefix}{key}"), [value]));
        let others = self.match_expressions.iter();
        equal.chain(others.map(|test| test.on(format!("{prefix}{}", test.key)))).collect()
    }

    pub fn selector(&self) -> Selector {
        Selector::All(self.tests(""))
    }
}

impl Expression {
    /// The expression as a selector on `key`. One that cannot be understood matches nothing.
    pub fn on(&self, key: String) -> Selector {
        let number = match &self.values[..] {
            [only] => only.parse::<i64>().ok(),
            _ => None,
        };
        let range = match self.operator.as_str() {
            "In" => return one_of(key, &self.values),
            "NotIn" => return Selector::Not(Box::new(one_of(key, &self.values))),
            "Exists" => return Selector::Has(key),
            "DoesNotExist" => return Selector::Not(Box::new(Selector::Has(key))),
            "Gt" => number.and_then(|number| Some((number.checked_add(1)?, i64::MAX))),
            "Lt" => number.and_then(|number| Some((i64::MIN, number.checked_sub(1)?))),
            _ => None,
        };
        let between = |(least, most)| Selector::Between { key, least, most };
        range.map_or(Selector::Any(Vec::new()), between)
    }
}

impl Toleration {
    /// The toleration as a selector on `label`, which stands for the taint with its key.
    pub fn on(&self, label: String) -> Selector {
        let operator = match self.operator.as_str() {
            "" | "Equal" => "In",
            other => other,
        };
        let values = vec![self.value.clone()];
        Expression { key: String::new(), operator: operator.into(), values }.on(label)
    }
}

pub fn one_of(
    key: impl Into<String>,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> Selector {
    let values = values.into_iter().map(|value| value.as_ref().to_owned()).collect();
    Selector::In { key: key.into(), values }
}

impl NodeSelector {
    /// The nodes that match any of its terms.
    pub fn selector(&self) -> Selector {
        match self.node_selector_terms.as_deref().unwrap_or_default() {
            [only] => only.selector(),
            terms => Selector::Any(terms.iter().map(NodeTerm::selector).collect()),
        }
    }
}

impl NodeTerm {
    /// An empty term matches no node.
    pub fn selector(&self) -> Selector {
        let labels = self.match_expressions.iter().map(|test| test.on(test.key.clone()));
        // The name is the only field that the API server accepts.
        let fields = self.match_fields.iter().map(|test| test.on(keys::NODE_NAME.into()));
        let tests: Vec<_> = labels.chain(fields).collect();
        if tests.is_empty() { Selector::Any(tests) } else { Selector::All(tests) }
    }
}

pub fn lacks(key: &str) -> Selector {
    Selector::Not(Box::new(Selector::Has(key.into())))
}

pub fn except_nodes(nodes: impl IntoIterator<Item = impl AsRef<str>>) -> Selector {
    Selector::Not(Box::new(one_of(keys::NODE_NAME, nodes)))
}
