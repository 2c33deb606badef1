//! Crashes the engine, and starts it again from what a store would have kept.
//!
//! A step's events are stored whole or not at all, so a crash at any message of a step loses just
//! that step.

use std::collections::BTreeMap;

use allotter_actors::Engine;
use allotter_actors::model::*;
use allotter_actors::recovery::{Condenser, Record, records_of};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::mirror::{Checked, Mirror, require};

pub struct Crashes {
    rng: ChaCha8Rng,
    stored: Vec<Record>,
    pub config: Config,
    pub count: usize,
}

impl Crashes {
    pub fn new(seed: u64, config: Config) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(!seed), stored: Vec::new(), config, count: 0 }
    }

    pub fn store(&mut self, batch: &[Event]) {
        self.stored.extend(records_of(batch));
        if self.rng.random_bool(0.1) {
            let mut condenser = Condenser::default();
            condenser.extend(self.stored.drain(..));
            self.stored = condenser.finish().collect();
        }
    }

    /// How many of this instant's steps are stored before the next is lost, if one is.
    pub fn draw(&mut self) -> Option<usize> {
        self.rng.random_bool(0.2).then(|| self.rng.random_range(0..3))
    }

    pub fn restart(&mut self, mirror: &Mirror) -> Checked<Engine> {
        self.count += 1;
        let recovered = Engine::recover(self.config.clone(), self.stored.clone(), mirror.now);
        let (engine, replayed) = recovered.map_err(|error| error.to_string())?;
        let mut running = BTreeMap::new();
        for event in replayed {
            let Event::Decision(Decision { seq, kind, .. }) = event else { continue };
            let state = |task: &Allocation, seq, stopping| {
                (
                    (task.app.id, task.task),
                    (task.node.name.clone(), task.devices.clone(), seq, stopping),
                )
            };
            match kind {
                DecisionKind::Placed(task) => running.extend([state(&task, seq, false)]),
                DecisionKind::Stopping { allocation, placement, .. } => {
                    running.extend([state(&allocation, placement, true)])
                }
                DecisionKind::Released { allocation: task, placement, disposition, .. } => {
                    running.remove(&(task.app.id, task.task));
                    let live = mirror.dispositions.get(&placement);
                    require(live == Some(&disposition), "the replay gave another disposition")?;
                }
                _ => {}
            }
        }
        let expected = mirror.running.iter().map(|(&key, run)| {
            (
                key,
                (run.task.node.name.clone(), run.task.devices.clone(), run.placement, run.stopping),
            )
        });
        require(running == expected.collect(), "other tasks run after the restart")?;
        Ok(engine)
    }
}
