//! Where a group's tasks may run, as it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allotter_actors::model::{self, Constraints, Preference, Rule, Spread, Tier};
use serde::{Deserialize, Serialize};

use super::{Name, convert, present, twin};

twin!(model::Per { Node, Label(label: String) });

#[derive(Serialize, Deserialize)]
pub(super) enum Constraint {
    Require(Selector),
    Labels(BTreeMap<String, String>),
    Avoid(Selector, Per),
    Near(Selector, Per),
    AtMost(u32, Per),
    Within(Per),
    PreferNodes(Vec<Name>),
    PreferTiers(Vec<(Option<Selector>, Duration)>),
    Repel(Selector, Per),
    Spread { among: Selector, label: String, nodes: Selector, max_skew: u32, min_domains: u32 },
    ReplicaSet(Name),
    Compact(Vec<Per>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Selector {
    All(Vec<Selector>),
    Any(Vec<Selector>),
    In(String, BTreeSet<String>),
    Has(String),
    Not(Box<Selector>),
    Between(String, i64, i64),
    Only(String, Box<Selector>),
}

pub(super) fn write_constraints(
    // Only pods have soft rules, external limits, described devices, and tiers with turns or named nodes. Their
    // cluster keeps them.
    Constraints {
        require,
        labels,
        rules,
        soft_rules: _,
        preference,
        replica_set,
        compact,
        external_limit: _,
        devices: _,
        fallbacks: _,
    }: Constraints,
) -> Vec<Constraint> {
    let tier =
        |Tier { require, wait, turns: _, named_nodes: _ }| (require.map(Selector::from), wait);
    let mut all = present([
        require.map(|selector| Constraint::Require(selector.into())),
        (!labels.is_empty()).then_some(Constraint::Labels(labels)),
        replica_set.map(Constraint::ReplicaSet),
        (!compact.is_empty()).then(|| Constraint::Compact(convert(compact))),
        preference.map(|preference| match preference {
            Preference::Nodes(nodes) => Constraint::PreferNodes(nodes),
            Preference::Tiers(tiers) => {
                Constraint::PreferTiers(tiers.into_iter().map(tier).collect())
            }
        }),
    ]);
    all.extend(rules.into_iter().map(|rule| match rule {
        Rule::Avoid { among, per } => Constraint::Avoid(among.into(), per.into()),
        Rule::Near { among, per } => Constraint::Near(among.into(), per.into()),
        Rule::AtMost { count, per } => Constraint::AtMost(count, per.into()),
        Rule::Within(per) => Constraint::Within(per.into()),
        Rule::Repel { among, per } => Constraint::Repel(among.into(), per.into()),
        Rule::Spread(spread) => {
            let Spread { among, label, nodes, max_skew, min_domains } = *spread;
            Constraint::Spread {
                among: among.into(),
                label,
                nodes: nodes.into(),
                max_skew,
                min_domains,
            }
        }
    }));
    all
}

pub(super) fn read_constraints(all: Vec<Constraint>) -> Constraints {
    let tier = |(require, wait): (Option<Selector>, _)| Tier::new(require.map(Into::into), wait);
    let mut read = Constraints::default();
    for constraint in all {
        match constraint {
            Constraint::Require(selector) => read.require = Some(selector.into()),
            Constraint::Labels(labels) => read.labels = labels,
            Constraint::Avoid(among, per) => {
                read.rules.push(Rule::Avoid { among: among.into(), per: per.into() })
            }
            Constraint::Near(among, per) => {
                read.rules.push(Rule::Near { among: among.into(), per: per.into() })
            }
            Constraint::AtMost(count, per) => {
                read.rules.push(Rule::AtMost { count, per: per.into() })
            }
            Constraint::Within(per) => read.rules.push(Rule::Within(per.into())),
            Constraint::Repel(among, per) => {
                read.rules.push(Rule::Repel { among: among.into(), per: per.into() })
            }
            Constraint::Spread { among, label, nodes, max_skew, min_domains } => {
                let spread = Spread {
                    among: among.into(),
                    label,
                    nodes: nodes.into(),
                    max_skew,
                    min_domains,
                };
                read.rules.push(Rule::Spread(Box::new(spread)));
            }
            Constraint::ReplicaSet(name) => read.replica_set = Some(name),
            Constraint::Compact(levels) => read.compact = convert(levels),
            Constraint::PreferNodes(nodes) => read.preference = Some(Preference::Nodes(nodes)),
            Constraint::PreferTiers(tiers) => {
                read.preference = Some(Preference::Tiers(tiers.into_iter().map(tier).collect()));
            }
        }
    }
    read
}

impl From<model::Selector> for Selector {
    fn from(selector: model::Selector) -> Self {
        match selector {
            model::Selector::All(parts) => Self::All(convert(parts)),
            model::Selector::Any(parts) => Self::Any(convert(parts)),
            model::Selector::In { key, values } => Self::In(key, values),
            model::Selector::Has(key) => Self::Has(key),
            model::Selector::Not(part) => Self::Not(Box::new((*part).into())),
            model::Selector::Between { key, least, most } => Self::Between(key, least, most),
            model::Selector::Only { prefix, allowed } => {
                Self::Only(prefix, Box::new((*allowed).into()))
            }
        }
    }
}

impl From<Selector> for model::Selector {
    fn from(selector: Selector) -> Self {
        match selector {
            Selector::All(parts) => Self::All(convert(parts)),
            Selector::Any(parts) => Self::Any(convert(parts)),
            Selector::In(key, values) => Self::In { key, values },
            Selector::Has(key) => Self::Has(key),
            Selector::Not(part) => Self::Not(Box::new((*part).into())),
            Selector::Between(key, least, most) => Self::Between { key, least, most },
            Selector::Only(prefix, allowed) => {
                Self::Only { prefix, allowed: Box::new((*allowed).into()) }
            }
        }
    }
}
