//! A partition's `fair_share` table.

use allotter_actors::model::FairShare;
use serde::Deserialize;

use super::wording::quoted;
use super::{FieldError, Quantity, Span, Within};

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like { half_life = \"7d\", history = 0.5 }"
)]
pub(super) struct FairShareSpec {
    half_life: Option<Span>,
    history: Option<Quantity>,
}

impl FairShareSpec {
    pub fn resolve(&self) -> Result<FairShare, FieldError> {
        let default = FairShare::default();
        let half_life = self.half_life.unwrap_or(Span(default.half_life));
        let history = self.history.as_ref().map_or(Ok(default.history), history);
        Ok(FairShare {
            half_life: half_life.above_zero().within("half_life")?,
            history: history.within("history")?,
        })
    }
}

fn history(weight: &Quantity) -> Result<f64, FieldError> {
    weight.fraction().ok_or_else(|| {
        FieldError::new(format!("{} is out of range", quoted(&weight.to_string()))).with_help(
            "give a number from 0, to go by the present share alone, to 1, for the past share alone",
        )
    })
}
