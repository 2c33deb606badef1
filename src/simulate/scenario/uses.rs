//! A `uses` table: what a task is measured to use.

use allotter_actors::model::ResourceId;

use crate::simulate::plan::Uses;
use crate::spec::{Amounts, Catalog, FieldError};

/// Only cpu and memory are measured, and no configuration changes how those are written.
pub fn read(amounts: &Amounts) -> Result<Uses, FieldError> {
    if amounts.is_empty() {
        return Ok(Uses::default());
    }
    let catalog = Catalog::default();
    let used = catalog.requests(amounts)?;
    let given = |id| amounts.iter().any(|(name, _)| *name == **catalog.name(id)).then(|| used[id]);
    Ok(Uses { cpu: given(ResourceId::CPU), memory: given(ResourceId::MEMORY) })
}
