//! Reviews each [open gang](crate::model::GangRequest) that has changed or timed out.
//!
//! A review goes by what the gang has when the round begins, and not by what has happened to it. So
//! a task that is replaced within one step, as when its node is relabelled, leaves the gang as it was.
//! A gang that is adopted after a restart needs no other treatment.

mod replace;
mod resume;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Round;
use super::preempt::nominations;
use crate::model::{AppId, Cause, GangRole, Shape, TaskId, TaskRange, TaskSet, Time};
use crate::partition::state::{Ask, GangGroupTasks, GangPhase, OpenGang, Partition, RetryReason};

/// Runs before any other action, while nothing is held, and only in an exclusive round.
pub(in crate::partition) fn review(state: &mut Partition, round: &mut Round) {
    // A member that was nominated to a node which has gone is missing again.
    if state.retry.has(RetryReason::NodesOrConfig) && state.accounting.open_gangs().any_changed() {
        nominations::drop_infeasible(state);
    }
    let due = state.accounting.open_gangs().due(round.now);
    for &app in &due {
        advance_phase(state, round.now, app);
        drop_needless_placeholders(state, round, app);
    }
    let is_started = |&app: &AppId| matches!(gang(state, app).phase, GangPhase::Started { .. });
    let started: Vec<_> = due.iter().copied().filter(is_started).collect();
    // A replacement is charged twice until its placeholder has gone, so none comes before these.
    for &app in &started {
        resume_missing(state, round, app);
    }
    for &app in &started {
        replace_placeholders(state, round, app);
    }
    for app in due {
        if gang(state, app).is_waiting() {
            ask_for_minimum(state, app, round.now);
        }
        let deadline = deadline(gang(state, app));
        state.accounting.open_gangs_mut().note_reviewed(app, deadline);
    }
}

fn gang(state: &Partition, app: AppId) -> &OpenGang {
    state.accounting.open_gangs().get(app).expect("only open gangs are reviewed")
}

fn deadline(gang: &OpenGang) -> Option<Time> {
    match gang.phase {
        GangPhase::Waiting { since, .. } => gang.timeouts.start.map(|timeout| since + timeout),
        GangPhase::Started { since } => {
            let has_placeholders = |group: &GangGroupTasks| {
                !group.running_placeholders.is_empty() || !group.waiting_placeholders.is_empty()
            };
            gang.groups.iter().any(has_placeholders).then(|| since + gang.timeouts.placeholders)
        }
        GangPhase::GaveUp => None,
    }
}

fn is_overdue(gang: &OpenGang, now: Time) -> bool {
    deadline(gang).is_some_and(|deadline| deadline <= now)
}

fn advance_phase(state: &mut Partition, now: Time, app: AppId) {
    let (gang, running) = (gang(state, app), state.accounting.running());
    let has_no_minimum = gang.groups.iter().all(|group| group.min == 0);
    let next = match gang.phase {
        GangPhase::Waiting { .. } => match gang.running().map(|id| running[id].since).min() {
            Some(since) => GangPhase::Started { since },
            None if has_no_minimum => GangPhase::Started { since: now },
            None if is_overdue(gang, now) => GangPhase::GaveUp,
            None => return,
        },
        GangPhase::Started { .. } => {
            let has_member = gang.groups.iter().any(|group| group.running_members > 0);
            if has_member || has_no_minimum || !nominated_tasks(state, gang).is_empty() {
                return;
            } else if gang.running().next().is_none() {
                GangPhase::Waiting { since: now, asked: None }
            } else if is_overdue(gang, now) {
                // Without its placeholders it might never have the tasks to start whole again.
                GangPhase::GaveUp
            } else {
                return;
            }
        }
        GangPhase::GaveUp => return,
    };
    state.set_gang_phase(app, next, now);
}

/// Drops the waiting placeholders that members or newer ones have made needless, and all after a timeout.
fn drop_needless_placeholders(state: &mut Partition, round: &mut Round, app: AppId) {
    let has_timed_out =
        gang(state, app).phase == GangPhase::GaveUp || is_overdue(gang(state, app), round.now);
    for position in 0..gang(state, app).groups.len() {
        let group = &gang(state, app).groups[position];
        let needless = if has_timed_out {
            u32::MAX
        } else if gang(state, app).is_waiting() {
            group.waiting_placeholders.len().saturating_sub(group.min)
        } else {
            group.excess_placeholders()
        };
        drop_waiting_placeholders(state, round, app, position, needless);
        if has_timed_out {
            stop_placeholders(state, round, app, position, u32::MAX);
        }
    }
}

/// Up to `count`, the oldest first.
fn drop_waiting_placeholders(
    state: &mut Partition,
    round: &mut Round,
    app: AppId,
    group: usize,
    count: u32,
) {
    let dropped: Vec<_> =
        gang(state, app).groups[group].waiting_placeholders.lowest(count).collect();
    for (_, tasks) in dropped {
        state.remove_gang_tasks(app, tasks.clone(), GangRole::placeholder(group));
        round.decided.dropped.push((app, tasks));
    }
}

/// Up to `count`. Their app releases them within the step.
fn stop_placeholders(
    state: &mut Partition,
    round: &mut Round,
    app: AppId,
    group: usize,
    count: u32,
) {
    let running = gang(state, app).groups[group].running_placeholders.values().rev().copied();
    for id in running.take(count as usize).collect::<Vec<_>>() {
        round.stop(state, id, Cause::Finished.into());
    }
}

/// Placeholders come first in the request, so that it stays the same as members come and go.
fn ask_for_minimum(state: &mut Partition, app: AppId, now: Time) {
    let gang = gang(state, app);
    if !gang.can_ask() {
        return state.take_back_minimum(app);
    } else if gang.request.is_some() {
        return;
    }
    let mut tasks = TaskSet::default();
    for group in &gang.groups {
        let members = group.min.saturating_sub(group.waiting_placeholders.len());
        let placeholders = group.waiting_placeholders.lowest(group.min);
        for range in placeholders.chain(group.waiting_members.lowest(members)) {
            tasks.insert(range);
        }
    }
    if let Some(ask) = Ask::of_all(&tasks) {
        state.queue_minimum(app, tasks, ask, now);
    }
}

/// Starts the part of the minimum that has lost its nodes, or has yet to get them from this
/// scheduler. A placeholder that finds none is dropped, so it never takes what frees from other work.
fn resume_missing(state: &mut Partition, round: &mut Round, app: AppId) {
    let mut tasks = TaskSet::default();
    for (group, missing) in gang(state, app).groups.iter().zip(missing_members(state, app)) {
        let members = missing.into_iter().skip(group.excess_placeholders() as usize).map(as_range);
        for range in members.chain(group.waiting_placeholders.runs().cloned()) {
            tasks.insert(range);
        }
    }
    resume::start_now(state, round, app, &tasks);
    for group in 0..gang(state, app).groups.len() {
        drop_waiting_placeholders(state, round, app, group, u32::MAX);
    }
}

/// A member that fits in place of no placeholder tries the other nodes. Either way one placeholder
/// goes, and its end brings another review, in which that member has the first claim on what it held.
fn replace_placeholders(state: &mut Partition, round: &mut Round, app: AppId) {
    for (group, missing) in missing_members(state, app).into_iter().enumerate() {
        if gang(state, app).groups[group].running_placeholders.is_empty() {
            continue;
        }
        let unplaced = replace::replace(state, round, app, group, missing);
        resume::start_now(state, round, app, &unplaced.into_iter().map(as_range).collect());
        let excess = gang(state, app).groups[group].excess_placeholders();
        stop_placeholders(state, round, app, group, excess);
    }
}

/// For each group, the pending members that would make up its minimum.
fn missing_members(state: &Partition, app: AppId) -> Vec<Vec<(TaskId, Arc<Shape>)>> {
    let gang = gang(state, app);
    let nominated = nominated_tasks(state, gang);
    let missing = |group: &GangGroupTasks| {
        let booked = nominated.iter().filter(|&&task| group.waiting_members.contains(task)).count();
        let min = group.min.min(group.min_at_start);
        let count = min.saturating_sub(group.running_members + booked as u32);
        let pending = group.waiting_members.tasks().filter(|(task, _)| !nominated.contains(task));
        pending.take(count as usize).map(|(task, shape)| (task, Arc::clone(shape))).collect()
    };
    gang.groups.iter().map(missing).collect()
}

fn nominated_tasks(state: &Partition, gang: &OpenGang) -> FxHashSet<TaskId> {
    let requests = state.preemptions.nominations().iter().map(|nomination| &nomination.request);
    let own = requests.filter(|request| request.app.id == gang.app.id).map(|request| request.task);
    own.filter(|&task| gang.role_of_waiting(task).is_some()).collect()
}

fn as_range((task, shape): (TaskId, Arc<Shape>)) -> TaskRange {
    (shape, task.0..task.0 + 1)
}
