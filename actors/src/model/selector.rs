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
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(labels)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(labels)),
            Self::In { key, values } => labels.get(key).is_some_and(|value| values.contains(value)),
            Self::Has(key) => labels.contains_key(key),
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
