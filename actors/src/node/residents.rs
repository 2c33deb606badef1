//! The tasks on one node, in the order of their placements.

use crate::model::{Seq, Tenancy};

/// Placements come in order, so a list does what a map would, and costs less. One that leaves is
/// blanked until half are.
#[derive(Debug, Default)]
pub(super) struct Residents {
    list: Vec<(Seq, Option<Tenancy>)>,
    blank: usize,
}

impl Residents {
    pub fn add(&mut self, tenancy: Tenancy) {
        assert!(self.list.last().is_none_or(|&(last, _)| last < tenancy.placement));
        self.list.push((tenancy.placement, Some(tenancy)));
    }

    pub fn remove(&mut self, placement: Seq) -> Option<Tenancy> {
        let position = self.list.binary_search_by_key(&placement, |&(seq, _)| seq).ok()?;
        let tenancy = self.list[position].1.take()?;
        self.blank += 1;
        if self.blank * 2 > self.list.len() {
            self.list.retain(|(_, tenancy)| tenancy.is_some());
            self.blank = 0;
        }
        Some(tenancy)
    }

    pub fn reserve(&mut self, more: usize) {
        self.list.reserve(more);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tenancy> {
        self.list.iter().filter_map(|(_, tenancy)| tenancy.as_ref())
    }
}
