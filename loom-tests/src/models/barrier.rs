//! The engine waits at the step barrier while actors handle messages on other threads.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use loom::thread::{JoinHandle, spawn};

use crate::barrier::{ActorPanicked, StepBarrier};
use crate::explore::{assert_fails, check};
use crate::sync::{AtomicU64, Weakening, pretend_to_panic};

check! {
    a_step_ends_with_every_handlers_writes_visible: 60,
    a_step_waits_for_a_message_that_a_handler_sent: 25,
    a_notification_left_from_one_step_does_not_end_the_next: 15,
    a_panic_in_the_last_handler_is_reported: 15,
    a_panic_ends_a_step_whose_messages_are_never_all_handled: 15,
}

/// Waits as the engine does, and returns what `observe` gives the moment that the wait ends.
/// `Pending` means that the engine would sleep for ever, although the actors' threads have finished.
pub fn end_step<T>(
    barrier: &StepBarrier,
    actors: impl IntoIterator<Item = JoinHandle<()>>,
    observe: impl Fn() -> T,
) -> Poll<Result<T, ActorPanicked>> {
    let mut wait = pin!(barrier.wait());
    let mut poll =
        || wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).map_ok(|()| observe());
    // A join orders everything, so only this first poll can show a missing ordering.
    let racing = poll();
    for actor in actors {
        actor.join().unwrap();
    }
    if racing.is_ready() { racing } else { poll() }
}

/// Handles a message on a thread of its own. The word is state that only the barrier publishes.
fn handle(barrier: &Arc<StepBarrier>, word: &Arc<AtomicU64>, value: u64) -> JoinHandle<()> {
    let (ticket, word) = (barrier.ticket(), Arc::clone(word));
    spawn(move || {
        word.store(value, Relaxed);
        drop(ticket);
    })
}

fn handle_and_panic(barrier: &Arc<StepBarrier>) -> JoinHandle<()> {
    let ticket = barrier.ticket();
    spawn(move || {
        pretend_to_panic();
        drop(ticket);
    })
}

fn a_step_ends_with_every_handlers_writes_visible() {
    let (barrier, words): (_, [_; 2]) = Default::default();
    let actors = [handle(&barrier, &words[0], 1), handle(&barrier, &words[1], 2)];
    let seen = end_step(&barrier, actors, || words.each_ref().map(|word| word.load(Relaxed)));
    assert_eq!(seen, Poll::Ready(Ok([1, 2])));
}

/// The second handler may finish before the first, or after it.
fn a_step_waits_for_a_message_that_a_handler_sent() {
    let (barrier, word): (Arc<StepBarrier>, Arc<AtomicU64>) = Default::default();
    let (ticket, shared) = (barrier.ticket(), (Arc::clone(&barrier), Arc::clone(&word)));
    let sender = spawn(move || {
        let recipient = handle(&shared.0, &shared.1, 1);
        drop(ticket);
        recipient.join().unwrap();
    });
    assert_eq!(end_step(&barrier, [sender], || word.load(Relaxed)), Poll::Ready(Ok(1)));
}

/// A step that is over before the engine looks leaves its notification behind.
fn a_notification_left_from_one_step_does_not_end_the_next() {
    let (barrier, word): (Arc<StepBarrier>, _) = Default::default();
    drop(barrier.ticket());
    assert_eq!(end_step(&barrier, [], || ()), Poll::Ready(Ok(())));
    let actor = handle(&barrier, &word, 1);
    assert_eq!(end_step(&barrier, [actor], || word.load(Relaxed)), Poll::Ready(Ok(1)));
}

fn a_panic_in_the_last_handler_is_reported() {
    let barrier = Arc::default();
    let actor = handle_and_panic(&barrier);
    assert_eq!(end_step(&barrier, [actor], || ()), Poll::Ready(Err(ActorPanicked)));
}

fn a_panic_ends_a_step_whose_messages_are_never_all_handled() {
    let barrier = Arc::<StepBarrier>::default();
    let unhandled = barrier.ticket();
    let ended = end_step(&barrier, [handle_and_panic(&barrier)], || ());
    drop(unhandled);
    assert_eq!(ended, Poll::Ready(Err(ActorPanicked)));
}

#[test]
fn the_engine_sleeps_for_ever_if_a_wake_up_is_lost() {
    assert_fails(a_step_ends_with_every_handlers_writes_visible, Weakening::WakeUps);
    assert_fails(a_panic_ends_a_step_whose_messages_are_never_all_handled, Weakening::WakeUps);
}
