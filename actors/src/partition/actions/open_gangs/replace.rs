//! Gives members of an open gang the nodes of its placeholders.
//!
//! The member is nominated to the node, and the placeholder is its victim. So nothing else can take
//! the resources or the quota in between, and the log has the release before the placement.

use std::sync::Arc;

use super::candidates::Candidates;
use crate::model::{AppId, Cause, Demand, Resources, RunningTaskId, Shape, TaskId};
use crate::partition::actions::Round;
use crate::partition::actions::preempt::nominations;
use crate::partition::checks::admission;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{Assignment, Nomination, Partition};

type Member = (TaskId, Arc<Shape>);

struct Replacement {
    task: TaskId,
    placeholder: RunningTaskId,
    assignment: Assignment,
    ignores_quota: bool,
}

/// For pending members of one group. Returns those that fit in place of no placeholder.
pub(super) fn replace(
    state: &mut Partition,
    round: &mut Round,
    app: AppId,
    group: usize,
    members: Vec<Member>,
) -> Vec<Member> {
    if members.is_empty() {
        return members;
    }
    let (replacements, unplaced) = plan(state, app, group, members);
    for Replacement { task, placeholder, assignment, ignores_quota } in replacements {
        let (class, rank) = state.pending.class_with(app, task).expect("the member is pending");
        let mut request = state.pop_task(class, rank, task);
        request.resize(&assignment.shape);
        state.accounting.charge(app, &request.ask.total, 1);
        state.refresh_pending(app);
        let replaced = state.accounting.running()[placeholder].allocation.task;
        state.accounting.open_gangs_mut().of_mut(app).groups[group].last_replaced = Some(replaced);
        round.stop(state, placeholder, Cause::Finished.into());
        round.picks += 1;
        let assignments = [assignment].into();
        nominations::nominate(state, round, Nomination { request, assignments, ignores_quota });
    }
    unplaced
}

fn plan(
    state: &Partition,
    app: AppId,
    group: usize,
    members: Vec<Member>,
) -> (Vec<Replacement>, Vec<Member>) {
    let (accounting, running) = (&state.accounting, state.accounting.running());
    let gang = accounting.open_gangs().get(app).expect("the app has an open gang");
    let group = &gang.groups[group];
    let mut candidates = Candidates::new(&group.running_placeholders, group.last_replaced);
    let mut overlay = ClusterOverlay::new(&state.node_cache, Base::AfterStops(running));
    // What the replacements so far add to the app's use. It may be negative.
    let mut added = Resources::ZERO;
    let (mut replacements, mut unplaced) = (Vec::new(), Vec::new());
    for (task, shape) in members {
        let mut try_in_place = |plain: &Arc<Shape>, placeholder: RunningTaskId| {
            let held = &running[placeholder].allocation;
            let mut after = added;
            held.shape.demand.take_from(&mut after);
            let is_admitted = fits_quotas(state, app, &plain.demand, &after);
            if !is_admitted && !covers(&held.shape.demand, &plain.demand) {
                return None;
            }
            overlay.remove(held);
            let resources = overlay.resources(held.node.id);
            let Some(devices) = resources.and_then(|it| overlay.fit(plain, &held.node, &it).ok())
            else {
                overlay.restore(held);
                return None;
            };
            let assignment =
                Assignment { node: Arc::clone(&held.node), shape: Arc::clone(plain), devices };
            overlay.book(&assignment);
            plain.demand.add_to(&mut after);
            added = after;
            Some(Replacement { task, placeholder, assignment, ignores_quota: !is_admitted })
        };
        let found = shape.plain().sizes().find_map(|plain| {
            candidates.take(plain.id, |&placeholder| try_in_place(&plain, placeholder))
        });
        match found {
            Some(replacement) => replacements.push(replacement),
            None => unplaced.push((task, shape)),
        }
    }
    (replacements, unplaced)
}

/// Once the tasks that have been told to stop have gone, and with `change` to the app's use.
fn fits_quotas(state: &Partition, app: AppId, demand: &Demand, change: &Resources) -> bool {
    let mut accounts = state.accounting.accounts().of(state.accounting.app(app).chain);
    accounts.all(|(_, account)| {
        !admission::is_above_max_apps(account)
            && admission::fits_with(account, demand, |r| {
                account.used[r] - account.leaving[r] + change[r]
            })
    })
}

fn covers(held: &Demand, asked: &Demand) -> bool {
    asked.amounts().all(|(resource, amount)| amount <= held.resources()[resource])
}
