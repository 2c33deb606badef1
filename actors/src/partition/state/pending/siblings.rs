//! The tasks that may go in place of a class's first: its app's, and identical to it but for their preference.

use std::sync::Arc;

use super::class::{ClassKey, Sharing};
use super::{ClassId, Pending};
use crate::policy::app_order::Rank;

/// An app's runs up to `last_end`, in whichever classes they are.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Siblings {
    home: ClassKey,
    rank: Rank,
    last_end: u32,
}

/// The end of a run, and its class.
pub(in crate::partition) type Sibling = (u32, ClassId);

impl Pending {
    /// For a class whose first task has a preference. Tasks that come after it is first passed over are
    /// left out, or an open app could pass it over for ever.
    pub fn siblings(&mut self, id: ClassId) -> Option<Siblings> {
        let (home, rank) = (self[id].home(), self[id].first_rank());
        let groups = self.groups(rank.app);
        let last_end = groups.are_several().then_some(groups.last_end)?;
        let last_end =
            *self.classes[id.0].first_mut().preference_mut()?.yields_until.get_or_insert(last_end);
        Some(Siblings { home, rank, last_end })
    }

    /// The lowest run that prefers the node.
    pub fn sibling_preferring(&mut self, siblings: Siblings, node: &Arc<str>) -> Option<Sibling> {
        let Siblings { home, rank, last_end } = siblings;
        let resting = ClassKey { sharing: Sharing::Resting(rank.app), ..home };
        let together = [home, resting].map(|key| {
            let id = *self.by_key.get(&key)?;
            Some((self.classes[id.0].members.get_mut(&rank)?.tasks.preferring(node)?, id))
        });
        let aside = self.groups(rank.app).aside_preferring(home.shape, node).filter_map(|shape| {
            let id = self.by_key[&ClassKey { shape, sharing: Sharing::Aside(rank.app), ..home }];
            Some((self[id].first().tasks.first_end()?, id))
        });
        let may_go = |&(end, _): &Sibling| end <= last_end;
        together.into_iter().flatten().filter(may_go).chain(aside.filter(may_go).take(1)).min()
    }

    /// Returns the class that the run's group has to itself.
    pub fn split_off_sibling(&mut self, siblings: Siblings, (end, class): Sibling) -> ClassId {
        self.split_off(class, (siblings.rank, end))
    }
}
