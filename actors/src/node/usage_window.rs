//! What a node has been measured to use, and so what it can lend.

use rustc_hash::FxHashMap;

use super::attempts::NodeAttempts;
use crate::messages::{Overload, OverloadedTask};
use crate::model::{Measurement, Overcommit, Seq, Time, Usage};
use crate::policy::peak::{Subject, Window, idle_resources};
use crate::policy::pressure::Pressure;

#[derive(Clone, Debug, Default)]
pub(super) struct UsageWindow {
    terms: Overcommit,
    measured_at: Time,
    /// The use that belongs to no task, such as the system's own.
    non_task_use: Window,
    tasks: FxHashMap<Seq, TaskUsage>,
    pressure: Pressure,
}

#[derive(Clone, Debug, Default)]
struct TaskUsage {
    window: Window,
    last: Usage,
    peak: Usage,
}

impl UsageWindow {
    /// Records a sample. If the node is under pressure, returns by how much, and its opportunistic tasks.
    pub fn record(
        &mut self,
        sample: Measurement,
        terms: Overcommit,
        capacity: Usage,
        attempts: &mut NodeAttempts,
        now: Time,
    ) -> Option<Overload> {
        (self.terms, self.measured_at) = (terms, now);
        let (mut of_tasks, mut of_known_tasks) = (Usage::default(), Usage::default());
        // A task that is left out is a part of the machine, so its own peak must age.
        for usage in self.tasks.values_mut() {
            usage.window.record(Usage::default(), now, terms.window);
        }
        for (placement, used) in sample.tasks {
            of_tasks = of_tasks.plus(used);
            if attempts.has(placement) {
                of_known_tasks = of_known_tasks.plus(used);
                let usage = self.tasks.entry(placement).or_default();
                usage.window.record(used, now, terms.window);
                (usage.last, usage.peak) = (used, usage.peak.max_each(used));
            }
        }
        let non_task_use = sample.total.minus(of_tasks);
        self.non_task_use.record(non_task_use, now, terms.window);
        let excess = self.pressure.judge(non_task_use.plus(of_known_tasks), capacity, &terms);
        let margin = capacity.times(terms.evict).minus(capacity.times(terms.admit));
        (excess != Usage::default()).then(|| Overload {
            excess,
            margin,
            tasks: self.opportunistic_tasks(attempts),
        })
    }

    pub fn forget(&mut self, placement: Seq) {
        self.tasks.remove(&placement);
    }

    pub fn fresh_until(&self) -> Time {
        self.measured_at + self.terms.stale_after
    }

    pub fn idle_resources(&self, capacity: Usage, attempts: &NodeAttempts) -> Usage {
        let tasks = attempts.iter().map(|(task, started)| Subject {
            asked: task.admitted_at(),
            started,
            recent_peak: self
                .tasks
                .get(&task.placement)
                .map(|t| t.window.peak())
                .unwrap_or_default(),
        });
        idle_resources(capacity, (self.non_task_use.peak(), tasks), self.measured_at, &self.terms)
    }

    fn opportunistic_tasks(&self, attempts: &NodeAttempts) -> Vec<OverloadedTask> {
        let lent = attempts.iter().filter(|(task, _)| task.is_opportunistic()).map(|(task, _)| {
            let unmeasured = (task.admitted_at(), Usage::default());
            let usage = self.tasks.get(&task.placement);
            let (used, peak) = usage.map_or(unmeasured, |usage| (usage.last, usage.peak));
            OverloadedTask { attempt: task.clone(), used, peak }
        });
        let mut tasks: Vec<_> = lent.collect();
        tasks.sort_unstable_by_key(|task| std::cmp::Reverse(task.attempt.placement));
        tasks
    }
}
