//! Adds runs up into hours of each resource.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rusqlite::Row;

use super::Error;
use super::amounts::{Amounts, Units};
use super::database::SECOND;
use super::samples::Mean;

/// Hours of one resource's whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hours {
    /// Of requests held.
    pub held: f64,
    /// The part of `held` in runs that ended by eviction.
    pub lost: f64,
    /// The part of `held` in runs whose use was measured.
    pub measured: f64,
    /// What those runs used.
    pub used: f64,
}

impl Hours {
    pub(super) fn add(&mut self, other: Self) {
        self.held += other.held;
        self.lost += other.lost;
        self.measured += other.measured;
        self.used += other.used;
    }
}

/// Few resources, in no order.
pub type ByResource = Vec<(Arc<str>, Hours)>;

pub(super) fn add_to(all: &mut ByResource, resource: &Arc<str>, hours: Hours) {
    match all.iter_mut().find(|(name, _)| name == resource) {
        Some((_, sum)) => sum.add(hours),
        None => all.push((resource.clone(), hours)),
    }
}

/// What of a run counts in a total.
#[derive(Debug)]
pub(super) struct Holding {
    pub app: i64,
    pub amounts: Amounts,
    /// It has no end while the task runs.
    pub during: Range<i64>,
    pub is_lost: bool,
    pub mean: Option<Mean>,
}

impl Holding {
    /// The columns of `runs` that [`Holding::read`] takes.
    pub const COLUMNS: &str = "app, cpu, memory, gpu, other, started_at, ended_at, \
        cause IS 'evicted', mean_cpu, mean_memory";

    pub fn read(row: &Row) -> rusqlite::Result<Self> {
        let (app, cpu, memory, gpu, other, start, end, is_lost, mean_cpu, mean_memory) =
            row.try_into()?;
        Ok(Self {
            app,
            amounts: Amounts { cpu, memory, gpu, other },
            during: start..Option::unwrap_or(end, i64::MAX),
            is_lost,
            mean: Option::zip(mean_cpu, mean_memory).map(|(cpu, memory)| Mean { cpu, memory }),
        })
    }
}

/// The time of runs with one request. `cpu` and `memory` are their use, in base units by seconds.
#[derive(Debug, Default)]
struct Seconds {
    held: f64,
    lost: f64,
    measured: f64,
    cpu: f64,
    memory: f64,
}

/// Runs with the same key and request are added up first, so each costs one look-up.
#[derive(Debug)]
pub(super) struct Totals<K>(HashMap<(K, Amounts), Seconds>);

impl<K: Hash + Eq> Totals<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Counts the part of the run that is inside `within`.
    pub fn add(&mut self, key: K, run: &Holding, within: &Range<i64>) {
        let nanos = run.during.end.min(within.end) - run.during.start.max(within.start);
        if nanos <= 0 {
            return;
        }
        let seconds = nanos as f64 / SECOND as f64;
        let sum = self.0.entry((key, run.amounts.clone())).or_default();
        sum.held += seconds;
        if run.is_lost {
            sum.lost += seconds;
        }
        if let Some(Mean { cpu, memory }) = run.mean {
            sum.measured += seconds;
            sum.cpu += cpu * seconds;
            sum.memory += memory * seconds;
        }
    }

    pub fn finish(self, units: &Units) -> Result<HashMap<K, ByResource>, Error> {
        let mut totals = HashMap::new();
        for ((key, amounts), seconds) in self.0 {
            let all: &mut ByResource = totals.entry(key).or_default();
            let mut add = |name: &str, count: &dyn Fn(f64) -> Hours| {
                let (name, unit) = units.get(name);
                add_to(all, &name, count(unit * 3600.0));
            };
            amounts.each(|name, amount| {
                add(name, &|hour| {
                    let [held, lost] =
                        [seconds.held, seconds.lost].map(|it| it * amount as f64 / hour);
                    Hours { held, lost, ..Hours::default() }
                });
            })?;
            // A task may use what it has not asked for.
            let measured =
                [("cpu", amounts.cpu, seconds.cpu), ("memory", amounts.memory, seconds.memory)];
            for (name, amount, used) in measured.into_iter().filter(|_| seconds.measured > 0.0) {
                add(name, &|hour| {
                    let measured = seconds.measured * amount as f64 / hour;
                    Hours { measured, used: used / hour, ..Hours::default() }
                });
            }
        }
        Ok(totals)
    }
}
