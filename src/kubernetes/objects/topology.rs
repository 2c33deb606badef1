//! The annotations by which a pod or its workload asks to stay in one part of the network.

use allotter_actors::model::{Labels, Per};

use crate::spec::wording::quoted;

/// Names the object that lists KAI's levels. Each level is a node label, so the object is not needed.
pub(super) const KAI_TOPOLOGY: &str = "kai.scheduler/topology";

/// Each pair has the key for a required level, and then that for a preferred one.
pub(super) const KAI_LEVELS: [&str; 2] =
    ["kai.scheduler/topology-required-placement", "kai.scheduler/topology-preferred-placement"];
const KUEUE_LEVELS: [&str; 2] =
    ["kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology"];
const OWN_LEVELS: [&str; 2] = ["allotter.dev/within", "allotter.dev/compact"];

const LEVELS_MAX: usize = 8;

/// A prefix of 253 characters, a slash and a name of 63.
const LABEL_LENGTH_MAX: usize = 317;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    /// Ours, or else KAI's.
    pub of_gang: Levels,
    /// Kueue's, which bind only the pods of one template.
    pub of_pod_set: Levels,
    /// The annotations that ask for these.
    pub keys: Vec<&'static str>,
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Levels {
    pub within: Vec<Per>,
    /// The narrowest first.
    pub compact: Vec<Per>,
}

impl TopologyRequest {
    pub fn read(annotations: &Labels) -> Self {
        let (mut keys, mut fault) = (Vec::new(), None);
        let mut read = |key: &'static str| {
            let Some(text) = annotations.get(key).filter(|text| !text.is_empty()) else {
                return Vec::new();
            };
            keys.push(key);
            levels_in(text).unwrap_or_else(|| {
                let wanted = format!("up to {LEVELS_MAX} node labels with commas between");
                fault.get_or_insert(format!("{key} is {}, and not {wanted}", quoted(text)));
                Vec::new()
            })
        };
        let [own, of_kai, of_pod_set] = [OWN_LEVELS, KAI_LEVELS, KUEUE_LEVELS]
            .map(|[within, compact]| Levels { within: read(within), compact: read(compact) });
        Self { of_gang: own.or(&of_kai), of_pod_set, keys, fault }
    }
}

impl Levels {
    /// With the other's `within` or `compact` where it has none.
    pub fn or(mut self, other: &Self) -> Self {
        if self.within.is_empty() {
            self.within.clone_from(&other.within);
        }
        if self.compact.is_empty() {
            self.compact.clone_from(&other.compact);
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.within.is_empty() && self.compact.is_empty()
    }
}

fn levels_in(text: &str) -> Option<Vec<Per>> {
    let mut levels = Vec::new();
    for label in text.split(',').map(str::trim) {
        let is_valid = (1..=LABEL_LENGTH_MAX).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let level = if label == "node" { Per::Node } else { Per::Label(label.into()) };
        if !is_valid || levels.len() == LEVELS_MAX {
            return None;
        } else if !levels.contains(&level) {
            levels.push(level);
        }
    }
    Some(levels)
}
