//! Admits a leaf's apps, predicts how long each will run, turns their demand into offers, and keeps
//! the ledger that users see.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{
    Allocation, App, AppId, Event, Ledger, QueueId, QueuePath, Resources, TaskId, Tenancy, Time,
    Usage,
};
use crate::partition::{GangOffer, Offer, Run, Stray};
use crate::policy::run_length::RunLengths;

/// What an app tells its queue.
#[derive(Debug)]
pub(crate) enum Change {
    /// These tasks wait, and may each start alone.
    Wants(Run),
    /// This many more tasks wait, for their gang to be offered.
    Waits(u32),
    /// Its tasks have been counted as waiting already.
    WantsGang(Box<GangOffer>),
    /// It takes back all that it has offered, and this many tasks wait no longer.
    Withdrew(u32),
    /// A task that it has just offered is to be admitted at this, if opportunistically.
    Floor(TaskId, Usage),
    Adopts(Box<Stray>),
    /// This task waits no longer.
    Dropped(TaskId),
    Released(Arc<Allocation>),
    /// It has ended. `ran_for` is from its first start, unless it was cancelled.
    Left {
        ran_for: Option<Duration>,
    },
}

/// From the engine after a restart, once the apps are admitted.
#[derive(Debug, Default)]
pub(crate) struct Memories {
    pub lengths: RunLengths,
    pub predicted: Vec<(AppId, Duration)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub id: QueueId,
    partition: Arc<str>,
    path: QueuePath,
    /// Each app's predicted length, fixed when it is admitted.
    apps: FxHashMap<AppId, Duration>,
    run_lengths: RunLengths,
    ledger: Ledger,
    /// Not yet sent to the Partition.
    offers: Vec<Offer>,
}

impl Queue {
    pub fn new(id: QueueId, partition: Arc<str>, path: QueuePath) -> Self {
        let (apps, run_lengths, ledger, offers) = Default::default();
        Self { id, partition, path, apps, run_lengths, ledger, offers }
    }

    pub fn admit(&mut self, app: &App) {
        self.apps.insert(
            app.id,
            self.run_lengths.predict(&app.request.owner.user, app.request.time_limit),
        );
        self.ledger.apps += 1;
    }

    pub fn recall(&mut self, memories: Memories) {
        self.run_lengths = memories.lengths;
        self.apps.extend(memories.predicted);
    }

    pub fn apply(&mut self, app: &Arc<App>, change: Change, since: Option<Time>) {
        match change {
            Change::Wants(run) => {
                self.ledger.waiting += run.1.len() as u64;
                self.offers.push(Offer::Tasks {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    since,
                    run,
                });
            }
            Change::Waits(tasks) => self.ledger.waiting += u64::from(tasks),
            Change::WantsGang(gang) => {
                self.offers.push(Offer::Gang {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    since,
                    gang: *gang,
                });
            }
            Change::Withdrew(tasks) => {
                self.ledger.waiting -= u64::from(tasks);
                self.offers.push(Offer::Withdrawn(app.id));
            }
            Change::Floor(task, floor) => {
                self.offers.push(Offer::Floor { app: app.id, task, floor })
            }
            Change::Adopts(stray) => {
                self.ledger.waiting += 1;
                self.offers.push(Offer::Stray {
                    app: Arc::clone(app),
                    predicted: self.apps[&app.id],
                    stray,
                });
            }
            Change::Dropped(task) => {
                self.ledger.waiting -= 1;
                self.offers.push(Offer::Dropped(Arc::clone(app), task));
            }
            Change::Released(task) => {
                self.ledger.running -= 1;
                self.ledger.opportunistic -= u64::from(task.is_opportunistic());
                task.shape.demand.take_from(self.account_of(&task));
            }
            Change::Left { ran_for } => {
                self.ledger.apps -= 1;
                self.apps.remove(&app.id);
                ran_for.inspect(|&length| self.run_lengths.record(&app.request.owner.user, length));
            }
        }
    }

    pub fn commit(&mut self, granted: &[Tenancy]) {
        self.ledger.waiting -= granted.len() as u64;
        self.ledger.running += granted.len() as u64;
        for tenancy in granted {
            self.ledger.opportunistic += u64::from(tenancy.is_opportunistic());
            tenancy.shape.demand.add_to(self.account_of(tenancy));
        }
    }

    pub fn promote(&mut self, task: &Allocation) {
        self.ledger.opportunistic -= 1;
        task.shape.demand.take_from(&mut self.ledger.lent);
        task.shape.demand.add_to(&mut self.ledger.used);
    }

    fn account_of(&mut self, task: &Allocation) -> &mut Resources {
        if task.is_opportunistic() { &mut self.ledger.lent } else { &mut self.ledger.used }
    }

    pub fn take_offers(&mut self) -> Vec<Offer> {
        std::mem::take(&mut self.offers)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn changed_event(&self) -> Event {
        Event::QueueChanged {
            partition: Arc::clone(&self.partition),
            queue: self.path.clone(),
            ledger: Box::new(self.ledger.clone()),
        }
    }
}
