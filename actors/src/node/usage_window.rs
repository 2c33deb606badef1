//! What a node has been measured to use, and so what it can lend.

use rustc_hash::FxHashMap;

use super::attempts_here::NodeAttempts;
use crate::messages::{Overload, OverloadedTask};
use crate::model::{Measurement, Overcommit, Seq, Time, Usage};
use crate::policy::peak::{Subject, Window, idle_resources};
use crate::policy::pressure::Pressure;

#[derive(Clone, Debug, Default)]
pub(super) struct UsageWindow {
    terms: Overcommit,
    measured_at: Time,
    /// Of all that is in no task's samples.
    rest: Window,
    traces: FxHashMap<Seq, Trace>,
    pressure: Pressure,
}

#[derive(Clone, Debug, Default)]
struct Trace {
    window: Window,
    last: Usage,
    peak: Usage,
}

impl UsageWindow {
    /// Returns what must go, if opportunistic tasks could.
    pub fn record(
        &mut self,
        (sample, terms): (Measurement, Overcommit),
        (capacity, attempts_here): (Usage, &mut NodeAttempts),
        now: Time,
    ) -> Option<Overload> {
        (self.terms, self.measured_at) = (terms, now);
        let (mut of_tasks, mut of_residents) = (Usage::default(), Usage::default());
        for (placement, used) in sample.tasks {
            of_tasks = of_tasks.plus(used);
            if attempts_here.has(placement) {
                of_residents = of_residents.plus(used);
                let trace = self.traces.entry(placement).or_default();
                trace.window.record(used, now, terms.window);
                (trace.last, trace.peak) = (used, trace.peak.max_each(used));
            }
        }
        let rest = sample.total.minus(of_tasks);
        self.rest.record(rest, now, terms.window);
        let excess = self.pressure.judge(rest.plus(of_residents), capacity, &terms);
        (excess != Usage::default()).then(|| Overload { excess, tasks: self.tasks(attempts_here) })
    }

    pub fn forget(&mut self, placement: Seq) {
        self.traces.remove(&placement);
    }

    pub fn fresh_until(&self) -> Time {
        self.measured_at + self.terms.stale_after
    }

    pub fn idle_resources(&self, capacity: Usage, attempts_here: &NodeAttempts) -> Usage {
        let tasks = attempts_here.iter().map(|(task, started)| Subject {
            asked: task.admitted_at(),
            started,
            recent_peak: self
                .traces
                .get(&task.placement)
                .map(|t| t.window.peak())
                .unwrap_or_default(),
        });
        idle_resources(capacity, (self.rest.peak(), tasks), self.measured_at, &self.terms)
    }

    fn tasks(&self, attempts_here: &NodeAttempts) -> Vec<OverloadedTask> {
        let lent =
            attempts_here.iter().filter(|(task, _)| task.is_opportunistic()).map(|(task, _)| {
                let unmeasured = (task.admitted_at(), Usage::default());
                let trace = self.traces.get(&task.placement);
                let (used, peak) = trace.map_or(unmeasured, |trace| (trace.last, trace.peak));
                OverloadedTask { attempt: task.clone(), used, peak }
            });
        let mut tasks: Vec<_> = lent.collect();
        tasks.sort_unstable_by_key(|task| std::cmp::Reverse(task.attempt.placement));
        tasks
    }
}
