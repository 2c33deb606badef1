//! One leaf queue's apps: their predicted lengths, the offers of their eligible tasks, and the usage
//! that users see.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::eligibility::PendingGang;
use crate::messages::{Change, Offer, RecoveredQueue};
use crate::model::{
    Allocation, App, AppId, Event, QueueId, QueuePath, QueueUsage, Resources, TaskAttempt, Time,
};
use crate::policy::run_length::RunLengths;

#[derive(Clone, Debug)]
struct QueuedApp {
    /// How long it is expected to run, fixed when it joins.
    predicted: Duration,
    gang: Option<Box<PendingGang>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub id: QueueId,
    partition: Arc<str>,
    path: QueuePath,
    apps: FxHashMap<AppId, QueuedApp>,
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
        let predicted = self.run_lengths.predict(&app.request.owner.user, app.request.time_limit);
        let gang = app.request.gang.then(Box::default);
        self.apps.insert(app.id, QueuedApp { predicted, gang });
        self.usage.apps += 1;
    }

    pub fn restore(&mut self, recovered: RecoveredQueue) {
        self.run_lengths = recovered.lengths;
        for (id, predicted) in recovered.predicted {
            self.apps.entry(id).and_modify(|app| app.predicted = predicted);
        }
    }

    /// `since` is when the tasks that this makes eligible began to wait, if not now.
    pub fn apply(
        &mut self,
        app: &Arc<App>,
        changes: impl IntoIterator<Item = Change>,
        since: Option<Time>,
    ) {
        for change in changes {
            self.apply_one(app, change, since);
        }
        if let Some(gang) = self.gang_of(app).and_then(PendingGang::take_offer) {
            let predicted = self.apps[&app.id].predicted;
            self.offers.push(Offer::Gang { app: Arc::clone(app), predicted, since, gang });
        }
    }

    fn apply_one(&mut self, app: &Arc<App>, change: Change, since: Option<Time>) {
        match change {
            Change::Waiting(tasks) => {
                self.usage.waiting += tasks.1.len() as u64;
                if self.gang_of(app).is_none_or(|gang| gang.add(tasks.clone())) {
                    let (predicted, app) = (self.apps[&app.id].predicted, Arc::clone(app));
                    self.offers.push(Offer::Tasks { app, predicted, since, tasks });
                }
            }
            Change::WaitingInGang(tasks, role) => {
                self.usage.waiting += tasks.1.len() as u64;
                self.offers.push(Offer::GangTasks { app: app.id, tasks, role });
            }
            Change::OpenGang(terms) => {
                let (predicted, app) = (self.apps[&app.id].predicted, Arc::clone(app));
                self.offers.push(Offer::OpenGang { app, predicted, terms });
            }
            Change::GangEnded => self.offers.push(Offer::GangEnded(app.id)),
            Change::PlaceholdersDropped(count) => self.usage.waiting -= u64::from(count),
            Change::Recovering(count) => self.usage.waiting += u64::from(count),
            Change::NeedsMinimum(shortfalls) => {
                if self.gang_of(app).is_some_and(|gang| gang.withhold(shortfalls)) {
                    self.offers.push(Offer::Withdrawn(app.id));
                }
            }
            Change::GaveUp(count) => {
                self.usage.waiting -= u64::from(count);
                if let Some(gang) = self.gang_of(app) {
                    gang.drop_waiting();
                }
                self.offers.push(Offer::GaveUp(app.id));
            }
            Change::Retry(retry) => self.offers.push(Offer::Retry(app.id, retry)),
            Change::Adopts(external) => {
                self.usage.waiting += 1;
                self.offers.push(Offer::ExternalTask {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id].predicted,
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
                if let Some(gang) = self.gang_of(app) {
                    gang.release();
                }
            }
            Change::Left { ran_for } => {
                self.usage.apps -= 1;
                self.apps.remove(&app.id);
                if let Some(length) = ran_for {
                    self.run_lengths.record(
                        &app.request.owner.user,
                        app.id,
                        length,
                        app.request.time_limit,
                    );
                }
            }
        }
    }

    pub fn commit(&mut self, granted: &[TaskAttempt]) {
        self.usage.waiting -= granted.len() as u64;
        self.usage.running += granted.len() as u64;
        for attempt in granted {
            self.usage.opportunistic += u64::from(attempt.is_opportunistic());
            attempt.shape.demand.add_to(self.account_of(attempt));
            if let Some(gang) = self.gang_of(&attempt.app) {
                gang.start(attempt.task);
            }
        }
    }

    pub fn promote(&mut self, task: &Allocation) {
        self.usage.opportunistic -= 1;
        task.shape.demand.take_from(&mut self.usage.lent);
        task.shape.demand.add_to(&mut self.usage.used);
    }

    /// Tests the request first, so that other apps cost no look-up.
    fn gang_of(&mut self, app: &App) -> Option<&mut PendingGang> {
        if app.request.gang { self.apps.get_mut(&app.id)?.gang.as_deref_mut() } else { None }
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
