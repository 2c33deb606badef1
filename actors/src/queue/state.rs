//! Admits a leaf's apps, predicts how long each will run, turns their demand into offers, and keeps
//! the ledger that users see.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::messages::{Change, Offer, RecoveredQueue};
use crate::model::{
    Allocation, App, AppId, Event, QueueId, QueuePath, QueueUsage, Resources, TaskAttempt, Time,
};
use crate::policy::run_length::RunLengths;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub id: QueueId,
    partition: Arc<str>,
    path: QueuePath,
    /// Each app's predicted length, fixed when it is admitted.
    apps: FxHashMap<AppId, Duration>,
    run_lengths: RunLengths,
    usage: QueueUsage,
    /// Not yet sent to the Partition.
    offers: Vec<Offer>,
}

impl Queue {
    pub fn new(id: QueueId, partition: Arc<str>, path: QueuePath) -> Self {
        let (apps, run_lengths, usage, offers) = Default::default();
        Self { id, partition, path, apps, run_lengths, usage, offers }
    }

    pub fn admit(&mut self, app: &App) {
        self.apps.insert(
            app.id,
            self.run_lengths.predict(&app.request.owner.user, app.request.time_limit),
        );
        self.usage.apps += 1;
    }

    pub fn recall(&mut self, recovered_queues: RecoveredQueue) {
        self.run_lengths = recovered_queues.lengths;
        self.apps.extend(recovered_queues.predicted);
    }

    pub fn apply(&mut self, app: &Arc<App>, change: Change, since: Option<Time>) {
        match change {
            Change::Wants(run) => {
                self.usage.waiting += run.1.len() as u64;
                self.offers.push(Offer::Tasks {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    since,
                    run,
                });
            }
            Change::Waits(tasks) => self.usage.waiting += u64::from(tasks),
            Change::WantsGang(gang) => {
                self.offers.push(Offer::Gang {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    since,
                    gang: *gang,
                });
            }
            Change::Withdrew(tasks) => {
                self.usage.waiting -= u64::from(tasks);
                self.offers.push(Offer::Withdrawn(app.id));
            }
            Change::Floor(task, floor) => {
                self.offers.push(Offer::Floor { app: app.id, task, floor })
            }
            Change::Adopts(external) => {
                self.usage.waiting += 1;
                self.offers.push(Offer::ExternalTask {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    external,
                });
            }
            Change::Dropped(task) => {
                self.usage.waiting -= 1;
                self.offers.push(Offer::Dropped(Arc::clone(app), task));
            }
            Change::Released(task) => {
                self.usage.running -= 1;
                self.usage.opportunistic -= u64::from(task.is_opportunistic());
                task.shape.demand.take_from(self.account_of(&task));
            }
            Change::Left { ran_for } => {
                self.usage.apps -= 1;
                self.apps.remove(&app.id);
                ran_for.inspect(|&length| self.run_lengths.record(&app.request.owner.user, length));
            }
        }
    }

    pub fn commit(&mut self, granted: &[TaskAttempt]) {
        self.usage.waiting -= granted.len() as u64;
        self.usage.running += granted.len() as u64;
        for attempt in granted {
            self.usage.opportunistic += u64::from(attempt.is_opportunistic());
            attempt.shape.demand.add_to(self.account_of(attempt));
        }
    }

    pub fn promote(&mut self, task: &Allocation) {
        self.usage.opportunistic -= 1;
        task.shape.demand.take_from(&mut self.usage.lent);
        task.shape.demand.add_to(&mut self.usage.used);
    }

    fn account_of(&mut self, task: &Allocation) -> &mut Resources {
        if task.is_opportunistic() { &mut self.usage.lent } else { &mut self.usage.used }
    }

    pub fn take_offers(&mut self) -> Vec<Offer> {
        std::mem::take(&mut self.offers)
    }

    pub fn usage(&self) -> &QueueUsage {
        &self.usage
    }

    pub fn changed_event(&self) -> Event {
        Event::QueueChanged {
            partition: Arc::clone(&self.partition),
            queue: self.path.clone(),
            usage: Box::new(self.usage.clone()),
        }
    }
}
