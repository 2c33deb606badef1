//! How many more volumes each CSI driver can attach to each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::kubernetes::objects::{Attachment, Name};

#[derive(Debug, Default)]
pub(super) struct Attached {
    drivers: HashMap<Name, Driver>,
}

#[derive(Debug, Default)]
struct Driver {
    nodes: HashMap<Name, Load>,
    /// The nodes that have a limit, by what is left of it, so that finding the full ones reads no others.
    by_spare: BTreeSet<(i64, Name)>,
}

#[derive(Debug, Default)]
struct Load {
    limit: Option<i64>,
    /// Each attached volume, with the number of pods and VolumeAttachments that name it.
    volumes: BTreeMap<Name, i32>,
}

impl Load {
    fn spare(&self) -> Option<i64> {
        self.limit.map(|limit| limit - self.volumes.len() as i64)
    }
}

impl Attached {
    pub fn limit(&mut self, node: &Name, driver: &Name, limit: Option<i64>) {
        self.change(node, driver, |load| load.limit = limit);
    }

    pub fn count(&mut self, Attachment { node, driver, volume }: &Attachment, change: i32) {
        self.change(node, driver, |load| {
            *load.volumes.entry(volume.clone()).or_default() += change;
            load.volumes.retain(|_, users| *users > 0);
        });
    }

    /// The nodes that cannot attach all these volumes. A volume that is attached already is free.
    pub fn too_full(&self, driver: &str, volumes: &[Name]) -> Vec<&Name> {
        let Some(Driver { nodes, by_spare }) = self.drivers.get(driver) else { return Vec::new() };
        let tight = by_spare.iter().take_while(|(spare, _)| *spare < volumes.len() as i64);
        let overflows = |(spare, node): &&(i64, Name)| {
            let new = volumes.iter().filter(|&volume| !nodes[node].volumes.contains_key(volume));
            new.count() as i64 > 0.max(*spare)
        };
        tight.filter(overflows).map(|(_, node)| node).collect()
    }

    fn change(&mut self, node: &Name, driver: &Name, change: impl FnOnce(&mut Load)) {
        let Driver { nodes, by_spare } = self.drivers.entry(driver.clone()).or_default();
        let load = nodes.entry(node.clone()).or_default();
        if let Some(spare) = load.spare() {
            by_spare.remove(&(spare, node.clone()));
        }
        change(load);
        by_spare.extend(load.spare().map(|spare| (spare, node.clone())));
        if load.limit.is_none() && load.volumes.is_empty() {
            nodes.remove(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_volume_counts_once_and_until_its_last_user_leaves() {
        let [node, driver, a, b] = ["n", "d", "a", "b"].map(Name::from);
        let used = Attachment { node: node.clone(), driver: driver.clone(), volume: a.clone() };
        let (a, b) = ([a], [b]);
        let mut attached = Attached::default();
        attached.limit(&node, &driver, Some(1));
        attached.count(&used, 1);
        attached.count(&used, 1);
        assert!(attached.too_full("d", &a).is_empty());
        attached.count(&used, -1);
        assert_eq!(attached.too_full("d", &b), [&node]);
        attached.count(&used, -1);
        assert!(attached.too_full("d", &b).is_empty());
    }
}
