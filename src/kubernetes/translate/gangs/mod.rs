//! Task groups, PodGroups, Kueue's groups, Jobs and JobSets as the scheduler's open gangs.

mod ignored;
mod key;
mod layout;
mod slices;
pub mod topology;
mod totals;

use std::sync::Arc;

use allotter_actors::model::{GangGroup, GangRequest, GangTimeouts};

pub use self::ignored::ignored;
pub use self::key::GangKey;
pub use self::layout::{Group, Layout};
pub use self::slices::SliceCache;
pub use self::topology::Topology;
pub use self::totals::Totals;
use super::conditions::PodCondition;
use super::tasks::{TaskSpec, Translator};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;

/// A gang as the scheduler is told of it.
#[derive(Clone, Debug, PartialEq)]
pub struct GangSpec {
    groups: Vec<GroupSpec>,
    timeouts: GangTimeouts,
    /// Why a group has no placeholders, so that the gang waits for all that group's pods.
    pub fault: Option<PodCondition>,
}

#[derive(Clone, Debug, PartialEq)]
struct GroupSpec {
    min: u32,
    placeholder: Option<Arc<TaskSpec>>,
}

impl GangSpec {
    /// `topology_of` gives that of the placeholders of the group at a position.
    pub fn new(
        layout: &Layout,
        topology_of: impl Fn(usize) -> Option<Arc<Topology>>,
        translator: &mut Translator,
        cache: &ClusterCache,
    ) -> Self {
        let (mut groups, mut fault) = (Vec::new(), None);
        for (position, &Group { min, ref placeholder }) in layout.groups.iter().enumerate() {
            let placeholder = placeholder.as_ref().filter(|_| min > 0).and_then(|template| {
                translator.register_pod(template);
                let spec = translator.pending(template, Vec::new(), cache);
                fault = fault.take().or(spec.clone().err());
                let spec = spec.ok()?;
                Some(match topology_of(position) {
                    Some(topology) => translator.amend(&spec, |it| topology.add_to_pending(it)),
                    None => spec,
                })
            });
            groups.push(GroupSpec { min, placeholder });
        }
        Self { groups, timeouts: layout.timeouts, fault }
    }

    /// The position and the minimum of each group that has placeholders.
    pub fn placeholders(&self) -> impl Iterator<Item = (usize, u32)> {
        let groups = self.groups.iter().enumerate();
        groups.filter(|(_, group)| group.placeholder.is_some()).map(|(at, group)| (at, group.min))
    }

    pub fn request(&self, app: Name) -> GangRequest {
        let group = |GroupSpec { min, placeholder }: &GroupSpec| GangGroup {
            min: *min,
            placeholder: placeholder.as_ref().map(|spec| spec.tasks(*min)),
        };
        GangRequest {
            app,
            groups: self.groups.iter().map(group).collect(),
            timeouts: self.timeouts,
        }
    }
}
