//! The running tasks, by node and by when their time limits end them.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use slab::Slab;

use crate::model::{Allocation, NodeId, TenantId, Time};

#[derive(Debug)]
pub(in crate::partition) struct Tenant {
    pub allocation: Arc<Allocation>,
    pub since: Time,
    pub stopping: bool,
    /// In its node's list.
    position: u32,
}

impl Tenant {
    fn end(&self) -> Option<Time> {
        self.allocation.app.request.time_limit.map(|limit| self.since + limit)
    }
}

#[derive(Debug, Default)]
struct House {
    tenants: Vec<TenantId>,
    stopping: u32,
}

#[derive(Debug, Default)]
pub(in crate::partition) struct Roster {
    tenants: Slab<Tenant>,
    houses: Vec<House>,
    /// Of the tasks that have a time limit and have not been told to stop.
    ends: BTreeSet<(Time, TenantId)>,
    /// Those that have been told to stop, and that a rule between tasks may count.
    stopping_in_company: BTreeSet<TenantId>,
}

impl Roster {
    pub(super) fn add(&mut self, allocation: Arc<Allocation>, now: Time) -> TenantId {
        let node = allocation.node.id.index();
        if self.houses.len() <= node {
            self.houses.resize_with(node + 1, House::default);
        }
        let neighbours = &mut self.houses[node].tenants;
        let tenant =
            Tenant { allocation, since: now, stopping: false, position: neighbours.len() as u32 };
        let end = tenant.end();
        let id = TenantId(self.tenants.insert(tenant) as u32);
        neighbours.push(id);
        self.ends.extend(end.map(|end| (end, id)));
        id
    }

    pub(super) fn mark_stopping(&mut self, id: TenantId) -> bool {
        let tenant = &mut self.tenants[id.0 as usize];
        if std::mem::replace(&mut tenant.stopping, true) {
            return false;
        }
        self.houses[tenant.allocation.node.id.index()].stopping += 1;
        self.stopping_in_company.extend(tenant.allocation.shape.company.is_some().then_some(id));
        if let Some(end) = tenant.end() {
            self.ends.remove(&(end, id));
        }
        true
    }

    pub(super) fn remove(&mut self, id: TenantId) -> Tenant {
        let tenant = self.tenants.remove(id.0 as usize);
        let house = &mut self.houses[tenant.allocation.node.id.index()];
        if tenant.stopping {
            house.stopping -= 1;
            self.stopping_in_company.remove(&id);
        }
        house.tenants.swap_remove(tenant.position as usize);
        if let Some(moved) = house.tenants.get(tenant.position as usize) {
            self.tenants[moved.0 as usize].position = tenant.position;
        }
        if let Some(end) = tenant.end() {
            self.ends.remove(&(end, id));
        }
        tenant
    }

    /// Whether the id still stands for this allocation.
    pub fn holds(&self, id: TenantId, allocation: &Arc<Allocation>) -> bool {
        self.tenants
            .get(id.0 as usize)
            .is_some_and(|tenant| Arc::ptr_eq(&tenant.allocation, allocation))
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = (TenantId, &Tenant)> {
        let ids = self.houses.get(node.index()).map_or(&[][..], |house| &house.tenants);
        ids.iter().map(|&id| (id, &self[id]))
    }

    pub fn stopping_on(&self, node: NodeId) -> impl Iterator<Item = &Tenant> {
        let count = self.houses.get(node.index()).map_or(0, |house| house.stopping);
        self.on(node)
            .map(|(_, tenant)| tenant)
            .filter(|tenant| tenant.stopping)
            .take(count as usize)
    }

    pub fn stopping_in_company(&self) -> impl Iterator<Item = &Allocation> {
        self.stopping_in_company.iter().map(|&id| &*self[id].allocation)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TenantId, &Tenant)> {
        self.tenants.iter().map(|(id, tenant)| (TenantId(id as u32), tenant))
    }

    pub fn len(&self) -> usize {
        self.tenants.len()
    }

    /// Soonest first.
    pub fn ends(&self) -> std::collections::btree_set::Iter<'_, (Time, TenantId)> {
        self.ends.iter()
    }
}

impl Index<TenantId> for Roster {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        &self.tenants[id.0 as usize]
    }
}
