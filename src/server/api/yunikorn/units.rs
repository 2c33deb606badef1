//! YuniKorn's names and units for resources and times.

use std::collections::BTreeMap;

use allotter_actors::model::{ResourceId, Resources, Time, UNLIMITED, WHOLE_DEVICE};

use crate::spec::{Catalog, Kind};

const RENAMED: [(ResourceId, &str); 3] =
    [(ResourceId::CPU, "vcore"), (ResourceId::GPU, "nvidia.com/gpu"), (ResourceId::SLOTS, "pods")];

pub type Amounts<'a> = BTreeMap<&'a str, i64>;

pub fn nanoseconds(time: Time) -> u64 {
    u64::try_from(time.since(Time::ZERO).as_nanos()).unwrap_or(u64::MAX)
}

/// The name and base units in one unit of each resource, by id.
pub struct Units<'a>(Vec<(&'a str, i64)>);

impl<'a> Units<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        // A declared resource may have taken the name.
        let is_free = |name: &str| catalog.ids().all(|id| **catalog.name(id) != *name);
        let unit = |id| {
            let renamed = RENAMED.iter().find(|&&(own, name)| own == id && is_free(name));
            let size = if catalog.kind(id) == Kind::Device { WHOLE_DEVICE } else { 1 };
            (renamed.map_or(&**catalog.name(id), |&(_, name)| name), size)
        };
        Self(catalog.ids().map(unit).collect())
    }

    /// What tasks hold or ask for. A part of a device counts as a whole one.
    pub fn taken(&self, resources: &Resources) -> Amounts<'a> {
        self.named(resources.iter(), |_, amount, size| amount / size + i64::from(amount % size > 0))
    }

    /// A capacity in YuniKorn's units. A part of a device does not count.
    pub fn capacity(&self, amounts: impl Iterator<Item = (ResourceId, i64)>) -> Amounts<'a> {
        self.named(bounded(amounts), |_, amount, size| amount.div_euclid(size))
    }

    /// The whole percent of each bound that is taken.
    pub fn percent(
        &self,
        taken: &Resources,
        bounds: impl Iterator<Item = (ResourceId, i64)>,
    ) -> Amounts<'a> {
        self.named(bounded(bounds), |id, bound, _| match (taken[id], bound) {
            (0, _) => 0,
            (_, 0) => 100,
            (taken, _) => (i128::from(taken) * 100 / i128::from(bound)).min(i32::MAX.into()) as i64,
        })
    }

    fn named(
        &self,
        amounts: impl Iterator<Item = (ResourceId, i64)>,
        convert: impl Fn(ResourceId, i64, i64) -> i64,
    ) -> Amounts<'a> {
        let entry = |(id, amount): (ResourceId, i64)| {
            let &(name, size) = self.0.get(id.index())?;
            Some((name, convert(id, amount, size)))
        };
        amounts.filter_map(entry).collect()
    }
}

pub fn bounded(
    amounts: impl Iterator<Item = (ResourceId, i64)>,
) -> impl Iterator<Item = (ResourceId, i64)> {
    amounts.filter(|&(_, amount)| amount != UNLIMITED)
}
