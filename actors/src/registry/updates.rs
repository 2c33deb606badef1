//! Checks and takes a change of an app's priority, time limit or queue.

use std::sync::Arc;

use super::apps::Slot;
use super::shapes::GroupContext;
use super::{PartitionNumber, Registry};
use crate::messages::Instruction;
use crate::model::{
    App, AppChange, AppPhase, AppRequest, AppTerms, Event, Fault, QueueId, QueuePath, TaskGroup,
};
use crate::queue::Destination;

/// An update that names and bounds allow. The actors may still have a reason to refuse it.
pub(crate) struct CheckedUpdate {
    pub partition: PartitionNumber,
    /// As it is before the update.
    pub app: Arc<App>,
    pub terms: AppTerms,
    slot: Slot,
    /// Set if the app moves.
    destination: Option<Destination>,
}

impl CheckedUpdate {
    pub fn moves(&self) -> bool {
        self.destination.is_some()
    }
}

impl Registry {
    /// `None` if the app has these terms already.
    pub fn check_update(
        &mut self,
        name: &str,
        change: &AppChange,
    ) -> Result<Option<CheckedUpdate>, Fault> {
        let slot = self.apps.find(name)?;
        let entry = &self.apps[slot];
        let (app, partition) = (Arc::clone(&entry.app), entry.partition);
        if !matches!(entry.phase, AppPhase::Open | AppPhase::Closed) {
            return Err(Fault::AppHasEnded(Arc::clone(app.name())));
        }
        let mut request = app.request.clone();
        change.apply_to(&mut request);
        let queues = &self.partitions[partition];
        let named = change.queue.as_ref().filter(|&queue| *queue != app.queue);
        let named = named.map(|_| queues.named_destination(&request)).transpose()?;
        let destination = match named.filter(|to| *queues.leaf_of(to) != app.queue) {
            Some(destination) => Some(self.check_move(slot, &mut request, destination)?),
            None => {
                // What a reload has put above a maximum may still be lowered.
                let bounds = queues.bounds_of(&Destination::Existing(app.queue_id));
                if request.priority > app.request.priority {
                    bounds.check_priority(request.priority, &app.queue)?;
                }
                if request.time_limit > app.request.time_limit {
                    bounds.check_time_limit(request.time_limit, &app.queue)?;
                }
                None
            }
        };
        let queues = &self.partitions[partition];
        let queue = destination.as_ref().map_or(&app.queue, |to| queues.leaf_of(to)).clone();
        let AppRequest { priority, time_limit, has_default_time_limit, .. } = request;
        let terms = AppTerms { priority, queue, time_limit, has_default_time_limit };
        let changes = terms != AppTerms::of(&app);
        Ok(changes.then_some(CheckedUpdate { partition, app, terms, slot, destination }))
    }

    /// The app must be one that the queue would take if it were submitted there, and gets its default.
    fn check_move(
        &mut self,
        slot: Slot,
        request: &mut AppRequest,
        destination: Destination,
    ) -> Result<Destination, Fault> {
        request.groups = self.apps[slot].asked_groups();
        let admission = self.check_at(request, self.apps[slot].partition, destination)?;
        let queues = &self.partitions[admission.partition];
        if matches!(admission.destination, Destination::New { .. }) {
            queues.check_new_queues(1)?;
        }
        queues.bounds_of(&admission.destination).fill_in(request);
        Ok(admission.destination)
    }

    /// An app that moves must have left its Queue.
    pub fn update(
        &mut self,
        CheckedUpdate { partition, terms, slot, destination, .. }: CheckedUpdate,
    ) {
        let queue_id = destination.map(|destination| self.partitions[partition].open(destination));
        self.set_terms(slot, &terms, queue_id);
        let entry = &self.apps[slot];
        let app = Arc::clone(&entry.app);
        let instruction = if queue_id.is_some() {
            self.staged.moved_apps.push((partition, Arc::clone(&app)));
            let groups = entry.groups.iter().map(|it| (Arc::clone(&it.shape), it.tasks.clone()));
            Instruction::JoinQueue(app, groups.collect())
        } else {
            Instruction::Update(app)
        };
        self.staged.instruct(partition, entry.app.id, instruction);
        self.staged.end_submission(entry.app.id);
        self.staged.needs_exclusive = true;
    }

    /// `moves_to` is the id of the queue of these terms, if that is not the app's own.
    pub(super) fn set_terms(&mut self, slot: Slot, terms: &AppTerms, moves_to: Option<QueueId>) {
        let entry = &mut self.apps[slot];
        let (partition, old_queue) = (entry.partition, entry.app.queue_id);
        let queue_id = moves_to.unwrap_or(old_queue);
        let app = Arc::new(App { queue_id, ..terms.applied_to(&entry.app) });
        entry.app = Arc::clone(&app);
        self.staged.queue_changes(partition, &mut self.partitions[partition]);
        self.staged.events.push(Event::AppUpdated(Arc::clone(&app)));
        if moves_to.is_some() {
            self.reshape(slot, &app.queue);
            let queues = &mut self.partitions[partition];
            queues.app_joined(queue_id, app.request.namespace());
            queues.app_left(old_queue);
            self.staged.queue_changes(partition, queues);
        }
    }

    /// Affinity and replica sets go by the leaf, so a task has another shape in another queue.
    fn reshape(&mut self, slot: Slot, leaf: &QueuePath) {
        let (app, asked) = (Arc::clone(&self.apps[slot].app), self.apps[slot].asked_groups());
        self.apps[slot].groups.clear();
        for (position, group @ TaskGroup { count, .. }) in asked.iter().enumerate() {
            let position = (position < app.request.groups.len()).then_some(position);
            let shape = self.shapes.of(group, GroupContext { app: &app.request, leaf, position });
            self.number(slot, (group, *count), shape);
        }
    }
}
