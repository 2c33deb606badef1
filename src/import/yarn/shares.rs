//! Quotas as both schedulers have them: amounts, or parts of the cluster.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::resources::Types;
use crate::import::draft::{Amount, Amounts, Remark};
use crate::spec::wording::quoted;

/// The finest that a percentage or a weight can be.
const MILLION: f64 = 1e6;
const WEIGHT_MAX: f64 = 1e9;

/// Quotas by YARN's name for the resource.
pub type Shares = BTreeMap<String, Share>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    /// A part of the partition, from 0 to 1.
    Part(f64),
    /// An amount in base units.
    Amount(i64),
}

impl Share {
    pub const ALL: Self = Self::Part(1.0);

    pub fn times(self, factor: f64) -> Self {
        match self {
            Self::Part(part) => Self::Part(part * factor),
            Self::Amount(amount) => Self::Amount((amount as f64 * factor).round() as i64),
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Part(0.0) | Self::Amount(0))
    }

    /// A part and an amount cannot be compared.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Part(one), Self::Part(other)) => Some(millionths(one).cmp(&millionths(other))),
            (Self::Amount(one), Self::Amount(other)) => Some(one.cmp(&other)),
            _ => None,
        }
    }

    pub fn is_whole(self) -> bool {
        self.compare(Self::ALL).is_some_and(Ordering::is_ge)
    }
}

/// Rounded up, so that a third of twelve cores is four.
fn millionths(part: f64) -> i64 {
    (part * MILLION - 1.0 / MILLION).ceil() as i64
}

/// `12.5` or `12.5%`, as a part of 1.
pub fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(percent.ok_or_else(|| format!("{} is not a percentage from 0 to 100", quoted(text)))?
        / 100.0)
}

/// The entries of `a=1, b=2`, each with its resource resolved.
pub fn entries<'t>(text: &'t str, types: &mut Types) -> Result<BTreeMap<String, &'t str>, String> {
    let mut entries = BTreeMap::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, value) = (entry.split_once('='))
            .ok_or_else(|| format!("{} is not like `vcores=4`", quoted(entry)))?;
        if entries.insert(types.resolve(name.trim(), value.trim())?, value.trim()).is_some() {
            return Err(format!("{} is given twice", quoted(name.trim())));
        }
    }
    Ok(entries)
}

fn write<'s>(shares: impl Iterator<Item = (&'s String, &'s Share)>, types: &Types) -> Amounts {
    let show = |name: &str, share| match share {
        Share::Part(part) => {
            Amount::Text(format!("{}%", millionths(part) as f64 * 100.0 / MILLION))
        }
        Share::Amount(amount) => types.show(name, amount),
    };
    shares.map(|(name, &share)| (types.our_name(name), show(name, share))).collect()
}

pub fn as_max(max: &Shares, types: &Types) -> Amounts {
    write(max.iter().filter(|(_, share)| !share.is_whole()), types)
}

/// A guarantee of 0 would put a queue above its guarantee as soon as it used any of that resource.
pub fn as_guarantee(
    least: &Shares,
    max: &Shares,
    types: &Types,
    remarks: &mut Vec<Remark>,
) -> Amounts {
    let mut least = least.clone();
    for (name, share) in &mut least {
        if let Some(&most) =
            max.get(name).filter(|&&it| share.compare(it) == Some(Ordering::Greater))
        {
            *share = most;
            let ours = types.our_name(name);
            remarks.push(Remark::Note(format!("its guarantee of {ours} is lowered to its max")));
        }
    }
    write(least.iter().filter(|(name, share)| types.has(name) && !share.is_zero()), types)
}

/// `None` for the default. A weight of 0 becomes the smallest that there is.
pub fn as_weight(weight: f64) -> Option<Amount> {
    let weight = (weight.min(WEIGHT_MAX) * MILLION).round().max(1.0) / MILLION;
    (weight != 1.0).then(|| weight.to_string().into())
}
