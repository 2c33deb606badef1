//! What the commands taken since the last step have for the actors.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::PartitionNumber;
use crate::application::Instruction;
use crate::model::{App, AppId, Config, Event, Node, PartitionConfig};
use crate::node::NodeOrder;
use crate::partition::Reshape;

#[derive(Debug, Default)]
pub(crate) struct Staged {
    pub events: Vec<Event>,
    pub config: Option<Arc<Config>>,
    pub new_partitions: Vec<PartitionConfig>,
    pub reshapes: Vec<(PartitionNumber, Reshape)>,
    pub new_apps: Vec<(PartitionNumber, Arc<App>)>,
    /// One entry for each app, in the order first touched.
    pub instructions: Vec<(PartitionNumber, AppId, SmallVec<[Instruction; 1]>)>,
    positions: FxHashMap<AppId, usize>,
    pub node_orders: Vec<(PartitionNumber, Arc<Node>, NodeOrder)>,
    /// Something here takes work or room away, and so must not cross a grant on its way.
    pub needs_calm: bool,
}

impl Staged {
    pub fn instruct(&mut self, partition: PartitionNumber, app: AppId, instruction: Instruction) {
        let position = *self.positions.entry(app).or_insert_with(|| {
            self.instructions.push((partition, app, SmallVec::new()));
            self.instructions.len() - 1
        });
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
