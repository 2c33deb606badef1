//! The apps that hold what a request lacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::budget::{Budget, Pass};
use crate::model::{
    Allocation, App, AppId, Misfit, NodeId, NodeResources, Occupant, ResourceSet, Resources,
    RunningTaskId, Shape, Time,
};
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::checks::filter::Unfit;
use crate::partition::checks::{admission, filter};
use crate::partition::state::{AffinityOverlay, BackfillHolds, Partition, RequestClass};
use crate::policy::Score;

const OCCUPANTS_MAX: usize = 5;

/// A search for the apps that count towards a maximum that blocks a class, or that hold what its task
/// lacks on nodes that are large enough for it, or that a rule keeps it away from.
#[derive(Debug, Default)]
pub(super) struct Occupants {
    nodes: Pass,
    /// By node, up to the last that is crowded.
    crowding: Vec<Option<Crowding>>,
    tasks: Pass,
    /// The apps whose sums are not yet complete. A tree, since a hash map would grow in one long step.
    partial: BTreeMap<AppId, Occupant>,
    /// The largest first, each with its dominant share.
    largest: Vec<(Reverse<Score>, Occupant)>,
}

/// How the tasks on a node keep another away.
#[derive(Clone, Copy, Debug)]
enum Crowding {
    Rule,
    Lacks(ResourceSet),
}

impl Occupants {
    /// `crowded_out` is the kind of task that no node takes, if there is one.
    pub fn resume(
        &mut self,
        state: &Partition,
        class: &RequestClass,
        crowded_out: Option<&Shape>,
        budget: &mut Budget,
    ) -> Poll<()> {
        if let Some(shape) = crowded_out {
            ready!(self.look_at_nodes(state, shape, budget));
        }
        ready!(self.look_at_tasks(state, class, crowded_out, budget));
        while let Some(complete) = self.partial.first_entry() {
            ready!(budget.check());
            budget.spend(1);
            let occupant = complete.remove();
            rank(&mut self.largest, state, &occupant.app, occupant.tasks, &occupant.used);
        }
        Poll::Ready(())
    }

    pub fn found(&self) -> Vec<Occupant> {
        self.largest.iter().map(|(_, occupant)| occupant.clone()).collect()
    }

    fn look_at_nodes(&mut self, state: &Partition, shape: &Shape, budget: &mut Budget) -> Poll<()> {
        let (node_cache, tasks) = (&state.node_cache, AffinityOverlay::default());
        let mut resources = NodeResources::default();
        self.nodes.resume(node_cache.size(), budget, |id, _| {
            let id = NodeId(id);
            if !node_cache.read_into(id, &mut resources) {
                return;
            }
            let crowding = match filter::fit(node_cache, &tasks, shape, id, &resources) {
                Err(Unfit::Affinity(_)) => Crowding::Rule,
                Err(Unfit::Resources(Misfit::Short(_))) => {
                    let asked = shape.demand.amounts().map(|(resource, _)| resource);
                    Crowding::Lacks(asked.filter(|&r| resources.lacks(r, &shape.demand)).collect())
                }
                _ => return,
            };
            self.crowding.resize(id.index(), None);
            self.crowding.push(Some(crowding));
        })
    }

    fn look_at_tasks(
        &mut self,
        state: &Partition,
        class: &RequestClass,
        crowded_out: Option<&Shape>,
        budget: &mut Budget,
    ) -> Poll<()> {
        let (accounting, affinity_index) = (&state.accounting, state.node_cache.affinity_index());
        let applicant = Applicant {
            app: class.first().app.id,
            terms: class.terms,
            demand: &class.ask.total,
            counts_loans: false,
            has_begun: false,
        };
        let denials =
            admission::denials(accounting, &BackfillHolds::default(), applicant, Time::ZERO);
        let fills_quota = |task: &Allocation, &Denial { account, reason, .. }: &Denial| {
            let uses_it = match reason {
                DenialReason::Max { resource, .. } | DenialReason::Budget { resource, .. } => {
                    task.shape.demand.resources()[resource] > 0
                }
                DenialReason::MaxApps { .. } | DenialReason::Held { .. } => true,
            };
            uses_it && accounting.accounts().charges(accounting.app(task.app.id).chain, account)
        };
        let crowds = |task: &Allocation| match self.crowding.get(task.node.id.index()) {
            _ if task.is_opportunistic() => false,
            Some(Some(Crowding::Rule)) => {
                crowded_out.is_some_and(|shape| affinity_index.affects(&task.shape, shape))
            }
            Some(Some(Crowding::Lacks(lacking))) => {
                task.shape.demand.amounts().any(|(resource, _)| lacking.contains(resource))
            }
            Some(None) | None => false,
        };
        let is_needless = denials.is_empty() && self.crowding.is_empty();
        let end = if is_needless { 0 } else { accounting.running().id_bound() };
        self.tasks.resume(end, budget, |id, budget| {
            let Some(task) = accounting.running().get(RunningTaskId(id)) else { return };
            let task = &*task.allocation;
            budget.spend(1);
            if !crowds(task) && !denials.iter().any(|denial| fills_quota(task, denial)) {
                return;
            }
            if has_one_task(&task.app) {
                return rank(&mut self.largest, state, &task.app, 1, task.shape.demand.resources());
            }
            let empty = || Occupant { app: Arc::clone(&task.app), tasks: 0, used: Resources::ZERO };
            let occupant = self.partial.entry(task.app.id).or_insert_with(empty);
            occupant.tasks += 1;
            occupant.used = occupant.used.saturating_add(task.shape.demand.resources());
        })
    }
}

fn has_one_task(app: &App) -> bool {
    !app.request.open && matches!(&app.request.groups[..], [group] if group.count == 1)
}

/// Adds an app to the `largest`, if it is one of them.
fn rank(
    largest: &mut Vec<(Reverse<Score>, Occupant)>,
    state: &Partition,
    app: &Arc<App>,
    tasks: u32,
    used: &Resources,
) {
    let share = Reverse(state.accounting.capacity().dominant_share(used, &Resources::ZERO, 1.0));
    let position = largest.partition_point(|(other, who)| (*other, who.app.id) < (share, app.id));
    // A task that has started again since an earlier slice is met twice.
    if position < OCCUPANTS_MAX && largest.iter().all(|(_, who)| who.app.id != app.id) {
        largest.insert(position, (share, Occupant { app: Arc::clone(app), tasks, used: *used }));
        largest.truncate(OCCUPANTS_MAX);
    }
}
