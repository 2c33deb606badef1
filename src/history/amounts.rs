//! Amounts by the resources' names, which outlast a configuration.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{ResourceId, Resources};
use rusqlite::{Connection, params};

use super::Error;
use crate::spec::{BaseUnits, Catalog};

/// The columns `cpu`, `memory`, `gpu` and `other`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Amounts {
    pub cpu: i64,
    pub memory: i64,
    pub gpu: i64,
    pub other: Option<Arc<str>>,
}

impl Amounts {
    pub fn new(resources: &Resources, catalog: &Catalog) -> Self {
        let mut rest = *resources;
        let [cpu, memory, gpu] = [ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU]
            .map(|resource| std::mem::take(&mut rest[resource]));
        let other = catalog.amounts(&rest);
        Self { cpu, memory, gpu, other: (!other.is_empty()).then(|| json(&other).into()) }
    }

    /// Visits the amounts that are not zero.
    pub fn each(&self, mut visit: impl FnMut(&str, i64)) -> Result<(), Error> {
        let other: Option<BaseUnits> =
            self.other.as_deref().map(serde_json::from_str).transpose()?;
        let other = other.iter().flatten().map(|(name, &amount)| (&**name, amount));
        let own = [("cpu", self.cpu), ("memory", self.memory), ("gpu", self.gpu)];
        for (name, amount) in own.into_iter().chain(other).filter(|&(_, amount)| amount != 0) {
            visit(name, amount);
        }
        Ok(())
    }
}

pub(super) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}

/// The table `resources`: the base units in a whole one of each resource that there has been.
#[derive(Debug)]
pub(super) struct Units(HashMap<Arc<str>, f64>);

impl Units {
    pub fn save(connection: &Connection, catalog: &Catalog) -> rusqlite::Result<()> {
        let mut upsert = connection.prepare_cached(
            "INSERT INTO resources VALUES (?1, ?2) ON CONFLICT DO UPDATE SET unit = ?2 WHERE unit != ?2",
        )?;
        for id in catalog.ids() {
            upsert.execute(params![catalog.name(id), catalog.kind(id).hourly_unit()])?;
        }
        Ok(())
    }

    pub fn load(connection: &Connection) -> rusqlite::Result<Self> {
        let mut select = connection.prepare_cached("SELECT name, unit FROM resources")?;
        select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>().map(Self)
    }

    /// The shared name of a resource, and its unit.
    pub fn get(&self, name: &str) -> (Arc<str>, f64) {
        let known = self.0.get_key_value(name);
        known.map_or_else(|| (name.into(), 1.0), |(name, &unit)| (name.clone(), unit))
    }
}
