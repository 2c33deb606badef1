//! The tasks that may go in place of a lane's first: its app's, and like it but for their preference.

use std::sync::Arc;

use super::lane::{Class, Sharing};
use super::{LaneId, Line};
use crate::policy::app_order::Rank;

/// An app's runs up to `last_end`, in whichever lanes they are.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Siblings {
    home: Class,
    rank: Rank,
    last_end: u32,
}

/// The end of a run, and its lane.
pub(in crate::partition) type Sibling = (u32, LaneId);

impl Line {
    /// For a lane whose first task has a wish. Tasks that come after it is first passed over are
    /// left out, or an open app could pass it over for ever.
    pub fn siblings(&mut self, id: LaneId) -> Option<Siblings> {
        let (home, rank) = (self[id].home(), self[id].first_rank());
        let groups = self.groups(rank.app);
        let last_end = groups.are_several().then_some(groups.last_end)?;
        let last_end = *self[id].first_mut().wish_mut()?.yields_until.get_or_insert(last_end);
        Some(Siblings { home, rank, last_end })
    }

    /// The lowest run that prefers the node.
    pub fn sibling_preferring(&mut self, siblings: Siblings, node: &Arc<str>) -> Option<Sibling> {
        let Siblings { home, rank, last_end } = siblings;
        let resting = Class { sharing: Sharing::Resting(rank.app), ..home };
        let together = [home, resting].map(|class| {
            let id = *self.by_class.get(&class)?;
            Some((self[id].members.get_mut(&rank)?.tasks.preferring(node)?, id))
        });
        let aside = self.groups(rank.app).aside_preferring(home.shape, node).filter_map(|shape| {
            let id = self.by_class[&Class { shape, sharing: Sharing::Aside(rank.app), ..home }];
            Some((self[id].first().tasks.first_end()?, id))
        });
        let may_go = |&(end, _): &Sibling| end <= last_end;
        together.into_iter().flatten().filter(may_go).chain(aside.filter(may_go).take(1)).min()
    }

    /// Returns the lane that the run's group has to itself.
    pub fn set_sibling_aside(&mut self, siblings: Siblings, (end, lane): Sibling) -> LaneId {
        self.set_run_aside(lane, (siblings.rank, end))
    }
}
