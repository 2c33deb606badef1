//! Starts an engine from stored records.

use std::sync::Arc;

use super::Engine;
use super::actors::ActorSystem;
use crate::messages::{PartitionChange, ToPartition, ToQueue};
use crate::model::{Config, Event, Time};
use crate::recovery::{Record, RecoveryError};
use crate::registry::{Handover, Registry, Replay};
use crate::runtime::Shared;

impl Engine {
    /// Carries on from the records of whole batches, under a configuration that may have changed.
    /// Nothing is placed before the first step. Nodes that run commands start suspended.
    ///
    /// The events that it returns repeat the stored history, for a reader that starts empty.
    /// The repeated events are not new, and must not be stored or acted on.
    pub fn recover(
        config: Config,
        records: impl IntoIterator<Item = Record>,
        now: Time,
    ) -> Result<(Self, Vec<Event>), RecoveryError> {
        let mut registry = Registry::new(config.clone());
        let mut replay = Replay::new(&mut registry);
        records.into_iter().try_for_each(|record| replay.take(record))?;
        let Handover {
            mut setting,
            recovered_queues,
            readings,
            adoptions,
            mut resumption,
            last,
            latest,
        } = replay.finish()?;

        let shared = Arc::<Shared>::default();
        shared.now.store(now.max(latest));
        shared.events_out.continue_from(last);
        shared.events_out.record(resumption.events.drain(..));
        let replayed = std::mem::take(&mut setting.events);
        let mut actors = ActorSystem::new(config, Arc::clone(&shared));
        actors.deliver(setting);
        for (partition, queue, name, path, recovered) in recovered_queues {
            actors.start_queue(partition, queue, &name, &path);
            actors.router(partition).to_queue(queue, ToQueue::Recovered(Box::new(recovered)));
        }
        actors.wait();
        for (partition, readings) in readings {
            let change = PartitionChange::Meters(readings);
            actors.router(partition).to_partition(ToPartition::Change(change));
        }
        adoptions.into_iter().for_each(|(partition, tasks)| {
            actors.router(partition).to_partition(ToPartition::Adopt(tasks))
        });
        actors.wait();
        actors.deliver(resumption);
        actors.wait();

        registry.staged.needs_exclusive = true;
        let mut engine = Self::of_parts(registry, actors, shared);
        engine.gather_events();
        Ok((engine, replayed))
    }
}
