//! An app's latest evictions, and the counters of tasks that the scheduler stops.

use std::collections::VecDeque;
use std::sync::Arc;

use allotter_actors::model::{Cause, Eviction, Seq, TaskId, Time};
use metrics::{Counter, counter, describe_counter};

/// The evictions that are kept for each app. Older ones are only counted.
const EVICTIONS_KEPT: usize = 20;

const EVICTIONS: &str = "allotter_evictions_total";
const TIME_LIMITS: &str = "allotter_time_limits_total";

/// Tasks that were evicted at one time for one reason. They share an entry, so that the members of
/// a large gang do not push out the eviction that broke it.
#[derive(Clone, Debug)]
pub struct Evicted {
    /// The decision that told the first of them to stop, with that task and its node.
    pub seq: Seq,
    pub task: TaskId,
    pub node: Arc<str>,
    pub at: Time,
    pub tasks: u32,
    pub eviction: Arc<Eviction>,
}

impl Evicted {
    /// Whether this follows from another eviction, which then says for whom it was.
    pub(super) fn follows_another(&self) -> bool {
        matches!(*self.eviction, Eviction::GangBroken { cause: Cause::Evicted, .. })
    }
}

#[derive(Debug, Default)]
pub(super) struct Evictions(VecDeque<Evicted>);

impl Evictions {
    pub fn push(&mut self, new: Evicted) {
        let alike =
            |old: &&mut Evicted| old.at == new.at && same_reason(&old.eviction, &new.eviction);
        if let Some(old) = self.0.iter_mut().rfind(alike) {
            old.tasks += new.tasks;
            return;
        }
        if self.0.len() == EVICTIONS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(new);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Evicted> {
        self.0.iter()
    }
}

/// Each task has a peak of its own, which is no part of the reason.
fn same_reason(one: &Eviction, other: &Eviction) -> bool {
    match (one, other) {
        (Eviction::Pressure { resource: a, .. }, Eviction::Pressure { resource: b, .. }) => a == b,
        _ => one == other,
    }
}

/// Made ahead, so that each series is there from zero.
#[derive(Debug)]
pub(super) struct StopCounters {
    guarantee: Counter,
    priority: Counter,
    gang_broken: Counter,
    pressure: Counter,
    recalled: Counter,
    time_limit: Counter,
}

impl StopCounters {
    pub fn new() -> Self {
        describe_counter!(EVICTIONS, "Tasks evicted.");
        describe_counter!(TIME_LIMITS, "Tasks stopped at their time limit.");
        Self {
            guarantee: counter!(EVICTIONS, "reason" => "guarantee"),
            priority: counter!(EVICTIONS, "reason" => "priority"),
            gang_broken: counter!(EVICTIONS, "reason" => "gang-broken"),
            pressure: counter!(EVICTIONS, "reason" => "pressure"),
            recalled: counter!(EVICTIONS, "reason" => "recalled"),
            time_limit: counter!(TIME_LIMITS),
        }
    }

    pub fn count(&self, cause: Cause, eviction: Option<&Eviction>) {
        let counter = match eviction {
            Some(Eviction::Guarantee { .. }) => &self.guarantee,
            Some(Eviction::Priority { .. } | Eviction::Minimum { .. }) => &self.priority,
            Some(Eviction::GangBroken { .. }) => &self.gang_broken,
            Some(Eviction::Pressure { .. }) => &self.pressure,
            Some(Eviction::Recalled { .. }) => &self.recalled,
            None if cause == Cause::TimeLimit => &self.time_limit,
            None => return,
        };
        counter.increment(1);
    }
}
