//! Tests on labels, whether a node's or a task's.

use std::collections::{BTreeMap, BTreeSet};

use super::{NODE_NAME_LABEL, Node};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// With no parts, everything matches.
    All(Vec<Selector>),
    Any(Vec<Selector>),
    In {
        key: String,
        values: BTreeSet<String>,
    },
    /// A tag is a label with an empty value.
    Has(String),
    Not(Box<Selector>),
    /// The label's value is a whole number in this range.
    Between {
        key: String,
        least: i64,
        most: i64,
    },
    /// Each label whose key has the prefix matches `allowed` by itself, as a taint must be tolerated.
    Only {
        prefix: String,
        allowed: Box<Selector>,
    },
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(labels)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(labels)),
            Self::In { key, values } => labels.get(key).is_some_and(|value| values.contains(value)),
            Self::Has(key) => labels.contains_key(key),
            Self::Not(part) => !part.matches(labels),
            Self::Between { key, least, most } => {
                let number = labels.get(key).and_then(|value| value.parse().ok());
                number.is_some_and(|number| (*least..=*most).contains(&number))
            }
            Self::Only { prefix, allowed } => {
                let from = labels.range::<String, _>(prefix..);
                let mut prefixed = from.take_while(|(key, _)| key.starts_with(prefix));
                prefixed.all(|(key, value)| allowed.matches(&[(key.clone(), value.clone())].into()))
            }
        }
    }

    /// As [`Self::matches`] on the node's labels, with its name under [`NODE_NAME_LABEL`].
    pub fn selects(&self, node: &Node) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.selects(node)),
            Self::Any(parts) => parts.iter().any(|part| part.selects(node)),
            Self::Not(part) => !part.selects(node),
            _ => match self.node_names() {
                Some(names) => names.contains(&*node.name),
                None => self.matches(&node.labels),
            },
        }
    }

    /// The names that it lists, if it is a test of a node's name.
    pub fn node_names(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::In { key, values } if key == NODE_NAME_LABEL => Some(values),
            _ => None,
        }
    }

    /// The narrowest part that the node fails, if it does.
    pub fn first_failure(&self, node: &Node) -> Option<&Self> {
        match self {
            Self::All(parts) => parts.iter().find_map(|part| part.first_failure(node)),
            _ => (!self.selects(node)).then_some(self),
        }
    }
}
