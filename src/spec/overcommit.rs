//! A partition's `overcommit` table, and measured use as it is reported.

use allotter_actors::model::{Overcommit, ResourceId, Resources, Usage};
use serde::Deserialize;

use super::wording::quoted;
use super::{Amounts, BaseUnits, Catalog, FieldError, Quantity, Span, Within};

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like { admit = 0.75, evict = 0.9 }, in which admit = 0 lends nothing"
)]
pub(super) struct OvercommitSpec {
    admit: Option<Quantity>,
    evict: Option<Quantity>,
    warm_up: Option<Span>,
    window: Option<Span>,
    stale_after: Option<Span>,
}

impl OvercommitSpec {
    pub fn has_stale_after(&self) -> bool {
        self.stale_after.is_some()
    }

    pub fn resolve(&self) -> Result<Overcommit, FieldError> {
        let default = Overcommit::default();
        let admit = self.admit.as_ref().map_or(Ok(default.admit), part).within("admit")?;
        let evict = self.evict.as_ref().map_or(Ok(default.evict), part).within("evict")?;
        if admit > evict {
            return Err(FieldError::new(format!("`admit`, {admit}, is above `evict`, {evict}"))
                .with_help("tasks would start only to be evicted: lower `admit` or raise `evict`")
                .within(if self.admit.is_some() { "admit" } else { "evict" }));
        }
        let stale_after = self.stale_after.unwrap_or(Span(default.stale_after));
        Ok(Overcommit {
            admit,
            evict,
            warm_up: self.warm_up.map_or(default.warm_up, |span| span.0),
            window: self.window.map_or(default.window, |span| span.0),
            stale_after: stale_after.above_zero().within("stale_after")?,
        })
    }
}

/// Reads a part of a node's capacity: `0.75` or `"75%"`.
fn part(quantity: &Quantity) -> Result<f64, FieldError> {
    quantity.fraction().ok_or_else(|| {
        let text = quantity.to_string();
        FieldError::new(format!("{} is not a part of a node's capacity", quoted(&text)))
            .with_help("give a number from 0 to 1, like 0.75, or a percentage, like \"75%\"")
    })
}

const MEASURED: [ResourceId; 2] = [ResourceId::CPU, ResourceId::MEMORY];

impl Catalog {
    /// Measured use as JSON has it. A 0 is kept, since it was measured.
    pub fn usage_amounts(&self, usage: Usage) -> BaseUnits {
        let amounts = usage.resources();
        MEASURED.map(|id| (self.name(id).clone(), amounts[id])).into()
    }

    /// Reads measured cpu and memory. Both must be given: to take an omitted one for 0 would lend
    /// capacity that is in use.
    pub fn usage(&self, amounts: &Amounts) -> Result<Usage, FieldError> {
        let given: Vec<_> = self.read_each(amounts, |id, quantity| {
            if !MEASURED.contains(&id) {
                let error = FieldError::new("only cpu and memory are measured");
                return Err(error.with_help("leave it out"));
            }
            let exact = self.kind(id).read(quantity)?;
            Ok(exact.floor + i64::from(exact.remainder))
        })?;
        let is_given = |id: &ResourceId| given.iter().any(|(other, _)| other == id);
        if let Some(missing) = MEASURED.into_iter().find(|id| !is_given(id)) {
            return Err(FieldError::new(format!("`{}` is missing", self.name(missing)))
                .with_help("give both cpu and memory, even where one is 0"));
        }
        Ok(Usage::of(&Resources::from_iter(given)))
    }
}
