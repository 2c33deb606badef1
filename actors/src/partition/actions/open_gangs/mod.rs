//! Reviews each [open gang](crate::model::GangRequest) that has changed or timed out.
//!
//! A review goes by what the gang has when the round begins, and not by what has happened to it. So
//! a task that is replaced within one step, as when its node is relabelled, leaves the gang as it was.
//! A gang that is adopted after a restart needs no other treatment.

mod candidates;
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
        nominations::drop_infeasible(state, round.now);
    }
    let mut due = state.accounting.open_gangs().due(round.now);
    for &app in &due {
        start_again(state, round, app);
        advance_phase(state, round.now, app);
        drop_needless_placeholders(state, round, app);
    }
    let is_started = |&app: &AppId| matches!(gang(state, app).phase, GangPhase::Started { .. });
    let mut started: Vec<_> = due.iter().copied().filter(is_started).collect();
    let is_trading = |&mut app: &mut AppId| stop_withdrawn_placeholders(state, round, app);
    let trading: FxHashSet<_> = started.extract_if(.., is_trading).collect();
    // A member and the placeholder that it replaces are both charged until the placeholder has been
    // released. So every gang resumes first, or a quota that they share could wrongly look used up.
    for &app in &started {
        resume_missing(state, round, app);
    }
    for &app in &started {
        replace_placeholders(state, round, app);
    }
    for app in due.clone().into_iter().filter(|app| !trading.contains(app)) {
        let is_short = is_short(state, gang(state, app), round.now);
        due.extend(state.accounting.open_gangs_mut().set_short(app, is_short));
    }
    for app in due {
        if gang(state, app).is_waiting() {
            ask_for_minimum(state, app, round.now);
        }
        let deadline = deadline(state, gang(state, app));
        state.accounting.open_gangs_mut().note_reviewed(app, deadline);
    }
}

fn gang(state: &Partition, app: AppId) -> &OpenGang {
    state.accounting.open_gangs().get(app).expect("only open gangs are reviewed")
}

/// A gang whose minimum is nominated has none, since tasks may have been evicted for it.
fn deadline(state: &Partition, gang: &OpenGang) -> Option<Time> {
    match gang.phase {
        GangPhase::Waiting { since, .. } => {
            let timeout = gang.timeouts.start.filter(|_| !is_minimum_nominated(state, gang));
            timeout.map(|timeout| since + timeout)
        }
        GangPhase::Started { since } => {
            let has_placeholders = |group: &GangGroupTasks| {
                !group.running_placeholders.is_empty() || !group.waiting_placeholders.is_empty()
            };
            let is_short = state.accounting.open_gangs().is_short(gang);
            (is_short || gang.groups.iter().any(has_placeholders))
                .then(|| since + gang.timeouts.placeholders)
        }
        GangPhase::Lapsed | GangPhase::GaveUp => None,
    }
}

fn is_overdue(state: &Partition, gang: &OpenGang, now: Time) -> bool {
    deadline(state, gang).is_some_and(|deadline| deadline <= now)
}

/// Whether a gang that has traded its placeholders has nodes for less than its minimum, and has not timed out.
fn is_short(state: &Partition, gang: &OpenGang, now: Time) -> bool {
    let GangPhase::Started { since } = gang.phase else { return false };
    if !gang.has_traded || since + gang.timeouts.placeholders <= now {
        return false;
    }
    let lacking = gang.groups.iter().map(|group| {
        let placed = group.running_members + group.running_placeholders.len() as u32;
        group.min.min(group.min_at_start).saturating_sub(placed) as usize
    });
    lacking.sum::<usize>() > nominated_tasks(state, gang).len()
}

fn is_minimum_nominated(state: &Partition, gang: &OpenGang) -> bool {
    gang.request.is_some() && !nominated_tasks(state, gang).is_empty()
}

/// Whether a member runs or is nominated, for a gang that is not waiting.
fn has_placed_member(state: &Partition, gang: &OpenGang) -> bool {
    gang.groups.iter().any(|group| group.running_members > 0)
        || !nominated_tasks(state, gang).is_empty()
}

/// A gang that gets new placeholders while no member has a node must be whole again. It keeps the
/// placeholders that still run if the rest of its minimum fits at once, as when its only member's
/// bind was taken back. Otherwise it gives them up, and waits.
fn start_again(state: &mut Partition, round: &mut Round, app: AppId) {
    let gang = gang(state, app);
    let has_new_placeholders = gang.has_new_terms
        && gang.groups.iter().any(|group| !group.waiting_placeholders.is_empty());
    let has_started = matches!(gang.phase, GangPhase::Started { .. } | GangPhase::Lapsed);
    if !has_new_placeholders || !has_started || has_placed_member(state, gang) {
        return;
    }
    let (now, group_count) = (round.now, gang.groups.len());
    if gang.running().next().is_some()
        && let Some(rest) = rest_of_minimum(gang)
        && resume::start_together(state, round, app, &rest)
    {
        return state.set_gang_phase(app, GangPhase::Started { since: now }, now);
    }
    for group in 0..group_count {
        stop_placeholders(state, round, app, group, u32::MAX);
    }
    state.set_gang_phase(app, GangPhase::Waiting { since: now, asked: None }, now);
}

/// The waiting tasks that make up the minimum beside the running placeholders, if there are enough.
fn rest_of_minimum(gang: &OpenGang) -> Option<TaskSet> {
    let mut tasks = TaskSet::default();
    for group in &gang.groups {
        let missing = group.min.saturating_sub(group.running_placeholders.len() as u32);
        let placeholders = missing.saturating_sub(group.waiting_members.len());
        if group.waiting_placeholders.len() < placeholders {
            return None;
        }
        let members = group.waiting_members.lowest(missing);
        for range in members.chain(group.waiting_placeholders.lowest(placeholders)) {
            tasks.insert(range);
        }
    }
    Some(tasks)
}

fn advance_phase(state: &mut Partition, now: Time, app: AppId) {
    let (gang, running) = (gang(state, app), state.accounting.running());
    let has_no_minimum = gang.groups.iter().all(|group| group.min == 0);
    let next = match gang.phase {
        GangPhase::Waiting { .. } => match gang.running().map(|id| running[id].since).min() {
            Some(since) => GangPhase::Started { since },
            None if has_no_minimum => GangPhase::Started { since: now },
            None if is_overdue(state, gang, now) => GangPhase::GaveUp,
            None => return,
        },
        GangPhase::Started { .. } => {
            if has_no_minimum || has_placed_member(state, gang) {
                return;
            } else if gang.running().next().is_none() {
                GangPhase::Waiting { since: now, asked: None }
            } else if is_overdue(state, gang, now) {
                GangPhase::Lapsed
            } else {
                return;
            }
        }
        GangPhase::Lapsed | GangPhase::GaveUp => return,
    };
    state.set_gang_phase(app, next, now);
}

/// Drops the waiting placeholders that members or newer ones have made needless, and all after a timeout.
fn drop_needless_placeholders(state: &mut Partition, round: &mut Round, app: AppId) {
    // A nominated minimum has the oldest placeholders, and dropping one would cancel the nomination.
    if is_minimum_nominated(state, gang(state, app)) {
        return;
    }
    let has_timed_out = matches!(gang(state, app).phase, GangPhase::Lapsed | GangPhase::GaveUp)
        || is_overdue(state, gang(state, app), round.now);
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

/// Returns whether new terms have left any placeholder needless. Its end brings another review, in which the
/// gang's new placeholders and members have the first claim on what it held.
fn stop_withdrawn_placeholders(state: &mut Partition, round: &mut Round, app: AppId) -> bool {
    if !gang(state, app).has_new_terms {
        return false;
    }
    let counts: Vec<_> =
        gang(state, app).groups.iter().map(GangGroupTasks::withdrawn_placeholders).collect();
    for (group, &count) in counts.iter().enumerate() {
        stop_placeholders(state, round, app, group, count);
        round.has_freed_for_a_gang |= count > 0;
    }
    counts.iter().any(|&count| count > 0)
}

/// Placeholders come first in the request, so that it stays the same as members come and go.
fn ask_for_minimum(state: &mut Partition, app: AppId, now: Time) {
    let gang = gang(state, app);
    let must_wait = state.accounting.open_gangs().must_let_others_finish(gang)
        && !is_minimum_nominated(state, gang);
    if must_wait || !gang.can_ask() {
        return state.take_back_minimum(app);
    }
    let minimum: u64 = gang.groups.iter().map(|group| u64::from(group.min)).sum();
    // A request from before the minimum was lowered stands only while it is nominated.
    let is_current = gang.request.as_ref().is_some_and(|it| u64::from(it.len()) == minimum);
    if is_current || is_minimum_nominated(state, gang) {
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
    state.take_back_minimum(app);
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

/// A member that fits in place of no placeholder tries the other nodes.
fn replace_placeholders(state: &mut Partition, round: &mut Round, app: AppId) {
    if gang(state, app).groups.iter().all(|group| group.running_placeholders.is_empty()) {
        return;
    }
    // A member may have to be near one of a later group, so a pass that places any is repeated.
    loop {
        let picks = round.picks;
        for (group, missing) in missing_members(state, app).into_iter().enumerate() {
            if !gang(state, app).groups[group].running_placeholders.is_empty() {
                let unplaced = replace::replace(state, round, app, group, missing);
                resume::start_now(state, round, app, &unplaced.into_iter().map(as_range).collect());
            }
        }
        if round.picks == picks {
            return stop_excess_placeholders(state, round, app);
        }
    }
}

/// Stops a placeholder for each member that is placed elsewhere or nowhere. Its end brings another
/// review, in which an unplaced member has the first claim on what it held.
///
/// A member that must be near a task which does not run yet cannot use that room. So its placeholder
/// stays while no such task runs anywhere, and while any member is only nominated.
fn stop_excess_placeholders(state: &mut Partition, round: &mut Round, app: AppId) {
    let any_nominated = !nominated_tasks(state, gang(state, app)).is_empty();
    for (group, unplaced) in missing_members(state, app).into_iter().enumerate() {
        let affinity_index = state.node_cache.affinity_index();
        let lacking = unplaced
            .iter()
            .filter(|(_, shape)| affinity_index.lacks_partner(shape.plain()))
            .count();
        if lacking > 0 {
            state.accounting.open_gangs_mut().await_partner(app);
        }
        let kept = if any_nominated { unplaced.len() } else { lacking };
        let excess = gang(state, app).groups[group].excess_placeholders();
        let count = excess.saturating_sub(kept as u32);
        stop_placeholders(state, round, app, group, count);
        round.has_freed_for_a_gang |= count > 0 && !unplaced.is_empty();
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
    let nominations = state.preemptions.nominations();
    let own = nominations.of_app(gang.app.id).map(|id| nominations[id].request.task);
    own.filter(|&task| gang.role_of_waiting(task).is_some()).collect()
}

fn as_range((task, shape): (TaskId, Arc<Shape>)) -> TaskRange {
    (shape, task.0..task.0 + 1)
}
