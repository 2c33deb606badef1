//! The running tasks, by node and by when their time limits end them.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::model::{Allocation, NodeId, Pause, TenantId, Time};

/// A time limit that is noticed later than this shows that the scheduler has stood still.
const LATE: Duration = Duration::from_secs(1);

/// Agents then get this long to say which commands ended in time, or were paused.
const REPORT_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(in crate::partition) struct Tenant {
    pub allocation: Arc<Allocation>,
    pub since: Time,
    pub stopping: bool,
    /// How long its node has had it paused.
    paused: Duration,
    /// It is not stopped for its time limit before this, once that has been put off.
    deferred_to: Option<Time>,
    /// In its node's list, if it is guaranteed.
    position: u32,
}

impl Tenant {
    fn end(&self) -> Option<Time> {
        let limit = self.allocation.app.request.time_limit.filter(|_| !self.stopping);
        limit.map(|limit| {
            (self.since + limit + self.paused).max(self.deferred_to.unwrap_or(Time::ZERO))
        })
    }
}

#[derive(Clone, Debug, Default)]
struct House {
    tenants: Vec<TenantId>,
    stopping: u32,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Roster {
    tenants: Slab<Tenant>,
    houses: Vec<House>,
    /// Of the tasks that have a time limit and have not been told to stop.
    ends: BTreeSet<(Time, TenantId)>,
    /// The nodes that are out of contact, each with its tasks whose time limits have passed since.
    suspended: FxHashMap<NodeId, BTreeSet<TenantId>>,
    /// Those that a rule between tasks may count, and that a plan takes to be gone: the
    /// opportunistic ones, and those that have been told to stop.
    leaving_in_company: BTreeSet<TenantId>,
    /// The opportunistic ones that have not been told to stop, by age and by node.
    loans: BTreeSet<(Time, TenantId)>,
    loans_by_node: BTreeSet<(NodeId, TenantId)>,
    /// With those that have.
    lent: usize,
}

impl Roster {
    pub(super) fn add(&mut self, allocation: Arc<Allocation>, now: Time) -> TenantId {
        let tenant = Tenant {
            allocation,
            since: now,
            stopping: false,
            paused: Duration::ZERO,
            deferred_to: None,
            position: 0,
        };
        let id = TenantId(self.tenants.insert(tenant) as u32);
        self.file(id);
        id
    }

    /// For a task that has not been told to stop.
    pub(super) fn replace(&mut self, id: TenantId, allocation: Arc<Allocation>) {
        self.unfile(id);
        self.tenants[id.0 as usize].allocation = allocation;
        self.file(id);
    }

    pub(super) fn mark_stopping(&mut self, id: TenantId) -> bool {
        if self[id].stopping {
            return false;
        }
        self.unfile(id);
        self.tenants[id.0 as usize].stopping = true;
        self.file(id);
        true
    }

    pub(super) fn remove(&mut self, id: TenantId) -> Tenant {
        self.unfile(id);
        self.tenants.remove(id.0 as usize)
    }

    /// The next task to stop for its time limit. On a suspended node that waits for the node's word,
    /// since the task may have ended in time or been paused.
    pub fn next_overdue(&mut self, now: Time) -> Option<TenantId> {
        loop {
            let &(end, id) = self.ends.first().filter(|&&(end, _)| end <= now)?;
            let node = self[id].allocation.node.id;
            let task = &mut self.tenants[id.0 as usize];
            if let Some(overdue) = self.suspended.get_mut(&node) {
                overdue.insert(id);
                task.deferred_to = Some(end);
            } else if end + LATE < now
                && task.allocation.shape.has_command
                && task.deferred_to.is_none()
            {
                task.deferred_to = Some(now + REPORT_WAIT);
                self.ends.insert((now + REPORT_WAIT, id));
            } else {
                return Some(id);
            }
            self.ends.remove(&(end, id));
        }
    }

    pub fn suspend(&mut self, node: NodeId, suspended: bool) {
        if suspended {
            self.suspended.entry(node).or_default();
            return;
        }
        for id in self.suspended.remove(&node).unwrap_or_default() {
            self.ends.extend(self[id].end().map(|end| (end, id)));
        }
    }

    pub fn extend_time_limits(&mut self, node: NodeId, pauses: &[Pause]) {
        let lengths: FxHashMap<_, _> =
            pauses.iter().map(|one| ((one.app, one.task), one.length)).collect();
        let tasks: Vec<_> = self.on(node).map(|(id, _)| id).chain(self.loans_on(node)).collect();
        for id in tasks {
            if let Some(&length) =
                lengths.get(&(self[id].allocation.app.id, self[id].allocation.task))
            {
                self.unfile(id);
                self.tenants[id.0 as usize].paused = length;
                self.file(id);
            }
        }
    }

    fn file(&mut self, id: TenantId) {
        let tenant = &mut self.tenants[id.0 as usize];
        let (node, lent) = (tenant.allocation.node.id, tenant.allocation.is_opportunistic());
        self.ends.extend(tenant.end().map(|end| (end, id)));
        if (lent || tenant.stopping) && tenant.allocation.shape.company.is_some() {
            self.leaving_in_company.insert(id);
        }
        if lent {
            self.lent += 1;
            self.loans.extend((!tenant.stopping).then_some((tenant.since, id)));
            self.loans_by_node.extend((!tenant.stopping).then_some((node, id)));
            return;
        }
        if self.houses.len() <= node.index() {
            self.houses.resize_with(node.index() + 1, House::default);
        }
        let house = &mut self.houses[node.index()];
        tenant.position = house.tenants.len() as u32;
        house.tenants.push(id);
        house.stopping += u32::from(tenant.stopping);
    }

    fn unfile(&mut self, id: TenantId) {
        let tenant = &self.tenants[id.0 as usize];
        let (node, position) = (tenant.allocation.node.id, tenant.position);
        tenant.end().inspect(|&end| _ = self.ends.remove(&(end, id)));
        if let Some(overdue) = self.suspended.get_mut(&node) {
            overdue.remove(&id);
        }
        self.leaving_in_company.remove(&id);
        if tenant.allocation.is_opportunistic() {
            self.lent -= 1;
            self.loans.remove(&(tenant.since, id));
            self.loans_by_node.remove(&(node, id));
            return;
        }
        let house = &mut self.houses[node.index()];
        house.stopping -= u32::from(tenant.stopping);
        house.tenants.swap_remove(position as usize);
        if let Some(moved) = house.tenants.get(position as usize) {
            self.tenants[moved.0 as usize].position = position;
        }
    }

    /// Whether any task is opportunistic.
    pub fn has_loans(&self) -> bool {
        self.lent > 0
    }

    /// Those that have not been told to stop, oldest first.
    pub fn loans(&self) -> impl DoubleEndedIterator<Item = TenantId> {
        self.loans.iter().map(|&(_, id)| id)
    }

    pub fn loans_on(&self, node: NodeId) -> impl Iterator<Item = TenantId> {
        let all = (node, TenantId(0))..=(node, TenantId(u32::MAX));
        self.loans_by_node.range(all).map(|&(_, id)| id)
    }

    /// Whether the id still stands for this allocation.
    pub fn holds(&self, id: TenantId, allocation: &Arc<Allocation>) -> bool {
        self.tenants
            .get(id.0 as usize)
            .is_some_and(|tenant| Arc::ptr_eq(&tenant.allocation, allocation))
    }

    /// The guaranteed ones.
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

    pub fn leaving_in_company(&self) -> impl Iterator<Item = &Allocation> {
        self.leaving_in_company.iter().map(|&id| &*self[id].allocation)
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
