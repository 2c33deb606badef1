//! The `budget` table of a queue or of a limit.

use allotter_actors::model::{Budget, Period};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::quoted;
use super::{Amounts, Catalog, FieldError, Keyed, Kind, Quantity, Within};

/// Far above what any cluster holds in a month, and low enough that sums stay finite.
const HOURS_MAX: f64 = 1e15;

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like { period = \"month\", hours = { gpu = 500 } }"
)]
pub(super) struct BudgetSpec {
    period: Option<PeriodName>,
    hours: Amounts,
}

/// By the UTC calendar. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PeriodName {
    Day,
    Week,
    Month,
}

impl PeriodName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }
}

impl From<Period> for PeriodName {
    fn from(period: Period) -> Self {
        match period {
            Period::Day => Self::Day,
            Period::Week => Self::Week,
            Period::Month => Self::Month,
        }
    }
}

impl From<PeriodName> for Period {
    fn from(name: PeriodName) -> Self {
        match name {
            PeriodName::Day => Self::Day,
            PeriodName::Week => Self::Week,
            PeriodName::Month => Self::Month,
        }
    }
}

/// Errors have paths under `budget`.
pub(super) fn budget(
    spec: &Option<Keyed<BudgetSpec>>,
    catalog: &Catalog,
) -> Result<Option<Budget>, FieldError> {
    spec.as_ref().map(|spec| spec.0.resolve(catalog)).transpose().within("budget")
}

impl BudgetSpec {
    fn resolve(&self, catalog: &Catalog) -> Result<Budget, FieldError> {
        let period = self.period.ok_or_else(|| {
            FieldError::new("the budget has no `period`")
                .with_help("add period = \"day\", \"week\" or \"month\"")
        })?;
        if self.hours.is_empty() {
            return Err(FieldError::new("the budget has no `hours`")
                .with_help("add some, like hours = { gpu = 500 }, or leave the budget out"));
        }
        let amounts = catalog.read_each(&self.hours, |id, hours| amount(hours, catalog.kind(id)));
        let mut amounts: Vec<_> = amounts.within("hours")?;
        // So that a budget means the same in any order.
        amounts.sort_by_key(|&(id, _)| id);
        Ok(Budget { period: period.into(), amounts })
    }
}

fn amount(hours: &Quantity, kind: Kind) -> Result<f64, FieldError> {
    let text = hours.to_string();
    let hours = text.parse().ok().filter(|hours| (0.0..=HOURS_MAX).contains(hours));
    hours.map(|hours: f64| kind.unit_seconds(hours.abs())).ok_or_else(|| {
        let hour = match kind {
            Kind::Cpu => "one core",
            Kind::Bytes => "1Gi",
            Kind::Device => "one device",
            Kind::Count => "one of it",
        };
        FieldError::new(format!("{} is not a number of hours", quoted(&text))).with_help(format!(
            "give a plain number from 0 to {HOURS_MAX:e}, where 1 is {hour} held for an hour"
        ))
    })
}
