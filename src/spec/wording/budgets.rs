//! Budgets and past shares, in words.

use allotter_actors::model::{Balance, LimitName, Period, ResourceId};

use super::limit;
use crate::spec::{Catalog, Kind, PeriodName};

/// A number of hours, to two decimals or to three digits, whichever is finer.
pub fn hours(hours: f64) -> String {
    rounded(hours, f64::round)
}

fn rounded(hours: f64, round: fn(f64) -> f64) -> String {
    let scale = 10_f64.powf((2.0 - hours.abs().log10().floor()).clamp(2.0, 9.0));
    // Adding zero takes the sign off a negative zero.
    (round(hours * scale) / scale + 0.0).to_string()
}

/// `12.5%`. Only no share at all is `0%`.
pub fn share(share: f64) -> String {
    match (share * 1000.0).round() / 10.0 {
        0.0 if share > 0.0 => "<0.1%".into(),
        percent => format!("{percent}%"),
    }
}

/// `gpu-hours`, or `Gi-hours of memory`.
fn unit(resource: ResourceId, catalog: &Catalog) -> String {
    match (catalog.kind(resource), catalog.name(resource)) {
        (Kind::Bytes, name) => format!("Gi-hours of {name}"),
        (_, name) => format!("{name}-hours"),
    }
}

/// Rounded up, since a rounded amount might not be enough.
pub(super) fn at_least(resource: ResourceId, amount: f64, catalog: &Catalog) -> String {
    let hours = catalog.kind(resource).hours(amount);
    let nearest = self::hours(hours);
    let is_enough = nearest.parse().is_ok_and(|nearest: f64| nearest >= hours);
    let hours = if is_enough { nearest } else { rounded(hours, f64::ceil) };
    format!("{hours} {}", unit(resource, catalog))
}

/// The renewal is given by the calendar and not as a wait, so that a pod's condition stays true.
pub(super) fn exhausted(
    name: &LimitName,
    balance: &Balance,
    needed: Option<f64>,
    catalog: &Catalog,
) -> String {
    let show = |amount| hours(catalog.kind(balance.resource).hours(amount));
    let (whose, unit) = (limit(name), unit(balance.resource, catalog));
    let period = PeriodName::from(balance.period).as_str();
    let budget = format!("budget of {} {unit} a {period}", show(balance.budget));
    let needs = needed.map(|needed| format!(", and the app's time limit needs {}", show(needed)));
    let needs = needs.unwrap_or_default();
    if !renewal_helps(balance, needed) {
        return format!("{whose} has a {budget}{needs}, so no renewal can help");
    }
    let committed = (balance.committed > 0.0)
        .then(|| format!(", its running tasks may take {} more", show(balance.committed)));
    let renewal = match balance.period {
        Period::Day => "at 00:00 UTC",
        Period::Week => "on Monday at 00:00 UTC",
        Period::Month => "on the 1st at 00:00 UTC",
    };
    format!(
        "{whose} has spent {} of its {budget}{}{needs}; it renews {renewal}",
        show(balance.spent),
        committed.unwrap_or_default()
    )
}

/// Whether a whole budget would let the request start.
pub fn renewal_helps(balance: &Balance, needed: Option<f64>) -> bool {
    needed.map_or(balance.budget > 0.0, |needed| needed <= balance.budget)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_amounts_keep_three_digits() {
        let shown = [0.0, -1e-12, 0.001_234, 0.5, 15.0, -2.346, 12_345.678].map(hours);
        assert_eq!(shown, ["0", "0", "0.00123", "0.5", "15", "-2.35", "12345.68"]);
    }

    #[test]
    fn a_remedy_is_rounded_up_only_where_it_would_fall_short() {
        let gpu_hours = |hours| {
            at_least(ResourceId::GPU, Kind::Device.unit_seconds(hours), &Catalog::default())
        };
        assert_eq!([1.1, 16.001].map(gpu_hours), ["1.1 gpu-hours", "16.01 gpu-hours"]);
    }
}
