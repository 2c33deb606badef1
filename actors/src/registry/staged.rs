//! What the commands taken since the last step have for the actors.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::PartitionNumber;
use crate::messages::{Instruction, NodeOrder, PartitionChange, Sample};
use crate::model::{AcceptedGroup, App, AppId, Config, Event, Node, NodeId, PartitionConfig, Time};
use crate::queue::QueueHierarchy;

#[derive(Clone, Debug, Default)]
pub(crate) struct Staged {
    pub events: Vec<Event>,
    pub config: Option<Arc<Config>>,
    pub new_partitions: Vec<PartitionConfig>,
    pub partition_changes: Vec<(PartitionNumber, PartitionChange)>,
    pub new_apps: Vec<(PartitionNumber, Arc<App>)>,
    /// Apps that have left their Queues, as they are in their new ones.
    pub moved_apps: Vec<(PartitionNumber, Arc<App>)>,
    /// One entry for each app, in the order first touched.
    pub instructions: Vec<(PartitionNumber, AppId, SmallVec<[Instruction; 1]>)>,
    positions: FxHashMap<AppId, Positions>,
    pub node_orders: Vec<(PartitionNumber, Arc<Node>, NodeOrder)>,
    pub samples: Vec<(PartitionNumber, NodeId, Sample)>,
    /// Something here takes work or capacity away, and so must not cross a grant on its way.
    pub needs_exclusive: bool,
}

#[derive(Clone, Debug)]
struct Positions {
    instructions: usize,
    /// The position of the event for the tasks that were last added.
    addition: Option<usize>,
}

impl Staged {
    /// Whether it has at most this many instructions and samples, and changes no node.
    pub fn is_within(&self, limit: usize) -> bool {
        let instructions = self.instructions.iter().take(limit + 1).map(|(.., own)| own.len());
        self.node_orders.is_empty() && instructions.sum::<usize>() + self.samples.len() <= limit
    }

    /// Whether the actors have anything to hear that bears on their apps.
    pub fn has_input(&self) -> bool {
        !(self.instructions.is_empty()
            && self.new_apps.is_empty()
            && self.node_orders.is_empty()
            && self.partition_changes.is_empty())
    }

    /// Takes what has changed in a partition's queues.
    pub fn queue_changes(&mut self, partition: PartitionNumber, hierarchy: &mut QueueHierarchy) {
        for (change, event) in hierarchy.take_changes() {
            self.partition_changes.push((partition, change));
            self.events.push(event);
        }
    }

    /// Tasks that are added one by one make one event and one instruction.
    pub fn add_tasks(
        &mut self,
        partition: PartitionNumber,
        app: &Arc<App>,
        at: Time,
        group: AcceptedGroup,
    ) {
        let positions = self.positions.get(&app.id);
        if let Some(&Positions { instructions, addition: Some(addition) }) = positions
            && let Some(Instruction::Add(instructed)) = self.instructions[instructions].2.last_mut()
            && let Event::TasksAdded { at: then, group: logged, .. } = &mut self.events[addition]
            && *then == at
            && logged.absorb(&group)
        {
            instructed.tasks.end = group.tasks.end;
            return;
        }
        let addition = Some(self.events.len());
        self.events.push(Event::TasksAdded { app: Arc::clone(app), at, group: group.clone() });
        self.instruct(partition, app.id, Instruction::Add(group));
        self.positions.entry(app.id).and_modify(|positions| positions.addition = addition);
    }

    /// Adds tasks that need an instruction of their own kind.
    pub fn add_by(
        &mut self,
        partition: PartitionNumber,
        app: &Arc<App>,
        (at, group): (Time, AcceptedGroup),
        instruction: Instruction,
    ) {
        self.events.push(Event::TasksAdded { app: Arc::clone(app), at, group });
        self.instruct(partition, app.id, instruction);
        self.end_submission(app.id);
    }

    /// Tasks that come later get an event of their own.
    pub fn end_submission(&mut self, app: AppId) {
        self.positions.entry(app).and_modify(|positions| positions.addition = None);
    }

    pub fn instruct(&mut self, partition: PartitionNumber, app: AppId, instruction: Instruction) {
        let positions = self.positions.entry(app).or_insert_with(|| {
            self.instructions.push((partition, app, SmallVec::new()));
            Positions { instructions: self.instructions.len() - 1, addition: None }
        });
        let position = positions.instructions;
        let earlier = &mut self.instructions[position].2;
        if let (Some(Instruction::Add(last)), Instruction::Add(next)) =
            (earlier.last_mut(), &instruction)
            && last.absorb(next)
        {
            return;
        }
        earlier.push(instruction);
    }
}
