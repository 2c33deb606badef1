//! What runs on a node. Every change but a claim reaches the index from here.

use std::sync::Arc;

use super::residents::Residents;
use crate::audit::NodeAccount;
use crate::index::Writer;
use crate::model::{Node, ResourceSet, Resources, Room, Tenancies, Tenancy};

/// What the engine passes on from an operator or a resource manager.
#[derive(Debug)]
pub(crate) enum NodeOrder {
    /// The capacity, and the resources that come as devices.
    Join(Box<Resources>, ResourceSet),
    Resize(Box<Resources>, ResourceSet),
    SetDrained(bool),
    Leave,
}

pub(crate) struct Machine {
    pub node: Arc<Node>,
    writer: Writer,
    /// `None` before it joins and after it leaves.
    capacity: Option<Box<Resources>>,
    drained: bool,
    /// Only a node that has been resized may hold more than its capacity.
    resized: bool,
    residents: Residents,
}

impl Machine {
    pub fn new(node: Arc<Node>, writer: Writer) -> Self {
        let residents = Residents::default();
        Self { node, writer, capacity: None, drained: false, resized: false, residents }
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
                self.capacity = None;
                return self.residents.in_order();
            }
        }
        Vec::new()
    }

    pub fn commit(&mut self, tenancies: Tenancies) {
        assert!(self.capacity.is_some(), "nodes leave only while no grant is on its way");
        self.residents.reserve(tenancies.len());
        tenancies.into_iter().for_each(|tenancy| self.residents.add(tenancy));
    }

    pub fn release(&mut self, tenancy: &Tenancy) {
        self.residents.remove(tenancy.placement).expect("a commit comes before its release");
        self.writer.release(self.node.id, &tenancy.shape.demand, &tenancy.devices);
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
