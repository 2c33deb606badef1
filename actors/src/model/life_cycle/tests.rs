use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::{Identity, Resources, TaskGroup};

const FINISHED: Disposition = Disposition::Ended(TaskOutcome::Finished);
const FAILED: Disposition = Disposition::Ended(TaskOutcome::Failed);

fn request(groups: Vec<TaskGroup>) -> AppRequest {
    AppRequest::new("a".into(), Arc::new(Identity { user: "u".into(), groups: vec![] }), groups)
}

/// An app of `count` tasks, of which the first `running` run.
fn started(request: &AppRequest, count: u32, running: u32) -> LifeCycle {
    let mut life = LifeCycle::new(request);
    life.add_tasks(count);
    for task in 0..running {
        life.start(TaskId(task), Time::ZERO);
    }
    life
}

fn app(count: u32, running: u32) -> LifeCycle {
    started(&request(Vec::new()), count, running)
}

fn gang(count: u32, min: u32, running: u32) -> LifeCycle {
    let group = TaskGroup { min, ..TaskGroup::new(count, Resources::ZERO) };
    started(&AppRequest { gang: true, ..request(vec![group]) }, count, running)
}

fn end(task: u32, cause: Cause) -> AttemptEnd {
    AttemptEnd {
        task: TaskId(task),
        attempt: 1,
        placement: Seq(1),
        cause,
        incident: None,
        was_stopping: false,
        removed: false,
    }
}

fn stop_and_release(life: &mut LifeCycle, task: u32, cause: Cause) -> Disposition {
    life.stop(TaskId(task), cause);
    life.release(AttemptEnd { was_stopping: true, ..end(task, cause) })
}

#[test]
fn only_an_interrupted_task_waits_again() {
    for (cause, disposition, outcome) in [
        (Cause::Finished, FINISHED, Some(AppOutcome::Finished)),
        (Cause::Failed, FAILED, Some(AppOutcome::Failed)),
        (Cause::TimeLimit, FAILED, Some(AppOutcome::Failed)),
        (Cause::Evicted, Disposition::Requeued, None),
        (Cause::NodeLost, Disposition::Requeued, None),
    ] {
        let mut life = app(1, 1);
        assert_eq!(life.release(end(0, cause)), disposition, "{cause:?}");
        assert_eq!(life.end_if_done(), outcome, "{cause:?}");
        assert_eq!(life.status().state(), outcome.map_or(AppState::Waiting, AppState::Ended));
    }
}

#[test]
fn a_cancelled_app_requeues_nothing_and_ends_with_its_last_task() {
    let mut life = app(5, 2);
    life.cancel();
    assert_eq!((life.status().state(), life.status().waiting()), (AppState::Stopping, 0));
    assert_eq!([life.drop_unplaced(), life.drop_unplaced()], [3, 0]);
    assert_eq!(life.release(end(0, Cause::NodeLost)), Disposition::Dropped);
    assert_eq!(life.end_if_done(), None);
    let cancelled = Disposition::Ended(TaskOutcome::Cancelled);
    assert_eq!(stop_and_release(&mut life, 1, Cause::Cancelled), cancelled);
    assert_eq!([life.end_if_done(), life.end_if_done()], [Some(AppOutcome::Cancelled), None]);
    assert_eq!(life.status().run_length(Time::ZERO), None);
}

#[test]
fn an_open_app_is_idle_until_it_is_closed() {
    let mut life = started(&AppRequest { open: true, ..request(Vec::new()) }, 1, 1);
    assert_eq!(life.status().state(), AppState::Running);
    life.release(end(0, Cause::Finished));
    assert_eq!((life.end_if_done(), life.status().state()), (None, AppState::Idle));
    life.close();
    assert_eq!(life.end_if_done(), Some(AppOutcome::Finished));
    let minute = Duration::from_secs(60);
    assert_eq!(life.status().run_length(Time::ZERO + minute), Some(minute));
}

#[test]
fn a_removed_task_neither_waits_nor_fails_its_app() {
    let mut life = app(2, 1);
    life.stop(TaskId(0), Cause::Evicted);
    let removal = AttemptEnd { was_stopping: true, removed: true, ..end(0, Cause::Evicted) };
    assert_eq!(life.release(removal), Disposition::Dropped);
    assert_eq!([life.drop_waiting_task(), life.drop_waiting_task()], [true, false]);
    assert_eq!(life.end_if_done(), Some(AppOutcome::Finished));
}

#[test]
fn a_gang_breaks_once_when_it_falls_below_its_minimum() {
    let mut life = gang(4, 3, 4);
    life.release(end(0, Cause::Finished));
    life.release(end(1, Cause::NodeLost));
    assert_eq!(life.take_gang_break(), None, "a finished task still counts");
    life.release(end(2, Cause::NodeLost));
    assert_eq!(stop_and_release(&mut life, 3, Cause::Evicted), Disposition::Requeued);
    let first = GangBreak { task: TaskId(2), cause: Cause::NodeLost };
    assert_eq!([life.take_gang_break(), life.take_gang_break()], [Some(first), None]);
    assert_eq!(life.shortfalls(), [Shortfall { group: 0..4, missing: 2 }]);

    life.start(TaskId(1), Time::ZERO);
    assert!(life.is_below_gang_minimum());
    life.start(TaskId(2), Time::ZERO);
    assert!(!life.is_below_gang_minimum());
}

#[test]
fn a_gang_fails_when_too_few_tasks_are_left_for_its_minimum() {
    let mut life = gang(4, 3, 3);
    assert_eq!(life.release(end(0, Cause::Failed)), FAILED);
    assert!(!life.is_failing(), "the spare task can take its place");
    life.stop(TaskId(1), Cause::TimeLimit);
    assert!(life.is_failing());
    assert_eq!(stop_and_release(&mut life, 2, Cause::Evicted), Disposition::Dropped);
    assert_eq!((life.status().state(), life.status().waiting()), (AppState::Running, 0));
    life.release(AttemptEnd { was_stopping: true, ..end(1, Cause::TimeLimit) });
    assert_eq!(life.end_if_done(), Some(AppOutcome::Failed));
}

#[test]
fn stopping_the_tasks_of_a_cancelled_gang_does_not_fail_it() {
    let mut life = gang(1, 1, 1);
    life.cancel();
    stop_and_release(&mut life, 0, Cause::Cancelled);
    assert_eq!(life.end_if_done(), Some(AppOutcome::Cancelled));
}

#[test]
fn closing_and_cancelling_change_a_phase_once_and_never_go_back() {
    let mut phase = AppPhase::Open;
    let changed = [phase.close(), phase.close(), phase.cancel(), phase.cancel(), phase.close()];
    assert_eq!(changed, [true, false, true, false, false]);
    assert!(AppPhase::Ending(AppOutcome::Failed).cancel());
    assert!(!AppPhase::Ended(AppOutcome::Finished).cancel());
}

fn retrying(retry: RetryPolicy) -> LifeCycle {
    started(&AppRequest { retry, ..request(Vec::new()) }, 1, 0)
}

/// Runs the app's one task once for each of the ends.
fn dispositions<const N: usize>(life: &mut LifeCycle, ends: [AttemptEnd; N]) -> [Disposition; N] {
    ends.map(|end| {
        life.start(end.task, Time::ZERO);
        life.release(end)
    })
}

#[test]
fn only_failures_use_up_retries_and_only_they_are_delayed() {
    let mut life = retrying(RetryPolicy { retries: 2, ..RetryPolicy::default() });
    let ends = [Cause::Failed, Cause::NodeLost, Cause::TimeLimit, Cause::Evicted, Cause::Failed]
        .map(|cause| end(0, cause));
    assert_eq!(ends.map(|end| life.delay_after(end).as_secs()), [10, 0, 10, 0, 10]);
    let again = Disposition::Requeued;
    assert_eq!(dispositions(&mut life, ends), [again, again, again, again, FAILED]);
}

#[test]
fn without_rerun_an_interruption_is_a_failure_that_a_retry_may_cover() {
    let mut life = retrying(RetryPolicy { retries: 1, rerun: false, ..RetryPolicy::default() });
    let ends = [end(0, Cause::Evicted), end(0, Cause::NodeLost)];
    assert_eq!(dispositions(&mut life, ends), [Disposition::Requeued, FAILED]);
}

#[test]
fn the_crash_limit_is_final_and_leaves_out_nodes_that_never_started_the_task() {
    let policy = RetryPolicy { retries: 9, crash_limit: Some(2), ..RetryPolicy::default() };
    let lost = |incident| AttemptEnd { incident, ..end(0, Cause::NodeLost) };
    let ends = [None, Some(Incident::NoProgram), Some(Incident::Shutdown)].map(lost);
    let again = Disposition::Requeued;
    assert_eq!(dispositions(&mut retrying(policy), ends), [again, again, FAILED]);
}

#[test]
fn a_gang_fails_only_when_a_member_has_no_retry_left() {
    let retry = RetryPolicy { retries: 1, ..RetryPolicy::default() };
    let groups = vec![TaskGroup::new(1, Resources::ZERO)];
    let mut life = started(&AppRequest { gang: true, retry, ..request(groups) }, 1, 1);
    assert_eq!(stop_and_release(&mut life, 0, Cause::TimeLimit), Disposition::Requeued);
    assert!(life.is_below_gang_minimum() && !life.is_failing());
    life.start(TaskId(0), Time::ZERO);
    life.stop(TaskId(0), Cause::TimeLimit);
    assert!(life.is_failing());
}
