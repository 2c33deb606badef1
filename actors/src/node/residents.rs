//! The tasks on one node.

use std::sync::Arc;

use crate::model::{Allocation, Seq, Tenancy, Time};

/// Placements come in order, so a list does what a map would, and costs less. One that leaves is
/// blanked until half are.
#[derive(Clone, Debug, Default)]
pub(super) struct Residents {
    list: Vec<Resident>,
    blank: usize,
    /// Tasks that are adopted come in any order.
    shuffled: bool,
}

#[derive(Clone, Debug)]
struct Resident {
    placement: Seq,
    arrived: Time,
    tenancy: Option<Tenancy>,
}

impl Residents {
    pub fn add(&mut self, tenancies: impl ExactSizeIterator<Item = Tenancy>, arrived: Time) {
        self.list.reserve(tenancies.len());
        for tenancy in tenancies {
            let placement = tenancy.placement;
            self.shuffled |= self.list.last().is_some_and(|last| last.placement > placement);
            self.list.push(Resident { placement, arrived, tenancy: Some(tenancy) });
        }
    }

    pub fn remove(&mut self, placement: Seq) -> Option<Tenancy> {
        let tenancy = self.find(placement)?.take()?;
        self.blank += 1;
        if self.blank * 2 > self.list.len() {
            self.list.retain(|resident| resident.tenancy.is_some());
            self.blank = 0;
        }
        Some(tenancy)
    }

    /// Takes the place of the same task's allocation.
    pub fn replace(&mut self, allocation: Arc<Allocation>) {
        let key = |task: &Allocation| (task.app.id, task.task);
        let mut tenancies = self.list.iter_mut().filter_map(|resident| resident.tenancy.as_mut());
        let tenancy = tenancies.find(|tenancy| key(tenancy) == key(&allocation));
        tenancy.expect("a task is promoted while it runs").allocation = allocation;
    }

    pub fn has(&mut self, placement: Seq) -> bool {
        self.find(placement).is_some_and(|tenancy| tenancy.is_some())
    }

    pub fn len(&self) -> usize {
        self.list.len() - self.blank
    }

    /// Each with the time at which it came.
    pub fn iter(&self) -> impl Iterator<Item = (&Tenancy, Time)> {
        self.list.iter().filter_map(|resident| Some((resident.tenancy.as_ref()?, resident.arrived)))
    }

    pub fn in_order(&self) -> Vec<Tenancy> {
        let mut all: Vec<_> = self.iter().map(|(tenancy, _)| tenancy.clone()).collect();
        all.sort_unstable_by_key(|tenancy| tenancy.placement);
        all
    }

    fn find(&mut self, placement: Seq) -> Option<&mut Option<Tenancy>> {
        if std::mem::take(&mut self.shuffled) {
            self.list.sort_unstable_by_key(|resident| resident.placement);
        }
        let position = self.list.binary_search_by_key(&placement, |one| one.placement).ok()?;
        Some(&mut self.list[position].tenancy)
    }
}
