//! What runs on a node. Every change but a claim reaches the index from here.

use std::sync::Arc;

use super::attempts::NodeAttempts;
use super::usage_window::UsageWindow;
use crate::audit::NodeReport;
use crate::index::{Indexes, NodeIndex, Writer};
use crate::messages::{Measured, NodeOrder, Overload};
use crate::model::{
    Allocation, Inventory, Measurement, Node, NodeResources, Overcommit, ResourceId, ResourceSet,
    Resources, TaskAttempt, TaskAttempts, Time, Usage,
};

/// What a node needs to lend its idle resources. It has this from its first sample on.
#[derive(Clone)]
struct Lending {
    usage_window: UsageWindow,
    writer: Writer,
    /// The idle resources that were last written to their index.
    idle: Resources,
}

#[derive(Clone)]
pub(crate) struct NodeState {
    pub node: Arc<Node>,
    writer: Writer,
    /// `None` before it joins and after it leaves.
    capacity: Option<Box<Resources>>,
    drained: bool,
    inventory: Option<Box<Inventory>>,
    /// Only a node that has been resized may hold more than its capacity.
    resized: bool,
    attempts: NodeAttempts,
    idle_index: Arc<NodeIndex>,
    lending: Option<Box<Lending>>,
}

impl NodeState {
    pub fn new(node: Arc<Node>, indexes: &Indexes) -> Self {
        let (writer, idle_index) = (indexes.guaranteed.writer(), Arc::clone(&indexes.idle));
        let (capacity, drained, inventory, resized, attempts, lending) = Default::default();
        Self { node, writer, capacity, drained, inventory, resized, attempts, idle_index, lending }
    }

    /// A copy that works on duplicates of its indexes.
    pub fn duplicate(&self, indexes: &Indexes) -> Self {
        let (writer, idle_index) = (indexes.guaranteed.writer(), Arc::clone(&indexes.idle));
        let mut copy = Self { writer, idle_index, ..self.clone() };
        if let Some(lending) = &mut copy.lending {
            lending.writer = indexes.idle.writer();
        }
        copy
    }

    pub fn capacity(&self) -> Option<Box<Resources>> {
        self.capacity.clone()
    }

    /// Whether the order keeps the node's devices, and changes which of them are withheld.
    pub fn only_withholds(&self, order: &NodeOrder) -> bool {
        let (NodeOrder::Describe(new), Some(old)) = (order, &self.inventory) else { return false };
        new.withheld != old.withheld && **old == Inventory { withheld: old.withheld, ..**new }
    }

    /// Returns the tasks that are lost with the node. They stay booked until their apps release them.
    pub fn apply_order(&mut self, order: NodeOrder) -> Vec<TaskAttempt> {
        let id = self.node.id;
        match order {
            NodeOrder::Join(capacity, device_kinds) => {
                self.writer.insert(id, NodeResources::new(*capacity, device_kinds));
                self.capacity = Some(capacity);
            }
            NodeOrder::Resize(capacity, device_kinds) => {
                self.writer.resize(id, *capacity, device_kinds);
                self.capacity = Some(capacity);
                self.resized = true;
            }
            NodeOrder::Describe(inventory) => {
                self.writer.describe(id, *inventory);
                self.inventory = Some(inventory);
            }
            NodeOrder::SetDrained(drained) => {
                self.writer.set_open(id, !drained);
                self.drained = drained;
            }
            NodeOrder::Leave => {
                self.writer.remove(id);
                if let Some(mut lending) = self.lending.take() {
                    lending.writer.remove(id);
                }
                self.capacity = None;
                return self.attempts.in_order();
            }
        }
        Vec::new()
    }

    pub fn commit(&mut self, granted: TaskAttempts, now: Time) {
        assert!(self.capacity.is_some(), "nodes leave only while no grant is on its way");
        self.attempts.add(granted.into_iter(), now);
    }

    pub fn promote(&mut self, allocation: Arc<Allocation>) {
        self.attempts.replace(allocation);
    }

    pub fn release(&mut self, attempt: &TaskAttempt) {
        let was_running = self.attempts.remove(attempt.placement);
        assert!(was_running, "a commit comes before its release");
        if let Some(lending) = &mut self.lending {
            lending.usage_window.forget(attempt.placement);
        }
        if !attempt.is_opportunistic() {
            self.writer.release(attempt.node_id, &attempt.shape.demand, &attempt.devices);
        }
    }

    pub fn measure(
        &mut self,
        sample: Measurement,
        terms: Overcommit,
        now: Time,
    ) -> Option<Overload> {
        let capacity = Usage::of(self.capacity.as_ref()?);
        let lending = self.lending.get_or_insert_with(|| {
            let (usage_window, idle) = Default::default();
            Box::new(Lending { usage_window, writer: self.idle_index.writer(), idle })
        });
        lending.usage_window.record(sample, terms, capacity, &mut self.attempts, now)
    }

    /// Writes what the node can lend to the idle index. Gives `None` if it has never been measured.
    pub fn write_idle_resources(&mut self) -> Option<Measured> {
        let (lending, capacity) = self.lending.as_mut().zip(self.capacity.as_ref())?;
        let size = Usage::of(capacity);
        let idle = lending.usage_window.idle_resources(size, &self.attempts);
        // A command that asks for no memory still uses some, and its agent would not start it.
        let is_full = self.node.runs_commands && size.memory > 0 && idle.memory == 0;
        let slots = capacity[ResourceId::SLOTS] - self.attempts.len() as i64;
        let slots = if self.drained || is_full { 0 } else { slots };
        let idle = idle.resources().with(ResourceId::SLOTS, slots.max(0));
        lending.writer.insert(self.node.id, NodeResources::new(idle, ResourceSet::EMPTY));
        let before = std::mem::replace(&mut lending.idle, idle);
        let grew = idle.iter().any(|(resource, amount)| amount > before[resource]);
        let fresh_until = lending.usage_window.fresh_until();
        Some(Measured { node: self.node.id, fresh_until, grew, overload: None })
    }

    pub fn audit_report(&self) -> NodeReport {
        NodeReport {
            node: Arc::clone(&self.node),
            capacity: self.capacity().expect("a node that has left has no address"),
            drained: self.drained,
            resized: self.resized,
            attempts: self.attempts.in_order(),
        }
    }
}
