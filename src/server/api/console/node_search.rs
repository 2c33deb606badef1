//! What the words in the search box of the nodes' page match.

use allotter_actors::model::Time;

use super::mentions;
use crate::server::view::{NodeEntry, View};

/// Each word costs a pass over the nodes.
pub const WORDS_MAX: usize = 16;

#[derive(Debug)]
pub enum Word {
    /// A part of the node's name, of a label's value, or of a reason for which it is out of service.
    Part(String),
    /// `rack=r1` where some node has just that label, so that it leaves out `r10`.
    Label { name: String, value: String },
    /// Any other `NAME=VALUE`.
    PartOfLabel { name: String, value: String },
}

impl Word {
    /// Spaces around `=` divide no words.
    pub fn split(search: &str) -> Vec<String> {
        let joined = search.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        joined.split_whitespace().map(Into::into).collect()
    }

    pub fn new(word: &str, view: &View) -> Self {
        let Some((name, value)) = word.split_once('=') else { return Self::Part(word.into()) };
        let mut is_exact = false;
        view.each_node(|entry| is_exact = is_exact || has_label(entry, name, value));
        let (name, value) = (name.into(), value.into());
        if is_exact { Self::Label { name, value } } else { Self::PartOfLabel { name, value } }
    }

    pub fn matches(&self, entry: &NodeEntry, now: Time) -> bool {
        let (node, availability) = (&entry.node, &entry.availability);
        match self {
            Self::Part(part) => {
                let windows = availability.windows_after(now).map(|window| &window.reason);
                let mut reasons =
                    availability.drain.iter().chain(&availability.failed_check).chain(windows);
                mentions(&node.name, part)
                    || node.labels.values().any(|value| mentions(value, part))
                    || reasons.any(|reason| mentions(reason, part))
            }
            Self::Label { name, value } => has_label(entry, name, value),
            Self::PartOfLabel { name, value } => {
                node.labels.iter().any(|(key, has)| mentions(key, name) && mentions(has, value))
            }
        }
    }
}

fn has_label(entry: &NodeEntry, name: &str, value: &str) -> bool {
    entry.node.labels.get(name).is_some_and(|has| has == value)
}
