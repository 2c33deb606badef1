//! Updates and reruns of apps, as they are stored.

use std::time::Duration;

use allotter_actors::model::{AppTerms, EarlierTask, FinishedRun, QueuePath, Seq, TaskId, Time};
use serde::{Deserialize, Serialize};

use super::{Name, present};

#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    queue: String,
    priority: i32,
    extras: Vec<TermsExtra>,
}

#[derive(Serialize, Deserialize)]
enum TermsExtra {
    TimeLimit(Duration),
    HasDefaultTimeLimit,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    task: u32,
    attempts: u32,
    extras: Vec<TaskExtra>,
}

#[derive(Serialize, Deserialize)]
enum TaskExtra {
    Finished {
        node: Name,
        placement: u64,
        exit_code: Option<i32>,
        since: Duration,
        until: Duration,
    },
}

impl From<AppTerms> for Terms {
    fn from(AppTerms { priority, queue, time_limit, has_default_time_limit }: AppTerms) -> Self {
        let extras = present([
            time_limit.map(TermsExtra::TimeLimit),
            has_default_time_limit.then_some(TermsExtra::HasDefaultTimeLimit),
        ]);
        Self { queue: queue.to_string(), priority, extras }
    }
}

impl From<Terms> for AppTerms {
    fn from(Terms { queue, priority, extras }: Terms) -> Self {
        let queue = QueuePath::new(&queue);
        let mut terms = Self { priority, queue, time_limit: None, has_default_time_limit: false };
        for extra in extras {
            match extra {
                TermsExtra::TimeLimit(limit) => terms.time_limit = Some(limit),
                TermsExtra::HasDefaultTimeLimit => terms.has_default_time_limit = true,
            }
        }
        terms
    }
}

impl From<EarlierTask> for Task {
    fn from(EarlierTask { task, attempts, finished }: EarlierTask) -> Self {
        let finished = finished.map(|FinishedRun { node, placement, exit_code, since, until }| {
            let [since, until] = [since, until].map(|at| at.since(Time::ZERO));
            TaskExtra::Finished { node, placement: placement.0, exit_code, since, until }
        });
        Self { task: task.0, attempts, extras: present([finished]) }
    }
}

impl From<Task> for EarlierTask {
    fn from(Task { task, attempts, mut extras }: Task) -> Self {
        let finished = extras.pop().map(|extra| {
            let TaskExtra::Finished { node, placement, exit_code, since, until } = extra;
            let [since, until] = [since, until].map(|at| Time::ZERO + at);
            FinishedRun { node, placement: Seq(placement), exit_code, since, until }
        });
        Self { task: TaskId(task), attempts, finished }
    }
}
