//! One leaf queue's apps: their predicted lengths, the offers of their eligible tasks, and the usage
//! that users see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::eligibility::{Eligible, WaitingTasks};
use crate::messages::{Change, Offer, RecoveredQueue, TaskRange, Withheld};
use crate::model::{
    Allocation, App, AppId, Event, QueueId, QueuePath, QueueUsage, Resources, TaskAttempt, TaskId,
    Time,
};
use crate::policy::run_length::RunLengths;

#[derive(Clone, Debug)]
struct QueuedApp {
    /// How long it is expected to run, fixed when it joins.
    predicted: Duration,
    waiting: WaitingTasks,
}

impl QueuedApp {
    fn offer(&self, app: &Arc<App>, tasks: TaskRange, since: Option<Time>) -> Offer {
        let (predicted, eligible_since) = (self.predicted, self.waiting.eligible_since());
        Offer::Tasks { app: Arc::clone(app), predicted, eligible_since, since, tasks }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub id: QueueId,
    partition: Arc<str>,
    path: QueuePath,
    apps: FxHashMap<AppId, QueuedApp>,
    /// The apps that have a task in its `retry_delay`, by the first end of one.
    alarms: BTreeMap<(Time, AppId), Arc<App>>,
    run_lengths: RunLengths,
    usage: QueueUsage,
    /// Not yet sent to the Partition.
    offers: Vec<Offer>,
}

impl Queue {
    pub fn new(id: QueueId, partition: Arc<str>, path: QueuePath) -> Self {
        let (apps, alarms, run_lengths, usage, offers) = Default::default();
        Self { id, partition, path, apps, alarms, run_lengths, usage, offers }
    }

    pub fn admit(&mut self, app: &App) {
        let predicted = self.run_lengths.predict(&app.request.owner.user, app.request.time_limit);
        self.apps.insert(app.id, QueuedApp { predicted, waiting: WaitingTasks::new(app) });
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
        now: Time,
    ) {
        if !self.alarms.is_empty()
            && let Some(alarm) = self.waiting_of(app).alarm()
        {
            self.alarms.remove(&(alarm, app.id));
        }
        let since = since.filter(|&since| since < now);
        for change in changes {
            self.apply_one(app, change, since);
        }
        self.offer_eligible(app, since, now);
    }

    /// When some task's `retry_delay` next ends, or some app's `start_after` comes.
    pub fn alarm(&self) -> Option<Time> {
        self.alarms.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn end_delays(&mut self, now: Time) {
        while let Some(due) = self.alarms.first_entry().filter(|first| first.key().0 <= now) {
            let app = due.remove();
            self.offer_eligible(&app, None, now);
        }
    }

    fn offer_eligible(&mut self, app: &Arc<App>, since: Option<Time>, now: Time) {
        let Some(queued) = self.apps.get_mut(&app.id) else { return };
        match queued.waiting.take_eligible(now, since.unwrap_or(now)) {
            Some(Eligible::Tasks(ranges)) => {
                for tasks in ranges {
                    let floors = queued.waiting.floors_in(tasks.1.clone());
                    self.offers.push(queued.offer(app, tasks, since));
                    self.offers.extend(floors.map(|retry| Offer::Retry(app.id, retry)));
                }
            }
            Some(Eligible::Gang(gang)) => self.offers.push(Offer::Gang {
                app: Arc::clone(app),
                predicted: queued.predicted,
                eligible_since: queued.waiting.eligible_since(),
                since,
                gang,
            }),
            None => {}
        }
        if let Some(alarm) = queued.waiting.alarm() {
            self.alarms.insert((alarm, app.id), Arc::clone(app));
        }
    }

    fn apply_one(&mut self, app: &Arc<App>, change: Change, since: Option<Time>) {
        match change {
            Change::Waiting(tasks) => {
                self.usage.waiting += tasks.1.len() as u64;
                let queued = self.apps.get_mut(&app.id).expect("the app was admitted");
                if queued.waiting.add(tasks.clone()) {
                    self.offers.push(queued.offer(app, tasks, since));
                }
            }
            Change::Delayed(tasks, until) => {
                self.usage.waiting += tasks.1.len() as u64;
                self.waiting_of(app).delay(tasks, until);
            }
            Change::Eligible(is_eligible) => {
                if self.waiting_of(app).set_eligible(is_eligible) {
                    self.offers.push(Offer::Withdrawn(app.id));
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
                if self.waiting_of(app).need_minimum(shortfalls) {
                    self.offers.push(Offer::Withdrawn(app.id));
                }
            }
            Change::GaveUp(count) => {
                self.usage.waiting -= u64::from(count);
                self.waiting_of(app).drop_all();
                self.offers.push(Offer::GaveUp(app.id));
            }
            Change::Retry(retry) => {
                self.waiting_of(app).note_retry(retry);
                self.offers.push(Offer::Retry(app.id, retry));
            }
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
                self.waiting_of(app).drop_task(task);
                self.offers.push(Offer::Dropped(Arc::clone(app), task));
            }
            Change::Updated(running) => {
                let request = &app.request;
                let predicted = self.run_lengths.predict(&request.owner.user, request.time_limit);
                self.apps.entry(app.id).and_modify(|queued| queued.predicted = predicted);
                self.offers.push(Offer::Updated { app: Arc::clone(app), predicted, running });
            }
            Change::Released(task) => {
                self.usage.running -= 1;
                self.usage.opportunistic -= u64::from(task.is_opportunistic());
                task.shape.demand.take_from(self.account_of(&task));
                self.waiting_of(app).release();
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

    /// The tasks are of one app.
    pub fn commit(&mut self, granted: &[TaskAttempt]) {
        self.usage.waiting -= granted.len() as u64;
        self.usage.running += granted.len() as u64;
        for attempt in granted {
            self.usage.opportunistic += u64::from(attempt.is_opportunistic());
            attempt.shape.demand.add_to(self.account_of(attempt));
        }
        let Some(first) = granted.first() else { return };
        let waiting = self.waiting_of(&first.app);
        for attempt in granted {
            waiting.start(attempt.task);
        }
    }

    pub fn promote(&mut self, task: &Allocation) {
        self.usage.opportunistic -= 1;
        task.shape.demand.take_from(&mut self.usage.lent);
        task.shape.demand.add_to(&mut self.usage.used);
    }

    pub fn explain(&self, app: AppId, task: Option<TaskId>) -> Option<Withheld> {
        self.apps.get(&app)?.waiting.explain(task)
    }

    /// How many tasks are withheld of each app that has any.
    pub fn withheld_counts(&self) -> Vec<(AppId, u64)> {
        let counts = self.apps.iter().map(|(&id, app)| (id, app.waiting.withheld_count().into()));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    fn waiting_of(&mut self, app: &App) -> &mut WaitingTasks {
        &mut self.apps.get_mut(&app.id).expect("the app was admitted").waiting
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
