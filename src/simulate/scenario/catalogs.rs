//! The configurations that a scenario has: its own, and those of its reloads. Only the run can tell
//! which is in force at an instant, but what is valid under none of them is an error before it.

use crate::simulate::plan::{Action, Step};
use crate::spec::{Catalog, Document, FieldError, Settings};

pub struct Catalogs {
    first: Catalog,
    reloaded: Vec<Catalog>,
}

impl Catalogs {
    pub fn new<'a>(settings: &Settings, steps: impl Iterator<Item = &'a Step>) -> Self {
        let catalog = |step: &Step| {
            let Action::Reload(text) = &step.action else { return None };
            Some(settings.successor(&Document::new("reload", text)).ok()?.catalog)
        };
        let mut reloaded: Vec<_> = steps.filter_map(catalog).collect();
        reloaded.dedup();
        Self { first: settings.catalog.clone(), reloaded }
    }

    /// Fails only if `read` fails under every configuration, with the error under the scenario's own.
    pub fn check<T>(
        &self,
        read: impl Fn(&Catalog) -> Result<T, FieldError>,
    ) -> Result<(), FieldError> {
        match read(&self.first) {
            Err(error) if self.reloaded.iter().all(|catalog| read(catalog).is_err()) => Err(error),
            _ => Ok(()),
        }
    }
}
