//! Ranks a leaf's apps, turns their demand into offers, and keeps the ledger that users see.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{App, AppId, Event, Ledger, QueueId, QueuePath, Shape, Tenancy};
use crate::partition::Offer;
use crate::policy::app_order::Rank;

/// What an app tells its queue.
#[derive(Debug)]
pub(crate) enum Change {
    /// These tasks wait.
    Wants(Arc<Shape>, Range<u32>),
    /// It wants nothing more, and this many tasks were still waiting.
    Withdrew(u32),
    Released(Arc<Shape>),
    /// It has ended.
    Left,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub id: QueueId,
    partition: Arc<str>,
    path: QueuePath,
    ranks: FxHashMap<AppId, Rank>,
    ledger: Ledger,
    /// Not yet sent to the Partition.
    offers: Vec<Offer>,
}

impl Queue {
    pub fn new(id: QueueId, partition: Arc<str>, path: QueuePath) -> Self {
        let (ranks, ledger, offers) = Default::default();
        Self { id, partition, path, ranks, ledger, offers }
    }

    pub fn admit(&mut self, app: &App) {
        self.ranks.insert(app.id, Rank::of(app));
        self.ledger.apps += 1;
    }

    pub fn apply(&mut self, app: &Arc<App>, change: Change) {
        match change {
            Change::Wants(shape, tasks) => {
                self.ledger.waiting += tasks.len() as u64;
                let rank = self.ranks[&app.id];
                self.offers.push(Offer::Tasks { app: Arc::clone(app), rank, shape, tasks });
            }
            Change::Withdrew(tasks) => {
                self.ledger.waiting -= u64::from(tasks);
                self.offers.push(Offer::Withdrawn(app.id));
            }
            Change::Released(shape) => {
                self.ledger.running -= 1;
                shape.demand.take_from(&mut self.ledger.used);
            }
            Change::Left => {
                self.ledger.apps -= 1;
                self.ranks.remove(&app.id);
            }
        }
    }

    pub fn commit(&mut self, granted: &[Tenancy]) {
        self.ledger.waiting -= granted.len() as u64;
        self.ledger.running += granted.len() as u64;
        for tenancy in granted {
            tenancy.shape.demand.add_to(&mut self.ledger.used);
        }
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
