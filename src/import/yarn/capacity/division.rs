//! Divides a parent's capacity: amounts first, then percentages of the rest, then weights.

use std::collections::BTreeMap;

use miette::Result;

use crate::import::yarn::resources::{MEMORY, Types};
use crate::import::yarn::shares::{self, Share, Shares};
use crate::import::yarn::xml::Setting;
use crate::spec::wording::quoted;

/// How far from 100% YARN lets the sum of siblings be.
pub const TOLERANCE: f64 = 0.0005;
const GIBI: f64 = (1 << 30) as f64;

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Amount(i64),
    /// A part of the parent's capacity, from 0 to 1.
    Part(f64),
    Weight(f64),
}

/// A queue's claims, by resource.
pub type Claims = BTreeMap<String, Claim>;

/// `30`, `3w` or `[memory=10240,vcores=50%]`.
pub fn claims(setting: &Setting, types: &mut Types) -> Result<Claims> {
    let text = setting.text();
    let claims = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(vector) => shares::entries(vector, types).and_then(|entries| {
            let claim = |name: &str, text: &str| match text.ends_with(['w', '%']) {
                true => relative(text),
                false => types.read(name, text).map(Claim::Amount),
            };
            entries.iter().map(|(name, text)| Ok((name.clone(), claim(name, text)?))).collect()
        }),
        None => relative(text).map(|claim| uniform(claim, types)),
    };
    claims.map_err(|cause| setting.fault(cause))
}

pub fn uniform(claim: Claim, types: &Types) -> Claims {
    types.shared().map(|name| (name, claim)).collect()
}

fn relative(text: &str) -> Result<Claim, String> {
    let Some(weight) = text.strip_suffix('w') else {
        return shares::percentage(text).map(Claim::Part);
    };
    let weight = weight.parse().ok().filter(|weight| (0.0..=10_000.0).contains(weight));
    weight
        .map(Claim::Weight)
        .ok_or_else(|| format!("{} is not a weight from 0w to 10000w", quoted(text)))
}

/// What siblings claim of one resource together.
#[derive(Default)]
pub struct Sum {
    pub amount: i64,
    pub part: f64,
    pub weight: f64,
}

impl Sum {
    pub fn of(siblings: &[Claims], resource: &str) -> Self {
        let mut sum = Self::default();
        for claim in siblings.iter().filter_map(|claims| claims.get(resource)) {
            match *claim {
                Claim::Amount(amount) => sum.amount = sum.amount.saturating_add(amount),
                Claim::Part(part) => sum.part += part,
                Claim::Weight(weight) => sum.weight += weight,
            }
        }
        sum
    }
}

#[derive(Clone, Default)]
pub struct Capacity {
    pub shares: Shares,
    /// Whether it is too large by siblings' amounts, which cannot be taken off a percentage.
    pub is_overstated: bool,
}

pub fn divide(parent: &Capacity, siblings: &[Claims], types: &Types) -> Vec<Capacity> {
    let mut divided = vec![Capacity::default(); siblings.len()];
    for resource in types.shared() {
        let sum = Sum::of(siblings, &resource);
        let (rest, is_overstated) = match parent.shares.get(&resource).copied() {
            Some(Share::Amount(all)) => (Some(Share::Amount((all - sum.amount).max(0))), false),
            part => (part, sum.amount > 0),
        };
        for (claims, capacity) in siblings.iter().zip(&mut divided) {
            let part = match claims.get(&resource) {
                None => continue,
                Some(&Claim::Amount(amount)) => {
                    capacity.shares.insert(resource.clone(), Share::Amount(amount));
                    continue;
                }
                Some(&Claim::Part(part)) => part,
                Some(&Claim::Weight(0.0)) => 0.0,
                Some(&Claim::Weight(weight)) => (1.0 - sum.part).max(0.0) * weight / sum.weight,
            };
            capacity.shares.extend(rest.map(|rest| (resource.clone(), rest.times(part))));
            capacity.is_overstated |= is_overstated || parent.is_overstated;
        }
    }
    divided
}

/// YARN lends idle capacity in proportion to capacity. `None` if the siblings' cannot be compared.
pub fn weights(siblings: &[Claims], capacities: &[Capacity]) -> Option<Vec<f64>> {
    let as_written = |claims: &Claims| match *claims.get(MEMORY)? {
        Claim::Amount(bytes) => Some(('=', bytes as f64 / GIBI)),
        Claim::Part(part) => Some(('%', part * 100.0)),
        Claim::Weight(weight) => Some(('w', weight)),
    };
    let as_divided = |capacity: &Capacity| match *capacity.shares.get(MEMORY)? {
        Share::Amount(bytes) => Some(('=', bytes as f64 / GIBI)),
        Share::Part(part) => Some(('%', part * 100.0)),
    };
    let if_alike = |all: Vec<Option<(char, f64)>>| -> Option<Vec<f64>> {
        let (unit, _) = all.iter().flatten().next()?;
        let number = |one: &Option<(char, f64)>| match one {
            Some((other, number)) => (other == unit).then_some(*number),
            None => Some(0.0),
        };
        all.iter().map(number).collect()
    };
    if_alike(siblings.iter().map(as_written).collect())
        .or_else(|| if_alike(capacities.iter().map(as_divided).collect()))
}

/// A queue's own maximum. A percentage is of its parent's, and an amount of 0 sets none.
pub fn maximum(setting: &Setting, of_parent: &Shares, types: &mut Types) -> Result<Shares> {
    let mut max = Shares::new();
    if setting.text().parse() == Ok(-1.0) {
        return Ok(max);
    }
    for (resource, claim) in claims(setting, types)? {
        let share = match claim {
            Claim::Amount(0) | Claim::Part(1.0) => continue,
            Claim::Amount(amount) => Share::Amount(amount),
            Claim::Part(part) => of_parent.get(&resource).unwrap_or(&Share::ALL).times(part),
            Claim::Weight(_) => return Err(setting.fault("a maximum cannot be a weight")),
        };
        max.insert(resource, share);
    }
    Ok(max)
}
