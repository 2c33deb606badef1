//! The lists of `metrics.k8s.io`.

use allotter_actors::model::{Time, Usage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Deserialize;

use super::amounts::{Quantities, round};
use super::{Name, qualified, time};

/// What a node or a pod used.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// By the clock of the node, in whole seconds.
    pub taken: Time,
    pub used: Usage,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

/// A node has `usage`, and a pod has `containers`.
#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    timestamp: Option<meta::Time>,
    usage: Option<Quantities>,
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Container {
    usage: Option<Quantities>,
}

/// Leaves out an item that lacks cpu or memory: to take either for 0 would lend what is in use.
pub fn read_samples(list: &str) -> serde_json::Result<Vec<(Name, Sample)>> {
    let List { items } = serde_json::from_str(list)?;
    Ok(items.into_iter().flatten().filter_map(Item::read).collect())
}

impl Item {
    fn read(self) -> Option<(Name, Sample)> {
        let used = match self.containers {
            Some(containers) => containers
                .into_iter()
                .try_fold(Usage::default(), |sum, one| Some(sum.plus(usage(one.usage?)?)))?,
            None => usage(self.usage?)?,
        };
        let name = match &self.metadata.namespace {
            Some(namespace) => qualified(namespace, &self.metadata.name),
            None => self.metadata.name,
        };
        Some((name, Sample { taken: time(self.timestamp.as_ref()), used }))
    }
}

fn usage(mut quantities: Quantities) -> Option<Usage> {
    let mut amount = |name: &str| quantities.remove_entry(name).map(|entry| round(entry).1);
    Some(Usage { cpu: amount("cpu")?, memory: amount("memory")? })
}
