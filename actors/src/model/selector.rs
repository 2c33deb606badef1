//! Tests on labels, whether a node's or a task's.

use std::collections::{BTreeMap, BTreeSet};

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

    /// The narrowest part that the labels fail, if they do.
    pub fn first_failure(&self, labels: &Labels) -> Option<&Self> {
        match self {
            Self::All(parts) => parts.iter().find_map(|part| part.first_failure(labels)),
            _ => (!self.matches(labels)).then_some(self),
        }
    }
}
