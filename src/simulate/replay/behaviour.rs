//! How a recorded app's tasks behave in a replay, as far as their real runs tell.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use allotter_actors::model::{Cause, Outcome, TaskId};

use super::rows;
use crate::simulate::plan::{Behaviour, Timing, Uses};
use crate::wire::workload::{AppRow, RunRow, Workload};

pub struct Records<'a> {
    /// When each node left.
    removals: HashSet<(&'a str, u64)>,
    now: u64,
}

impl<'a> Records<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let removals = workload.nodes.iter().filter(|change| change.node.is_none());
        Self {
            removals: removals.map(|change| (&*change.name, change.at)).collect(),
            now: workload.now,
        }
    }

    pub fn behaviour(&self, app: &AppRow) -> Behaviour {
        let mut by_task = BTreeMap::<u32, Vec<&RunRow>>::new();
        app.runs.iter().for_each(|run| by_task.entry(run.task).or_default().push(run));
        let cancelled_at = rows::cancelled_at(app);
        // The app ended by itself, so none of its tasks may go on for ever.
        let least = (app.ended_at.is_some() && cancelled_at.is_none()).then_some(Duration::ZERO);
        let (mut timings, mut attempts) = (Vec::new(), HashMap::new());
        for (first, group) in rows::numbered_groups(app) {
            let end = first.saturating_add(group.count);
            let started = by_task.range(first..end);
            let lengths = started.clone().filter_map(|(_, runs)| self.completed(runs.last()?));
            let guess = Timing { duration: mean(lengths).or(least), ..Timing::default() };
            for (&task, runs) in started {
                let timing = self.task_timing(runs, guess.duration);
                if timings.last().map_or(0, |&(end, _)| end) < u64::from(task) {
                    timings.push((task.into(), guess));
                }
                timings.push((u64::from(task) + 1, timing));
                for (attempt, run) in (1..).zip(runs) {
                    let own = match self.completed(run) {
                        None => self.attempt_timing(run, timing),
                        // It failed and was retried, or its gang was requeued after its end.
                        duration if (attempt as usize) < runs.len() => {
                            Timing { duration, outcome: outcome(run), ..timing }
                        }
                        Some(_) => continue,
                    };
                    attempts.insert((TaskId(task), attempt), own);
                }
            }
            if timings.last().map_or(0, |&(end, _)| end) < u64::from(end) {
                timings.push((end.into(), guess));
            }
        }
        let times = cancelled_at.zip(app.runs.first());
        let cancel_after = times.map(|(at, first)| between(first.started_at, at));
        Behaviour { timings, attempts, cancel_after }
    }

    /// The length of a run that went on to its own end.
    fn completed(&self, run: &RunRow) -> Option<Duration> {
        matches!(rows::cause(run), Some(Cause::Finished | Cause::Failed)).then(|| self.worked(run))
    }

    /// How long it ran before it ended or was told to stop.
    fn worked(&self, run: &RunRow) -> Duration {
        between(run.started_at, run.stopping_at.or(run.ended_at).unwrap_or(self.now))
    }

    /// The shortest length at which a task is still running when this run was cut short.
    fn outlasting(&self, run: &RunRow) -> Duration {
        self.worked(run) + Duration::from_nanos(1)
    }

    /// What the task does when nothing interrupts it. There is at least one run.
    fn task_timing(&self, runs: &[&RunRow], guess: Option<Duration>) -> Timing {
        let last = runs[runs.len() - 1];
        let at_least =
            |guess| runs.iter().map(|run| self.outlasting(run)).fold(guess, Duration::max);
        let duration = match rows::cause(last) {
            Some(Cause::TimeLimit) => None,
            _ => self.completed(last).or(guess.map(at_least)),
        };
        let stopped = runs.iter().rev().find(|run| run.stopping_at.is_some());
        let stop_time = stopped.map(|run| self.stop_time(run)).unwrap_or_default();
        Timing {
            duration,
            outcome: outcome(last),
            stop_time,
            overrun: stop_time,
            uses: Uses { cpu: last.used_cpu, memory: last.used_memory },
            ..Timing::default()
        }
    }

    /// An attempt that was lost on a node that stayed is lost again, and one that was requeued is requeued
    /// again. Evictions and the loss of nodes are left to the replay.
    fn attempt_timing(&self, run: &RunRow, task: Timing) -> Timing {
        let left = run.ended_at.is_some_and(|at| self.removals.contains(&(&run.node, at)));
        if rows::cause(run) == Some(Cause::NodeLost) && !left {
            return Timing {
                duration: Some(self.worked(run)),
                outcome: Some(rows::incident(run).map_or(Outcome::Lost, Outcome::Incident)),
                ..task
            };
        }
        let duration = task.duration.map(|duration| duration.max(self.outlasting(run)));
        let stop_time = self.stop_time(run);
        let requeue_after = (rows::cause(run) == Some(Cause::Requeued)).then(|| self.worked(run));
        Timing { duration, requeue_after, stop_time, overrun: stop_time, ..task }
    }

    fn stop_time(&self, run: &RunRow) -> Duration {
        let until = run.ended_at.unwrap_or(self.now + 1);
        run.stopping_at.map(|at| between(at, until)).unwrap_or_default()
    }
}

fn outcome(run: &RunRow) -> Option<Outcome> {
    (rows::cause(run) == Some(Cause::Failed)).then_some(Outcome::Failed)
}

fn between(earlier: u64, later: u64) -> Duration {
    Duration::from_nanos(later.saturating_sub(earlier))
}

fn mean(lengths: impl Iterator<Item = Duration>) -> Option<Duration> {
    let (sum, count) =
        lengths.fold((Duration::ZERO, 0), |(sum, count), one| (sum + one, count + 1));
    sum.checked_div(count)
}
