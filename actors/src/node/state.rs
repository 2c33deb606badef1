//! What runs on a node. Every change but a claim reaches the index from here.

use std::sync::Arc;

use super::gauge::Gauge;
use super::residents::Residents;
use crate::audit::NodeAccount;
use crate::index::{NodeIndex, Writer};
use crate::model::{
    Allocation, Measurement, Node, Overcommit, ResourceId, ResourceSet, Resources, Room, Tenancies,
    Tenancy, Time, Usage,
};
use crate::partition::{Measured, Overload};

/// What the engine passes on from an operator or a resource manager.
#[derive(Clone, Debug)]
pub(crate) enum NodeOrder {
    /// The capacity, and the resources that come as devices.
    Join(Box<Resources>, ResourceSet),
    Resize(Box<Resources>, ResourceSet),
    SetDrained(bool),
    Leave,
}

/// A partition's two.
#[derive(Clone, Debug)]
pub(crate) struct Indexes {
    pub guaranteed: Arc<NodeIndex>,
    /// Of the room that is lent to opportunistic tasks. A node is in it once it has been measured.
    pub idle: Arc<NodeIndex>,
}

#[derive(Clone)]
struct Lender {
    gauge: Gauge,
    writer: Writer,
    /// As it was last written.
    idle: Resources,
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub node: Arc<Node>,
    writer: Writer,
    /// `None` before it joins and after it leaves.
    capacity: Option<Box<Resources>>,
    drained: bool,
    /// Only a node that has been resized may hold more than its capacity.
    resized: bool,
    residents: Residents,
    idle_index: Arc<NodeIndex>,
    lender: Option<Box<Lender>>,
}

impl Machine {
    pub fn new(node: Arc<Node>, indexes: &Indexes) -> Self {
        let (writer, idle_index) = (indexes.guaranteed.writer(), Arc::clone(&indexes.idle));
        let (capacity, drained, resized, residents, lender) = Default::default();
        Self { node, writer, capacity, drained, resized, residents, idle_index, lender }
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
    pub fn obey(&mut self, order: NodeOrder) -> Vec<Tenancy> {
        let id = self.node.id;
        match order {
            NodeOrder::Join(capacity, device_kinds) => {
                self.writer.insert(id, Room::new(*capacity, device_kinds));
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
                return self.residents.in_order();
            }
        }
        Vec::new()
    }

    pub fn commit(&mut self, tenancies: Tenancies, now: Time) {
        assert!(self.capacity.is_some(), "nodes leave only while no grant is on its way");
        self.residents.add(tenancies.into_iter(), now);
    }

    pub fn promote(&mut self, allocation: Arc<Allocation>) {
        self.residents.replace(allocation);
    }

    pub fn release(&mut self, tenancy: &Tenancy) {
        self.residents.remove(tenancy.placement).expect("a commit comes before its release");
        self.lender.iter_mut().for_each(|lender| lender.gauge.forget(tenancy.placement));
        if !tenancy.is_opportunistic() {
            self.writer.release(self.node.id, &tenancy.shape.demand, &tenancy.devices);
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
            let (gauge, idle) = Default::default();
            Box::new(Lender { gauge, writer: self.idle_index.writer(), idle })
        });
        lender.gauge.record((sample, terms), (capacity, &mut self.residents), now)
    }

    /// `None` if it has never been measured.
    pub fn write_idle_room(&mut self) -> Option<Measured> {
        let (lender, capacity) = self.lender.as_mut().zip(self.capacity.as_ref())?;
        let size = Usage::of(capacity);
        let idle = lender.gauge.idle_room(size, &self.residents);
        // A command that asks for no memory still uses some, and its agent would not start it.
        let is_full = self.node.runs_commands && size.memory > 0 && idle.memory == 0;
        let slots = capacity[ResourceId::SLOTS] - self.residents.len() as i64;
        let slots = if self.drained || is_full { 0 } else { slots };
        let idle = idle.resources().with(ResourceId::SLOTS, slots.max(0));
        lender.writer.insert(self.node.id, Room::new(idle, ResourceSet::EMPTY));
        let before = std::mem::replace(&mut lender.idle, idle);
        let grew = idle.iter().any(|(resource, amount)| amount > before[resource]);
        let fresh_until = lender.gauge.fresh_until();
        Some(Measured { node: self.node.id, fresh_until, grew, overload: None })
    }

    pub fn account(&self) -> NodeAccount {
        NodeAccount {
            node: Arc::clone(&self.node),
            capacity: self.capacity().expect("a node that has left has no address"),
            drained: self.drained,
            resized: self.resized,
            tenancies: self.residents.in_order(),
        }
    }
}
