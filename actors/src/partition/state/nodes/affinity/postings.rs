//! Pairs selectors with the labels that they may match, without trying each against all.

use std::collections::{BTreeSet, HashMap};

use crate::model::{Labels, Selector};

/// Something that a set of labels has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Feature {
    Anything,
    Key(String),
    Pair(String, String),
}

pub(super) fn features_of(labels: &Labels) -> Vec<Feature> {
    let pairs = labels.iter().map(|(key, value)| Feature::Pair(key.clone(), value.clone()));
    let keys = labels.keys().cloned().map(Feature::Key);
    pairs.chain(keys).chain((!labels.is_empty()).then_some(Feature::Anything)).collect()
}

/// Every match has one of these.
pub(super) fn required_features(selector: &Selector) -> Vec<Feature> {
    match selector {
        Selector::All(parts) => {
            let narrow =
                parts.iter().map(required_features).find(|all| !all.contains(&Feature::Anything));
            narrow.unwrap_or_else(|| vec![Feature::Anything])
        }
        Selector::Any(parts) => parts.iter().flat_map(required_features).collect(),
        Selector::In { key, values } => {
            values.iter().map(|value| Feature::Pair(key.clone(), value.clone())).collect()
        }
        Selector::Has(key) | Selector::Between { key, .. } => vec![Feature::Key(key.clone())],
        Selector::Not(_) | Selector::Only { .. } => vec![Feature::Anything],
    }
}

#[derive(Clone, Debug)]
pub(super) struct Postings<Id>(HashMap<Feature, BTreeSet<Id>>);

impl<Id> Default for Postings<Id> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Id: Ord + Copy> Postings<Id> {
    pub fn insert(&mut self, id: Id, features: Vec<Feature>) {
        features.into_iter().for_each(|feature| _ = self.0.entry(feature).or_default().insert(id));
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.0.retain(|_, ids| {
            ids.retain(|&id| keep(id));
            !ids.is_empty()
        });
    }

    pub fn with_any(&self, features: &[Feature]) -> BTreeSet<Id> {
        features.iter().filter_map(|feature| self.0.get(feature)).flatten().copied().collect()
    }
}
