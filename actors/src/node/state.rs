//! What runs on a node. Every change but a claim reaches the index from here.

use std::sync::Arc;

use super::attempts_here::NodeAttempts;
use super::usage_window::UsageWindow;
use crate::audit::NodeReport;
use crate::index::{Indexes, NodeIndex, Writer};
use crate::messages::{Measured, NodeOrder, Overload};
use crate::model::{
    Allocation, Measurement, Node, NodeResources, Overcommit, ResourceId, ResourceSet, Resources,
    TaskAttempt, TaskAttempts, Time, Usage,
};

#[derive(Clone)]
struct Lender {
    usage_window: UsageWindow,
    writer: Writer,
    /// As it was last written.
    idle: Resources,
}

#[derive(Clone)]
pub(crate) struct NodeState {
    pub node: Arc<Node>,
    writer: Writer,
    /// `None` before it joins and after it leaves.
    capacity: Option<Box<Resources>>,
    drained: bool,
    /// Only a node that has been resized may hold more than its capacity.
    resized: bool,
    attempts_here: NodeAttempts,
    idle_index: Arc<NodeIndex>,
    lender: Option<Box<Lender>>,
}

impl NodeState {
    pub fn new(node: Arc<Node>, indexes: &Indexes) -> Self {
        let (writer, idle_index) = (indexes.guaranteed.writer(), Arc::clone(&indexes.idle));
        let (capacity, drained, resized, attempts_here, lender) = Default::default();
        Self { node, writer, capacity, drained, resized, attempts_here, idle_index, lender }
    }

    /// A copy that works on duplicates of its indexes.
    pub fn duplicate(&self, indexes: &Indexes) -> Self {
        let (writer, idle_index) = (indexes.guaranteed.writer(), Arc::clone(&indexes.idle));
        let mut copy = Self { writer, idle_index, ..self.clone() };
        copy.lender.iter_mut().for_each(|lender| lender.writer = indexes.idle.writer());
        copy
    }

    pub fn capacity(&self) -> Option<Box<Resources>> {
        self.capacity.clone()
    }

    /// Returns the tasks that are lost by it. They stay booked until their apps release them.
    pub fn obey(&mut self, order: NodeOrder) -> Vec<TaskAttempt> {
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
            NodeOrder::SetDrained(drained) => {
                self.writer.set_open(id, !drained);
                self.drained = drained;
            }
            NodeOrder::Leave => {
                self.writer.remove(id);
                self.lender.take().inspect(|_| self.idle_index.writer().remove(id));
                self.capacity = None;
                return self.attempts_here.in_order();
            }
        }
        Vec::new()
    }

    pub fn commit(&mut self, attempts: TaskAttempts, now: Time) {
        assert!(self.capacity.is_some(), "nodes leave only while no grant is on its way");
        self.attempts_here.add(attempts.into_iter(), now);
    }

    pub fn promote(&mut self, allocation: Arc<Allocation>) {
        self.attempts_here.replace(allocation);
    }

    pub fn release(&mut self, attempt: &TaskAttempt) {
        self.attempts_here.remove(attempt.placement).expect("a commit comes before its release");
        self.lender.iter_mut().for_each(|lender| lender.usage_window.forget(attempt.placement));
        if !attempt.is_opportunistic() {
            self.writer.release(self.node.id, &attempt.shape.demand, &attempt.devices);
        }
    }

    pub fn measure(
        &mut self,
        sample: Measurement,
        terms: Overcommit,
        now: Time,
    ) -> Option<Overload> {
        let capacity = Usage::of(self.capacity.as_ref()?);
        let lender = self.lender.get_or_insert_with(|| {
            let (usage_window, idle) = Default::default();
            Box::new(Lender { usage_window, writer: self.idle_index.writer(), idle })
        });
        lender.usage_window.record((sample, terms), (capacity, &mut self.attempts_here), now)
    }

    /// `None` if it has never been measured.
    pub fn write_idle_resources(&mut self) -> Option<Measured> {
        let (lender, capacity) = self.lender.as_mut().zip(self.capacity.as_ref())?;
        let size = Usage::of(capacity);
        let idle = lender.usage_window.idle_resources(size, &self.attempts_here);
        // A command that asks for no memory still uses some, and its agent would not start it.
        let is_full = self.node.runs_commands && size.memory > 0 && idle.memory == 0;
        let slots = capacity[ResourceId::SLOTS] - self.attempts_here.len() as i64;
        let slots = if self.drained || is_full { 0 } else { slots };
        let idle = idle.resources().with(ResourceId::SLOTS, slots.max(0));
        lender.writer.insert(self.node.id, NodeResources::new(idle, ResourceSet::EMPTY));
        let before = std::mem::replace(&mut lender.idle, idle);
        let grew = idle.iter().any(|(resource, amount)| amount > before[resource]);
        let fresh_until = lender.usage_window.fresh_until();
        Some(Measured { node: self.node.id, fresh_until, grew, overload: None })
    }

    pub fn audit_report(&self) -> NodeReport {
        NodeReport {
            node: Arc::clone(&self.node),
            capacity: self.capacity().expect("a node that has left has no address"),
            drained: self.drained,
            resized: self.resized,
            attempts: self.attempts_here.in_order(),
        }
    }
}
