//! Crashes the engine, and starts it again from what a store would have kept.
//!
//! A step's events are stored whole or not at all, so a crash at any message of a step loses just
//! that step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;
use allotter_actors::recovery::{Condenser, Record, records_of};

use crate::mirror::{Checked, Mirror, require};

pub struct Crashes {
    /// The batches that are yet to be stored before the records are condensed.
    pub condense_after: Option<usize>,
    stored: Vec<Record>,
    pub config: Config,
    pub count: usize,
}

impl Crashes {
    pub fn new(config: Config) -> Self {
        Self { condense_after: None, stored: Vec::new(), config, count: 0 }
    }

    pub fn store(&mut self, batch: &[Event]) {
        self.stored.extend(records_of(batch));
        if self.condense_after == Some(0) {
            let mut condenser = Condenser::default();
            condenser.extend(self.stored.drain(..));
            self.stored = condenser.finish().collect();
        }
        self.condense_after = self.condense_after.and_then(|batches| batches.checked_sub(1));
    }

    pub fn restart(&mut self, mirror: &Mirror) -> Checked<Engine> {
        self.count += 1;
        let recovered = Engine::recover(self.config.clone(), self.stored.clone(), mirror.now);
        let (engine, replayed) = recovered.map_err(|error| error.to_string())?;
        let (mut running, mut nodes) = (BTreeMap::new(), BTreeMap::new());
        for event in replayed {
            match &event {
                Event::NodeChanged { node, availability, .. } => {
                    drop(nodes.insert(node.name.clone(), availability.clone()))
                }
                Event::NodeRemoved(node) => drop(nodes.remove(&node.name)),
                _ => {}
            }
            let Event::Decision(Decision { seq, kind, .. }) = event else { continue };
            let state = |task: &Allocation, seq, stopping| {
                (
                    (task.app.id, task.task),
                    (
                        task.node.name.clone(),
                        task.devices.clone(),
                        task.shape.demand.clone(),
                        seq,
                        stopping,
                        stop_terms(task),
                    ),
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
                    // The failure of its gang, which a requeue undid, may have been condensed away.
                    let waits =
                        disposition == Disposition::Requeued && mirror.undone.contains(&placement);
                    require(
                        live == Some(&disposition) || waits,
                        "the replay gave another disposition",
                    )?;
                }
                _ => {}
            }
        }
        let expected = mirror.running.iter().map(|(&key, run)| {
            (
                key,
                (
                    run.task.node.name.clone(),
                    run.task.devices.clone(),
                    run.task.shape.demand.clone(),
                    run.placement,
                    run.stopping,
                    stop_terms(&run.task),
                ),
            )
        });
        require(running == expected.collect(), "other tasks run after the restart")?;
        let expected =
            mirror.nodes.iter().map(|(name, node)| (name.clone(), node.availability.clone()));
        require(
            nodes == expected.collect(),
            "drains or maintenance windows differ after the restart",
        )?;
        Ok(engine)
    }
}

fn stop_terms(task: &Allocation) -> (Option<Duration>, Option<Arc<Warning>>) {
    (task.app.request.stop_grace, task.app.request.warn.clone())
}
