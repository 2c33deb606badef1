//! Drops the records that later ones have made needless.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Record;
use super::sparse_list::SparseList;
use crate::model::{AppId, AttemptCounts, Cause, LimitName, QueuePath, Seq, TaskId};

/// Attempts kept for each task: the present one, and the one whose end says why it runs again.
const ATTEMPTS_KEPT: usize = 2;

/// What is left grows with the nodes, the remembered apps and their tasks, however long the history.
#[derive(Debug, Default)]
pub struct Condenser {
    /// The records in their original order. The maps hold positions here.
    records: SparseList<Record>,
    nodes: HashMap<Arc<str>, usize>,
    queues: HashMap<(Arc<str>, QueuePath), usize>,
    meters: HashMap<(Arc<str>, Option<Arc<LimitName>>), usize>,
    apps: FxHashMap<AppId, AppRecords>,
    decisions: Seq,
    accepted: u64,
}

#[derive(Debug, Default)]
struct AppRecords {
    own: Vec<usize>,
    /// Its latest suspension or resumption, with the suspension that a resumption ended.
    suspensions: SmallVec<[usize; 2]>,
    /// The latest update, with the queue that it names.
    update: Option<(usize, QueuePath)>,
    tasks: FxHashMap<TaskId, SmallVec<[usize; 2]>>,
}

impl Condenser {
    pub fn push(&mut self, record: Record) {
        let next = self.records.end();
        let position = match &record {
            Record::Node { node, .. } => *self.nodes.entry(Arc::clone(&node.name)).or_insert(next),
            Record::Queue { partition, config } => {
                *self.queues.entry((Arc::clone(partition), config.path.clone())).or_insert(next)
            }
            Record::Meter { partition, reading } => {
                let key = (Arc::clone(partition), reading.name.clone());
                if reading.totals.is_empty() {
                    let position = self.meters.remove(&key);
                    return self.discard(position);
                }
                *self.meters.entry(key).or_insert(next)
            }
            Record::NodeRemoved(name) => {
                let position = self.nodes.remove(name);
                return self.discard(position);
            }
            Record::QueueRemoved { partition, queue } => {
                let position = self.queues.remove(&(Arc::clone(partition), queue.clone()));
                return self.discard(position);
            }
            Record::Forgotten(app) => {
                let AppRecords { own, suspensions, tasks, .. } =
                    self.apps.remove(app).unwrap_or_default();
                return self.discard(
                    own.into_iter().chain(suspensions).chain(tasks.into_values().flatten()),
                );
            }
            &Record::Counters { decisions, apps } => return self.count(decisions, apps),
            Record::Clock(_) => return,
            Record::App(app) => {
                self.count(Seq(0), app.id.0 + 1);
                self.note_app_record(app.id)
            }
            &Record::Suspended { app, suspended, .. } => {
                let kept = &mut self.apps.entry(app).or_default().suspensions;
                let earlier = if suspended { std::mem::take(kept) } else { SmallVec::new() };
                kept.push(next);
                self.discard(earlier);
                next
            }
            &(Record::Tasks { app, .. }
            | Record::Dependency { app, .. }
            | Record::Closed(app)
            | Record::Cancelled(app)
            | Record::TaskCancelled { app, .. }
            | Record::Rerun { app, .. }
            | Record::Ended { app, .. }) => self.note_app_record(app),
            Record::Updated { app, terms } => self.note_update(*app, &terms.queue),
            Record::Placed(placed) => {
                self.fold_oldest_attempt(placed.app, placed.task);
                self.note_task_record(placed.seq, placed.app, placed.task)
            }
            &(Record::Stopping { seq, app, task, .. }
            | Record::Promoted { seq, app, task, .. }
            | Record::Released { seq, app, task, .. }) => self.note_task_record(seq, app, task),
            &(Record::EarlierAttempts { app, task, .. }
            | Record::TaskRequeued { app, task, .. }) => self.note_task_record(Seq(0), app, task),
        };
        self.records.set(position, record);
    }

    pub fn finish(self) -> impl Iterator<Item = Record> {
        let counters = Record::Counters { decisions: self.decisions, apps: self.accepted };
        self.records.into_items().chain([counters])
    }

    fn discard(&mut self, positions: impl IntoIterator<Item = usize>) {
        for position in positions {
            self.records.take(position);
        }
    }

    fn count(&mut self, decisions: Seq, apps: u64) {
        (self.decisions, self.accepted) = (self.decisions.max(decisions), self.accepted.max(apps));
    }

    fn note_app_record(&mut self, app: AppId) -> usize {
        self.apps.entry(app).or_default().own.push(self.records.end());
        self.records.end()
    }

    /// A later update in the same queue takes the place of the earlier one, which may have moved the app.
    fn note_update(&mut self, app: AppId, queue: &QueuePath) -> usize {
        if let Some((position, earlier)) = &self.apps.entry(app).or_default().update
            && earlier == queue
        {
            return *position;
        }
        let position = self.note_app_record(app);
        self.apps.entry(app).or_default().update = Some((position, queue.clone()));
        position
    }

    fn note_task_record(&mut self, seq: Seq, app: AppId, task: TaskId) -> usize {
        self.count(seq, 0);
        self.apps.entry(app).or_default().tasks.entry(task).or_default().push(self.records.end());
        self.records.end()
    }

    /// Folds the task's oldest attempt into a count, if one more would be too many to keep.
    fn fold_oldest_attempt(&mut self, app: AppId, task: TaskId) {
        let Some(positions) = self.apps.get_mut(&app).and_then(|app| app.tasks.get_mut(&task))
        else {
            return;
        };
        let is_start =
            |&position: &usize| matches!(self.records.get(position), Some(Record::Placed(_)));
        let starts: SmallVec<[usize; ATTEMPTS_KEPT]> =
            positions.iter().copied().filter(is_start).collect();
        if starts.len() < ATTEMPTS_KEPT {
            return;
        }
        let (first, mut first_start) = (positions[0], None);
        let (mut attempts, mut earlier, mut last) =
            <(u32, AttemptCounts, AttemptCounts)>::default();
        for &position in positions.iter().take_while(|&&position| position < starts[1]) {
            match self.records.take(position) {
                Some(Record::EarlierAttempts { at, attempts: count, ends, .. }) => {
                    (first_start, attempts, earlier) = (Some(at), count, ends);
                }
                Some(Record::Placed(placed)) => {
                    first_start.get_or_insert(placed.at);
                    attempts = attempts.saturating_add(1);
                }
                Some(Record::Released { cause, incident, .. }) => {
                    last = AttemptCounts::of(cause, incident);
                }
                // The attempt that had ended the task counts against no limit.
                Some(Record::TaskRequeued { .. }) if last.evicted == 0 => {
                    last = AttemptCounts::of(Cause::Requeued, None);
                }
                _ => {}
            }
        }
        let ends = earlier.plus(last);
        positions.retain(|position| *position == first || *position >= starts[1]);
        let at = first_start.unwrap_or_default();
        self.records.set(first, Record::EarlierAttempts { app, task, at, attempts, ends });
    }
}

impl Extend<Record> for Condenser {
    fn extend<I: IntoIterator<Item = Record>>(&mut self, records: I) {
        records.into_iter().for_each(|record| self.push(record));
    }
}
