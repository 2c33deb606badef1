//! The tasks on one node.

use crate::model::{Seq, Tenancy};

/// Placements come in order, so a list does what a map would, and costs less. One that leaves is
/// blanked until half are.
#[derive(Debug, Default)]
pub(super) struct Residents {
    list: Vec<(Seq, Option<Tenancy>)>,
    blank: usize,
    /// Tasks that are adopted come in any order.
    shuffled: bool,
}

impl Residents {
    pub fn add(&mut self, tenancy: Tenancy) {
        self.shuffled |= self.list.last().is_some_and(|&(last, _)| last > tenancy.placement);
        self.list.push((tenancy.placement, Some(tenancy)));
    }

    pub fn remove(&mut self, placement: Seq) -> Option<Tenancy> {
        if std::mem::take(&mut self.shuffled) {
            self.list.sort_unstable_by_key(|&(seq, _)| seq);
        }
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

    pub fn in_order(&self) -> Vec<Tenancy> {
        let mut all: Vec<_> = self.list.iter().filter_map(|(_, tenancy)| tenancy.clone()).collect();
        all.sort_unstable_by_key(|tenancy| tenancy.placement);
        all
    }
}
