//! The scheduler's ids for Kubernetes' resource names. There are few ids, so a name gets one only
//! when a node offers it and one of our pods asks for it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use allotter_actors::model::{RESOURCES_MAX, ResourceId, Resources, WHOLE_DEVICE};

use super::State;
use super::wording::{UNSCHEDULABLE, UNSUPPORTED, Verdict};
use crate::kubernetes::objects::{AMOUNT_MAX, Amounts};
use crate::spec::wording::quoted;
use crate::spec::{Catalog, Kind};

#[derive(Debug)]
pub(super) struct ResourceNames {
    /// With the base units in one of Kubernetes' own. `None` if no id was left.
    known: BTreeMap<String, Option<(ResourceId, i64)>>,
    offered: HashSet<String>,
    wanted: BTreeSet<String>,
}

impl Default for ResourceNames {
    fn default() -> Self {
        let built_in =
            [("cpu", ResourceId::CPU), ("memory", ResourceId::MEMORY), ("pods", ResourceId::SLOTS)];
        let known = built_in.map(|(name, id)| (name.into(), Some((id, 1)))).into();
        Self { known, offered: HashSet::new(), wanted: BTreeSet::new() }
    }
}

impl ResourceNames {
    /// Returns whether any is new.
    pub fn offer(&mut self, amounts: &Amounts) -> bool {
        let before = self.offered.len();
        self.offered.extend(amounts.iter().map(|(name, _)| name.clone()));
        self.offered.len() > before
    }

    pub fn want(&mut self, amounts: &Amounts) {
        let names = amounts.iter().map(|(name, _)| name);
        let new =
            names.filter(|&name| !self.known.contains_key(name) && self.offered.contains(name));
        self.wanted.extend(new.cloned());
    }

    /// Leaves out those with no id, which none of our pods competes for.
    pub fn counted(&self, amounts: &Amounts) -> Resources {
        amounts.iter().filter_map(|amount| self.in_base_units(amount)).collect()
    }

    pub fn in_base_units(&self, (name, amount): &(String, i64)) -> Option<(ResourceId, i64)> {
        let (id, unit) = (*self.known.get(name)?)?;
        Some((id, amount.saturating_mul(unit).min(AMOUNT_MAX + 1)))
    }

    pub fn asked(&self, amounts: &Amounts) -> Result<Resources, Verdict> {
        for (name, _) in amounts {
            match self.known.get(name) {
                Some(Some(_)) => {}
                Some(None) => {
                    let limit = format!("only {RESOURCES_MAX} resources can be counted");
                    let message = format!("{limit}, and {} is one too many", quoted(name));
                    return Err(Verdict::new(UNSUPPORTED, message));
                }
                None => {
                    return Err(Verdict::new(
                        UNSCHEDULABLE,
                        format!("no node has {}", quoted(name)),
                    ));
                }
            }
        }
        Ok(self.counted(amounts))
    }
}

impl State {
    pub fn resources_to_declare(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.resources.wanted)
    }

    pub fn declared(&mut self, name: String, id: Option<ResourceId>, catalog: Catalog) {
        let unit = |id| if catalog.kind(id) == Kind::Device { WHOLE_DEVICE } else { 1 };
        self.touch_all(|pod| pod.traits.request.iter().any(|(own, _)| *own == name));
        self.touch_unplaced();
        self.nodes.resize_all();
        self.resources.known.insert(name, id.map(|id| (id, unit(id))));
        self.catalog = catalog;
    }
}
