//! Says why work waits, by the same tests that a round applies, and accounts for the audit.

use rustc_hash::FxHashMap;

use super::line::Lane;
use super::state::Partition;
use crate::audit::{BranchAccount, PartitionAccount};
use crate::model::{AppId, Blocker, NodeCensus, ShapeId};

/// Nodes that one question may look at, once its first census is done. Scheduling waits meanwhile.
const CENSUS_READS_MAX: usize = 200_000;

/// The censuses taken for one question.
type Censuses = FxHashMap<ShapeId, Option<NodeCensus>>;

impl Partition {
    pub fn blockers(&self, apps: &[AppId]) -> Vec<Option<Blocker>> {
        let mut censuses = Censuses::default();
        let blocker = |&app| {
            let lane = &self.line[self.line.first_lane_of(app)?];
            self.blocker(lane, &mut censuses, CENSUS_READS_MAX)
        };
        apps.iter().map(blocker).collect()
    }

    fn blocker(&self, lane: &Lane, censuses: &mut Censuses, reads_max: usize) -> Option<Blocker> {
        let shape = &lane.shape;
        if let Some((queue, resource)) = self.tree.excess(lane.leaf, &shape.demand) {
            let branch = &self.tree[queue];
            return Some(Blocker::QueueMax {
                queue: branch.config.path.clone(),
                resource,
                asked: shape.demand.resources()[resource],
                used: branch.used[resource],
                max: branch.max[resource],
            });
        }
        if !censuses.contains_key(&shape.id) && censuses.len() * self.fleet.size() > reads_max {
            return lane.is_parked().then_some(Blocker::NoRoom(None));
        }
        let census = censuses.entry(shape.id).or_insert_with(|| self.fleet.census(shape));
        census.clone().map(|census| Blocker::NoRoom(Some(census)))
    }

    pub fn account(&self) -> PartitionAccount {
        let mut waiting = FxHashMap::default();
        for (app, tasks) in self.line.lanes().flat_map(Lane::waiting) {
            *waiting.entry(app).or_default() += tasks;
        }
        let settled = !self.wants_round();
        let mut censuses = Censuses::default();
        let mut lanes = self.line.lanes().filter(|_| settled);
        let overlooked = lanes.find(|lane| self.blocker(lane, &mut censuses, usize::MAX).is_none());
        let queues = self.tree.branches().map(|(id, branch)| {
            let (path, parent) = (branch.config.path.clone(), branch.parent);
            (id, BranchAccount { path, parent, used: branch.used })
        });
        PartitionAccount {
            queues: queues.collect(),
            waiting,
            capacity: if settled { self.tree.capacity().total } else { self.fleet.capacity() },
            overlooked: overlooked.and_then(|lane| lane.waiting().next()).map(|(app, _)| app),
        }
    }
}
