//! What a node has been measured to use, and so what it can lend.

use rustc_hash::FxHashMap;

use super::residents::Residents;
use crate::model::{Measurement, Overcommit, Seq, Time, Usage};
use crate::partition::{Overload, Suspect};
use crate::policy::peak::{Subject, Window, idle_room};
use crate::policy::pressure::Pressure;

#[derive(Clone, Debug, Default)]
pub(super) struct Gauge {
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

impl Gauge {
    /// Returns what must go, if opportunistic tasks could.
    pub fn record(
        &mut self,
        (sample, terms): (Measurement, Overcommit),
        (capacity, residents): (Usage, &mut Residents),
        now: Time,
    ) -> Option<Overload> {
        (self.terms, self.measured_at) = (terms, now);
        let (mut of_tasks, mut of_residents) = (Usage::default(), Usage::default());
        for (placement, used) in sample.tasks {
            of_tasks = of_tasks.plus(used);
            if residents.has(placement) {
                of_residents = of_residents.plus(used);
                let trace = self.traces.entry(placement).or_default();
                trace.window.record(used, now, terms.window);
                (trace.last, trace.peak) = (used, trace.peak.max_each(used));
            }
        }
        let rest = sample.total.minus(of_tasks);
        self.rest.record(rest, now, terms.window);
        let excess = self.pressure.judge(rest.plus(of_residents), capacity, &terms);
        (excess != Usage::default())
            .then(|| Overload { excess, suspects: self.suspects(residents) })
    }

    pub fn forget(&mut self, placement: Seq) {
        self.traces.remove(&placement);
    }

    pub fn fresh_until(&self) -> Time {
        self.measured_at + self.terms.stale_after
    }

    pub fn idle_room(&self, capacity: Usage, residents: &Residents) -> Usage {
        let tasks = residents.iter().map(|(task, started)| Subject {
            asked: task.admitted_at(),
            started,
            recent_peak: self
                .traces
                .get(&task.placement)
                .map(|t| t.window.peak())
                .unwrap_or_default(),
        });
        idle_room(capacity, (self.rest.peak(), tasks), self.measured_at, &self.terms)
    }

    fn suspects(&self, residents: &Residents) -> Vec<Suspect> {
        let lent = residents.iter().filter(|(task, _)| task.is_opportunistic()).map(|(task, _)| {
            let unmeasured = (task.admitted_at(), Usage::default());
            let trace = self.traces.get(&task.placement);
            let (used, peak) = trace.map_or(unmeasured, |trace| (trace.last, trace.peak));
            Suspect { tenancy: task.clone(), used, peak }
        });
        let mut suspects: Vec<_> = lent.collect();
        suspects.sort_unstable_by_key(|suspect| std::cmp::Reverse(suspect.tenancy.placement));
        suspects
    }
}
